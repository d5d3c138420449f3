"""Puts the parts of a page where a browser would show them: shadow roots, and what a server streams late."""

import re
from collections import defaultdict

from selectolax.lexbor import LexborHTMLParser, LexborNode

from tasks.extract.markup import is_too_deep, parse_shallow
from tasks.extract.nodes import attribute, drop, empty, replace

_MOST_NESTED_TEMPLATES, _LONGEST_FALLBACK = 16, 200
_REACT_CALL = re.compile(r"""\$R([CRS])\(["']([^"']{1,99})["'], ?["']([^"']{1,99})["']""")
_REACT_PLACEHOLDER = re.compile(r"(.*)[BP](:[0-9a-f]+)")


def assemble(tree: LexborHTMLParser) -> None:
    if (body := tree.body) is None:
        return
    is_changed = False
    for _ in range(_MOST_NESTED_TEMPLATES):
        if not (templates := tree.tags("template")):
            break
        by_id = {node.id: node for node in body.css("[id]")} if any(one.id for one in templates) else {}
        pairs = _react_pairs(tree) if any(_REACT_PLACEHOLDER.fullmatch(one.id or "") for one in templates) else {}
        for template in templates:
            if "shadowrootmode" in template.attrs or "shadowroot" in template.attrs:
                _attach_shadow_root(template)
                is_changed = True
            elif (late := _late_part(template.id or "", pairs, by_id)) is not None:
                _drop_fallback(template)
                replace(template, _content(late).iter(include_text=True))
                drop(late)
                is_changed = True
            else:
                drop(template)
    if is_changed and is_too_deep(tree) and (shallow := parse_shallow(body.html or "").body) is not None:
        empty(body)
        for child in shallow.iter(include_text=True):
            body.insert_child(child)


def _content(node: LexborNode) -> LexborNode:
    fragments = node.template_fragments() if node.tag == "template" else []  # in SVG, it is a plain element
    return fragments[0] if fragments else node


def _attach_shadow_root(template: LexborNode) -> None:
    """The host's own children go into the slots. Those that no slot takes are not shown."""
    if (host := template.parent) is None:
        return
    shadow, slotted = _content(template), defaultdict(list)
    for child in list(host.iter(include_text=True)):
        if child.mem_id != template.mem_id:
            slotted[attribute(child, "slot") if child.is_element_node else ""].append(child)
            drop(child)
    for slot in shadow.css("slot"):
        given = slotted.pop(attribute(slot, "name"), [])
        if any(one.is_element_node or (one.text_content or "").strip() for one in given):
            empty(slot)
            for one in given:
                slot.insert_child(one, move=True)
    replace(template, shadow.iter(include_text=True))


def _react_pairs(tree: LexborHTMLParser) -> dict[str, str]:
    """React's scripts say which late part goes to which placeholder."""
    calls = (call for script in tree.tags("script") for call in _REACT_CALL.findall(script.text()))
    return {second if name == "S" else first: first if name == "S" else second for name, first, second in calls}


def _late_part(placeholder: str, pairs: dict[str, str], by_id: dict[str | None, LexborNode]) -> LexborNode | None:
    """React mostly sends `S:1` for `B:1` or `P:1`. Solid sends a template `1` for `pl-1`."""
    if react := _REACT_PLACEHOLDER.fullmatch(placeholder):
        late = by_id.pop(pairs.get(placeholder, "") if pairs else f"{react[1]}S{react[2]}", None)
    else:
        late = by_id.pop(placeholder[3:], None) if placeholder.startswith("pl-") else None
    if late is None or late.tag in ("body", "html") or any(one.id == placeholder for one in late.css("template")):
        return None
    return late


def _drop_fallback(placeholder: LexborNode) -> None:
    """It runs up to a comment. React's boundaries nest, and its `P:` placeholders have no fallback."""
    name, fallback, depth, node = placeholder.id or "", list[LexborNode](), 0, placeholder.next
    if name.rpartition(":")[0].endswith("P"):
        return
    while node is not None and len(fallback) < _LONGEST_FALLBACK:
        comment = node.comment_content
        if comment in (name, f"!${name}") or (comment == "/$" and not depth):
            for one in fallback:
                drop(one)
            return
        if node.tag == "template" and not depth:
            return
        depth += (comment in ("$", "$?", "$!")) - (comment == "/$")
        fallback.append(node)
        node = node.next
