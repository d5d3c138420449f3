"""Tabs, accordions and their buttons: what is folded away, and what names it."""

import re
from collections import Counter
from collections.abc import Callable, Mapping

from selectolax.lexbor import LexborNode

from tasks.extract.nodes import (
    HEADINGS,
    ancestors,
    attribute,
    children,
    classes_of,
    create,
    drop,
    filled_by,
    neighbour,
    words,
)

_TARGETS = ("aria-controls", "data-bs-target", "data-target", "data-tab", "href")
CONTROLS = "[aria-controls], [data-bs-target], [data-target], [data-tab], [onclick], a[href^='#']"
_TOGGLES = ("aria-expanded", "aria-controls", "data-toggle", "data-bs-toggle")
_PANEL = re.compile(
    r"(?<![a-z])(?:tabs?|tabbed|panes?|panel|faqs?|more|slides?|slider|toggle|toggled|fold|folded|details|full)(?![a-z])"
    r"|tab(?:content|pan|item|body)|accordion|collaps|answer|spoiler|expand|readmore|disclos|transcript|solution"
)
_SURELY_PANEL = re.compile(r"(?<![a-z])tab[-_]*(?:pane|content)|accordion")
_QUOTED = re.compile(r"""['"]#?([\w-]+)['"]""")
_HOLDS_PANELS = re.compile(r"(?<![a-z])(?:tabs|tabbed|faqs?|tab-?(?:content|pane|container))|accordion|spoiler")
_NO_PANEL = re.compile(r"menu|dropdown|tooltip|popover|error|success|loading|spinner|(?<![a-z])search|(?<![a-z])nav")
_OPENER = re.compile(r"accordion|toggle|question|faq|collaps|trigger|expand")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_UNFOLD = re.compile(r"\W*(?:show|read|see|view|reveal|expand|more)\b", re.IGNORECASE)
_COMMAND = re.compile(
    r"\W*(?:(?:copy|copied|toggle)\b.{0,25}|(?:share|close|dismiss|edit|print|expand|collapse)(?: \w+)?|open"
    r"|(?:\w+ ){0,2}(?:menu|navigation)"
    r"|(?:show|read|see|view|load) (?:more|less|all)\b.{0,15}|more|less|next|prev|previous|back|search|reply)?\W*",
    re.IGNORECASE,
)
_ACTION = re.compile(r"\W*(?:send|submit|subscribe|sign|log|add|buy|save|apply|get|join|continue|ok)\b", re.IGNORECASE)
_LABELLED = HEADINGS | {"th", "td", "dt", "summary", "caption", "legend"}
_LONG_LABEL = 6  # words
_LONGEST_ROW = 30


def names(node: LexborNode) -> str:
    """Its id and classes, in lower case."""
    return _CAMEL_HUMP.sub("-", f"{(node.id or '')[:100]} {classes_of(node)}").lower()


def targets(control: LexborNode) -> list[str]:
    """The ids of what it opens."""
    attributes = control.attrs
    for name in _TARGETS:
        if (value := attributes.get(name)) and (name != "href" or value.startswith("#")):
            return value.replace("#", "").split()
    return _QUOTED.findall(attributes.get("onclick") or "")


def _is_topic(button: LexborNode) -> bool:
    """Whether its label names something, and gives no order."""
    label = words(button)
    return not (_COMMAND.fullmatch(label) or _ACTION.match(label) or attribute(button, "type") == "submit")


def _opens_what_follows(node: LexborNode) -> bool:
    if node.tag == "dt" or "aria-expanded" in node.attrs or _OPENER.search(names(node)):
        return "aria-haspopup" not in node.attrs
    if node.tag in HEADINGS or attribute(node, "role") == "heading":
        return "onclick" in node.attrs or bool(node.css_first("button, [aria-expanded]")) or words(node).endswith("?")
    if node.tag in ("button", "a") or "onclick" in node.attrs:
        label = words(node)
        return label.endswith("?") or _UNFOLD.match(label) is not None or (node.tag == "button" and _is_topic(node))
    return any("aria-expanded" in child.attrs for child in children(node)[:3])


def is_panel(node: LexborNode, is_target: Callable[[str], bool]) -> bool:
    """Whether a reader can unfold a hidden element. `is_target` says whether a control points at an id."""
    attributes, own = node.attributes, names(node)
    role = attributes.get("role")
    if role in ("tabpanel", "region") or attributes.get("hidden") == "until-found" or _SURELY_PANEL.search(own):
        return True
    if role in ("menu", "listbox", "tooltip", "alert", "status", "dialog") or _NO_PANEL.search(own):
        return False
    if _PANEL.search(own) or "aria-labelledby" in attributes or (node.id and is_target(node.id)):
        return True
    if attributes.get("data-state") in ("closed", "inactive") or _PANEL.search(" ".join(attributes)):
        return True
    if any(_HOLDS_PANELS.search(names(parent)) for parent in ancestors(node, 1)) and node.tag != "span":
        return True
    return (before := neighbour(node, before=True)) is not None and (
        _opens_what_follows(before) or _is_one_of_a_row(node)
    )


def _is_one_of_a_row(node: LexborNode) -> bool:
    """Like a slide or a further review, it follows others of its class, and one of those is shown."""
    other: LexborNode | None = node
    if node.tag in ("div", "section", "article", "li", "tr") and (classes := classes_of(node)):
        for _ in range(_LONGEST_ROW):
            if other is None or other.tag != node.tag or classes_of(other) != classes:
                break
            if "hidden" not in other.attrs and "style" not in other.attrs:
                return other is not node
            other = neighbour(other, before=True)
    return False


def is_command(control: LexborNode) -> bool:
    return (label := words(control)) != "" and _COMMAND.fullmatch(label) is not None


def holds_content(button: LexborNode) -> bool:
    """A question, a column's name or a word in a sentence, and not a command like Copy."""
    label, attributes = " ".join(button.text(separator=" ").split()), button.attrs
    if not label:
        return button.first_child is not None and any(
            attribute(image, "alt") and "icon" not in names(image) for image in button.css("img:not([src*=svg])")
        )
    around = list(ancestors(button, 3))
    if any(one.tag == "pre" for one in around):
        return False
    if attributes.get("role") == "tab":
        return True
    holder = next((one for one in around if one.tag in _LABELLED or attribute(one, "role").endswith("header")), None)
    if holder is not None and holder.tag != "td" and filled_by(button, (holder.tag,)):
        return True
    before, after = ((side.text_content or "").strip() if side else "" for side in (button.prev, button.next))
    if before and after:
        return True
    if _COMMAND.fullmatch(label):
        return False
    if holder is not None or before or after or label.endswith(("?", "\uff1f")) or label.count(" ") + 1 >= _LONG_LABEL:
        return True
    if attribute(button, "aria-haspopup") not in ("", "false"):
        return False
    if any(name in attributes for name in _TOGGLES) or _OPENER.search(names(button)):
        return True
    is_card = len({*button.text(separator="\0", strip=True).split("\0")} - {""}) > 1
    return (is_card and _is_topic(button)) or button.css_first("h1, h2, h3, h4, h5, h6, p") is not None


def _label(panel: LexborNode, tab: LexborNode) -> None:
    if (label := " ".join(tab.text(separator=" ").split())) and (first := panel.first_child) is not None:
        opening = first if first.is_element_node else neighbour(first, before=False)
        if opening is None or words(opening) != label:
            first.insert_before(create(panel, "p", create(panel, "strong", label)), move=True)
        drop(tab)


def label_tabs(tabs: list[LexborNode], panels: list[LexborNode], by_id: Mapping[str, LexborNode]) -> None:
    """Moves each tab's name to the start of its panel, so that a reader knows which text is for which."""
    by_label = {attribute(panel, "aria-labelledby"): panel for panel in panels}
    tabs = list({tab.mem_id: tab for tab in tabs}.values())
    rows: dict[int, list[LexborNode]] = {}
    shared = Counter(name for tab in tabs for name in targets(tab))
    for tab in tabs:
        if tab.css_first("h1, h2, h3, h4, h5, h6, p, [role=tabpanel]") or any(
            parent.tag in HEADINGS for parent in ancestors(tab, 1)
        ):
            continue  # the heading of an accordion
        if any(shared[name] > 1 for name in targets(tab)) and attribute(tab, "aria-selected") != "true":
            continue  # a script would put other text into the one panel
        named = [by_id[name] for name in targets(tab) if name in by_id]
        if (panel := named[0] if named else by_label.get(tab.id or " ")) is not None:
            _label(panel, tab)
        elif row := next((one for one in ancestors(tab, 2) if attribute(one, "role") == "tablist"), None):
            rows.setdefault(row.mem_id, [row]).append(tab)
    for row, *unpaired in rows.values():
        label_in_order(row, unpaired)


def label_in_order(row: LexborNode, tabs: list[LexborNode]) -> None:
    """Where no id pairs them, the panels follow the row of tabs, or lie in the element that does."""
    for node in (row, *ancestors(row, 2)):
        following: list[LexborNode] = []
        while len(following) <= len(tabs) and (after := neighbour(node, before=False)) is not None:
            following.append(node := after)
        for group in (following, children(following[0]) if following else []):
            panels = [one for one in group if attribute(one, "role") == "tabpanel" or "tabbed-block" in names(one)]
            if len(panels) == len(tabs):
                for panel, tab in zip(panels, tabs, strict=True):
                    _label(panel, tab)
                return
