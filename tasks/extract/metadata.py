"""What a page says about itself."""

from tasks.extract.markup import parse
from tasks.policy.urls import Resolver

_NAMES = frozenset({"description", "keywords", "robots", "author", "generator"})
_MOST_ENTRIES, _LONGEST = 100, 2000


def read_metadata(html: str, resolver: Resolver) -> dict[str, str]:
    """The usual meta tags, those with a prefix like `og:title`, and language, canonical and favicon."""
    tree, found = parse(html), dict[str, str]()
    if tree.root is not None and (language := tree.root.attrs.get("lang")):
        found["language"] = language[:_LONGEST]
    for name, relation in (("canonical", "canonical"), ("favicon", "icon")):
        link = tree.css_first(f"link[rel~={relation} i][href]")
        if link and (target := resolver.resolve(link.attrs.get("href") or "")):
            found[name] = target.href
    for meta in tree.css("meta[content]"):
        name = (meta.attrs.get("property") or meta.attrs.get("name") or "").strip().lower()[:100]
        if (name in _NAMES or ":" in name) and len(found) < _MOST_ENTRIES:
            found.setdefault(name, (meta.attrs.get("content") or "").strip()[:_LONGEST])
    return found
