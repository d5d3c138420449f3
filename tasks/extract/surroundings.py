"""The text around a page's headline, where its byline and its date stand."""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser, LexborNode

from tasks.extract.declared import one_line

UNSEEN = frozenset({"script", "style", "noscript", "template", "svg", "select", "nav", "head"})
_ELSEWHERE = re.compile(
    r"(?<![\w-])comments?(?:[-_]?(?:list|body|meta|author|area|content)|(?![\w-]))|(?<![\w-])reviews?(?![a-z])"
    r"|related|teaser|recommend|recent|popular|trending|testimonial|caption|credit"
)
_TERMS = re.compile(r"\b(?:category|tag)-\S*")  # a post's topics, which blogs add to its classes
_MOST_STEPS, _MOST_AFTER, _MOST_BEFORE = 600, 40, 8
_PROSE = 150  # characters in one piece of text


class Piece(NamedTuple):
    text: str
    parent: LexborNode


class Surroundings(NamedTuple):
    after: list[Piece]
    before: list[Piece]


def surroundings(tree: LexborHTMLParser, heading: LexborNode | None) -> Surroundings:
    """Without a heading, it is the start of the page's only article."""
    if heading is None:
        articles = tree.tags("article")
        return Surroundings(
            _until_prose(walk(articles[0], _is_seen, within=True), "") if len(articles) == 1 else [], []
        )
    title = one_line(heading.text())
    before = itertools.islice(_pieces(walk(heading, _is_seen, backward=True), title), _MOST_BEFORE)
    return Surroundings(_until_prose(walk(heading, _is_seen), title), list(before)[::-1])


def _until_prose(nodes: Iterator[LexborNode], title: str) -> list[Piece]:
    pieces, prose = [], 0
    for piece in itertools.islice(_pieces(nodes, title), _MOST_AFTER):
        pieces.append(piece)
        if (prose := prose + (len(piece.text) > _PROSE)) > 2:
            break
    return pieces


def _pieces(nodes: Iterator[LexborNode], title: str) -> Iterator[Piece]:
    """They end at the headline of another page."""
    for node in nodes:
        if (text := node.text_content) and not text.isspace() and (parent := node.parent) is not None:
            text = one_line(text)
            if text.count(" ") > 3 and text not in title and _is_linked_heading(parent):
                return
            yield Piece(text, parent)


def _is_linked_heading(parent: LexborNode) -> bool:
    nodes = {node.tag: node for node in itertools.islice(lineage(parent), 3)}
    link = nodes.get("a")
    return link is not None and "#" not in (link.attrs.get("href") or "#") and not {"h2", "h3"}.isdisjoint(nodes)


def _is_seen(node: LexborNode) -> bool:
    return node.tag not in UNSEEN


def walk(
    start: LexborNode, is_wanted: Callable[[LexborNode], bool], *, backward: bool = False, within: bool = False
) -> Iterator[LexborNode]:
    """The first few hundred nodes after `start`, before it or within it. One that is not wanted is not entered."""
    node, depth, enter = start, 0, within
    for _ in range(_MOST_STEPS):
        if enter and (child := node.last_child if backward else node.child) is not None:
            node, depth = child, depth + 1
        elif within and depth == 0:
            return
        elif (sibling := node.prev if backward else node.next) is not None:
            node = sibling
        elif (parent := node.parent) is not None:
            node, depth, enter = parent, depth - 1, False
            continue
        else:
            return
        if enter := is_wanted(node):
            yield node


def lineage(node: LexborNode) -> Iterator[LexborNode]:
    """The node and its ancestors within the body, whose own classes describe the whole page."""
    one: LexborNode | None = node
    while one is not None and one.tag not in ("body", "html"):
        yield one
        one = one.parent


def names_of(node: LexborNode) -> str:
    """Its classes and id, in lower case."""
    attributes = node.attrs
    return _TERMS.sub("", f"{attributes.get('class') or ''} {attributes.get('id') or ''}"[:300].lower())


def is_elsewhere(node: LexborNode) -> bool:
    """In a comment, a quotation, code or the teaser of another page."""
    return any(
        one.tag in ("nav", "blockquote", "figcaption", "code", "pre") or _ELSEWHERE.search(names_of(one))
        for one in itertools.islice(lineage(node), 6)
    )


def marked(tree: LexborHTMLParser, selector: str) -> list[LexborNode]:
    """Matches anywhere on the page, except where they are about something else."""
    return [
        node
        for node in tree.css(selector)[:12]
        if not is_elsewhere(node) and all(one.tag != "aside" for one in lineage(node))
    ]
