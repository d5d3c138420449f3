"""Small steps through a page's tree, and small changes to it."""

from collections.abc import Container, Iterable, Iterator

import ada_url
from selectolax.lexbor import LexborNode

HEADINGS = frozenset({"h1", "h2", "h3", "h4", "h5", "h6"})
CELLS = frozenset({"td", "th"})
_MOST_SIBLINGS, _LONGEST_NAMES = 6, 400


def set_of(names: str) -> frozenset[str]:
    return frozenset(names.split())


def attribute(node: LexborNode, name: str) -> str:
    return node.attrs.get(name) or ""


def classes_of(node: LexborNode) -> str:
    """Cut short, since a parent's are searched once for each child."""
    return attribute(node, "class")[:_LONGEST_NAMES]


def words(node: LexborNode) -> str:
    return " ".join(node.text().split())


def children(node: LexborNode) -> list[LexborNode]:
    return [child for child in node.iter() if child.is_element_node]


def ancestors(node: LexborNode, most: int) -> Iterator[LexborNode]:
    for _ in range(most):
        if (parent := node.parent) is None or not parent.is_element_node:
            return
        yield (node := parent)


def neighbour(node: LexborNode, *, before: bool) -> LexborNode | None:
    """The element next to this one, if no words lie between them."""
    other = node.prev if before else node.next
    while other is not None and not other.is_element_node:
        if (other.text_content or "").strip():
            return None
        other = other.prev if before else other.next
    return other


def neighbours(node: LexborNode) -> list[LexborNode]:
    return [other for before in (True, False) if (other := neighbour(node, before=before)) is not None]


def is_alone(node: LexborNode) -> bool:
    """Whether its parent has no other text. Many siblings count as text, which keeps this cheap."""
    for before in (True, False):
        other, count = node, 0
        while (other := other.prev if before else other.next) is not None:  # type: ignore[assignment]
            if (count := count + 1) > _MOST_SIBLINGS or other.text(strip=True):
                return False
    return True


def filled_by(node: LexborNode, tags: Container[str | None]) -> bool:
    """Whether it has all the text of a near ancestor with one of these tags."""
    for parent in ancestors(node, 4):
        if not is_alone(node):
            return False
        if (node := parent).tag in tags:
            return True
    return False


def drop(node: LexborNode) -> None:
    """Only detaches it, so it is safe to go on with a list that has its descendants."""
    node.decompose(recursive=False)


def empty(node: LexborNode) -> None:
    for child in list(node.iter(include_text=True)):
        drop(child)


def absolute(base: str, reference: str) -> str:
    """As it is, if it is no URL."""
    try:
        return ada_url.join_url(base, reference)
    except ValueError:
        return reference


def create(beside: LexborNode, tag: str, content: str | LexborNode) -> LexborNode:
    node = beside.parser.create_node(tag)
    node.insert_child(content, move=True)
    return node


def replace(node: LexborNode, others: Iterable[LexborNode]) -> None:
    for other in list(others):
        node.insert_before(other, move=True)
    drop(node)
