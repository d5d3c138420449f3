"""What a page says about itself."""

import datetime
from typing import Any

from selectolax.lexbor import LexborHTMLParser

from tasks.extract.declared import Declared, one_line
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


def describe(tree: LexborHTMLParser, url: str, base: str, language: str | None) -> dict[str, Any]:
    """`language` is the header Content-Language. The tree is left as it is."""
    declared = Declared(tree, base)
    canonical, heading = tree.css_first("head link[rel~=canonical i][href]"), tree.css_first("h1")
    stated = tree.root.attrs.get("lang") if tree.root is not None else None
    dates = (*declared.stated(declared.works, "datePublished"), *declared.meta("article:published_time"))
    authors = [*declared.stated(declared.works[:1], "author")] or [*declared.meta("author")]
    return {
        "title": one_line(heading.text()) or None if heading else None,
        "description": next(declared.meta("description", "og:description", "twitter:description"), None),
        "author": "; ".join(authors) or None,
        "published": next(filter(None, map(_date, dates)), None),
        "language": one_line(stated or language or "") or None,
        "structured": declared.structured if any(declared.structured.values()) else None,
        "canonical": canonical.attrs.get("href") if canonical else None,
    }


def _date(text: str) -> str | None:
    try:
        return datetime.date.fromisoformat(text[:10]).isoformat()
    except ValueError:
        return None
