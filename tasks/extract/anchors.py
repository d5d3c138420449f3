"""Finds the fragment that leads to each heading of a page."""

from selectolax.lexbor import LexborNode

from tasks.extract.markdown import ANY_HEADING, to_text
from tasks.extract.nodes import ancestors, attribute, neighbour


def anchors(root: LexborNode | None) -> tuple[tuple[str, str], ...]:
    """The text and the fragment of each heading that has one."""
    headings = root.css(f":is({ANY_HEADING})") if root else []
    found = ((to_text(node), fragment) for node in headings if (fragment := _fragment(node)))
    return tuple(pair for pair in found if pair[0])


def _name(node: LexborNode) -> str:
    return node.id or (attribute(node, "name") if node.tag == "a" else "")


def _fragment(heading: LexborNode) -> str:
    if heading.id:
        return heading.id
    if name := next(filter(None, map(_name, heading.css("[id], a[name]"))), ""):
        # DocBook opens a heading with the anchors of its index terms, which are numbered anew by each build.
        is_index_term = heading.css_first("a.indexterm") is not None
        if not is_index_term:
            return name
    after = neighbour(heading, before=False)
    if after is not None and after.tag == "a" and after.id and "anchor" in attribute(after, "class"):
        return after.id
    for node in (heading, *ancestors(heading, 5)):
        if node.tag in ("body", "html"):
            break
        if node is not heading and node.id:
            return node.id
        for _ in range(5):
            if (before := neighbour(node, before=True)) is None or before.text(strip=True):
                break
            if (node := before).tag in ("a", "span", "div", "p") and (named := node.css_first("[id], a[name]")):
                if node.parent is not None and node.parent.tag == "section" and node.parent.id:
                    continue  # Sphinx puts a section's other labels there
                return _name(named)
        if before is not None and before.tag == "p" and (last := before.last_child) is not None:
            last = last if last.is_element_node or last.text(strip=True) else neighbour(last, before=True)
            if last is not None and last.tag == "a" and _name(last) and not last.text(strip=True):
                return _name(last)
        if before is not None or _follows_text(node):
            break
    return name


def _follows_text(node: LexborNode) -> bool:
    return node.prev is not None and bool((node.prev.text_content or "").strip())
