"""What a page says about itself."""

from typing import Any

from selectolax.lexbor import LexborHTMLParser

from tasks.extract.authors import read_author
from tasks.extract.dates import read_published
from tasks.extract.declared import Declared, meta_tags
from tasks.extract.headline import read_headline
from tasks.extract.language import read_language
from tasks.extract.surroundings import surroundings
from tasks.policy.urls import Resolver

_NAMES = frozenset({"description", "keywords", "robots", "author", "generator"})
_MOST_ENTRIES = 100


def describe(tree: LexborHTMLParser, url: str, base: str, language: str | None, guesses: bool = True) -> dict[str, Any]:
    """`language` is the header Content-Language; `guesses` is for a page that states none. The tree is not changed."""
    declared = Declared(tree, url, base)
    title, heading = read_headline(tree, declared)
    around = surroundings(tree, heading)
    language = read_language(tree, declared, language, guesses)
    descriptions = (
        *declared.meta("description", "og:description", "twitter:description", "dc.description"),
        *declared.stated(declared.works[:1] + declared.products[:1] + declared.pages[:1], "description"),
    )
    return {
        "title": title,
        "description": next(iter(descriptions), None),
        "author": read_author(tree, declared, around),
        "published": read_published(tree, declared, around, language),
        "language": language,
        "structured": declared.structured if any(declared.structured.values()) else None,
        "canonical": declared.canonical,
    }


def read_metadata(tree: LexborHTMLParser, resolver: Resolver) -> dict[str, str]:
    """What scrapes add to `describe`: the usual meta tags, those with a prefix like `og:title`, and the favicon."""
    found = dict[str, str]()
    for name, relation in (("canonical", "canonical"), ("favicon", "icon")):
        link = tree.css_first(f"link[rel~={relation} i][href]")
        if link and (target := resolver.resolve(link.attrs.get("href") or "")):
            found[name] = target.href
    for name, content in meta_tags(tree):
        if (name in _NAMES or ":" in name) and len(found) < _MOST_ENTRIES:
            found.setdefault(name, content)
    return found
