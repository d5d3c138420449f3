"""A page's links with their text, and what its head tells search engines. Only the indexer reads them."""

from collections.abc import Iterator
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser, LexborNode

from tasks.extract.declared import meta_tags, one_line
from tasks.extract.markdown import to_text
from tasks.policy.robots import SEARCH_AGENTS
from tasks.policy.urls import MAX_URL_LENGTH, Resolver

_LONGEST_TEXT = 300
_MOST_CHARACTERS = 10**7  # of all of a page's anchors


class Anchor(NamedTuple):
    url: str
    text: str
    rel: str | None


class Hyperlinks(NamedTuple):
    anchors: list[Anchor]  # in the page's order. One that repeats another in all three values is left out
    robots: str  # the contents of the meta tags for search engines, one to a line
    description: str | None  # only the meta tag of that name
    canonical: str | None


def _names(node: LexborNode) -> Iterator[str | None]:
    """What a link may be known by, best first."""
    child = node.child
    is_plain = child is not None and child.is_text_node and child.next is None
    yield node.text() if is_plain else to_text(node)
    yield from (node.attrs.get(name) for name in ("aria-label", "alt"))
    yield from (image.attrs.get("alt") for image in node.css("img[alt]"))
    yield node.attrs.get("title")
    yield node.text()  # like the title of an SVG icon


def _anchors(tree: LexborHTMLParser, resolver: Resolver) -> Iterator[Anchor]:
    room = _MOST_CHARACTERS
    for node in tree.css("a, area"):
        attributes = node.attributes
        written = attributes.get("href") or attributes.get("xlink:href")
        if written and (target := resolver.resolve(written)) and len(target.href) <= MAX_URL_LENGTH:
            text = next(filter(None, (one_line(name or "") for name in _names(node))), "")[:_LONGEST_TEXT]
            rel = one_line(attributes.get("rel") or "").lower()[:_LONGEST_TEXT]
            if (room := room - len(target.href) - len(text) - len(rel)) < 0:
                return
            yield Anchor(target.href, text, rel or None)


def read_hyperlinks(tree: LexborHTMLParser, resolver: Resolver, canonical: str | None) -> Hyperlinks:
    """`canonical` is as the page writes it. The tree is not changed."""
    named = resolver.resolve(canonical) if canonical else None
    tags = [(name, one_line(content)) for name, content in meta_tags(tree)]
    return Hyperlinks(
        list(dict.fromkeys(_anchors(tree, resolver))),
        "\n".join(content for name, content in tags if name in ("robots", *SEARCH_AGENTS)),
        next((content for name, content in tags if name == "description" and content), None),
        named.href if named else None,
    )
