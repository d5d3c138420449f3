"""Walks a part of a page, and writes its words as a reader sees them."""

import re
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from selectolax.lexbor import LexborNode

from tasks.extract.code_blocks import code_of, is_gutter
from tasks.extract.nodes import HEADINGS, attribute, children, classes_of, set_of, words

BLOCKS = HEADINGS | set_of(
    "address article aside blockquote body caption center dd details dialog dir div dl dt fieldset figcaption figure "
    "footer form header hgroup hr legend li main menu nav ol p search section summary table tbody td textarea tfoot th "
    "thead tr ul"
)
_UNSEEN = set_of("script style template head noembed noframes datalist rp iframe video audio")
_BOXES = set_of("button label select option input output meter progress")
_STYLED = set_of("span a b strong small em time cite")
_LOOKS = {
    **dict.fromkeys(("block", "d-block", "flex", "d-flex", "grid", "table", "list-item", "badge"), "div"),
    **dict.fromkeys(("sup", "super", "superscript", "footnote-reference", "footnote-ref", "footnote-anchor"), "sup"),
    **dict.fromkeys(("sub", "subscript"), "sub"),
}
_STYLE = re.compile(r"display\s*:\s*(block|flex|grid|table|list-item)|vertical-align\s*:\s*(super|sub)")
_PERMALINK = re.compile(r"[¶#§🔗⚓↩\ue000-\uf8ff][\ufe0e\ufe0f]?")
_SPREADS_CHILDREN = re.compile(r"(?<![\w-])(?:d-|inline-)?(?:flex|grid)(?![\w-])")
_ORDINALS = set_of("st nd rd th er re ère e ème eme nde me lle o a os as º ª tm sm mc md")
_TICK = re.compile(r"(?:fa|bi|icon)-(?:(check|tick)|times|xmark|cross|x)\b")
_PRICE = re.compile(r"[$€£]\s?[0-9][0-9,]*$")
_CENTS = re.compile(r"[.,]?[0-9]{2}")
_SLASHES = ("/", "\u2044")
_NOT_TEXT = re.compile("[\ud800-\udfff]")  # the marks of `commonmark`
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_SIMPLE_SCRIPT = re.compile(r"[-+\u2212]?[^\W_]+|[0-9]*[-+\u2212]")
_LONGEST_SCRIPT = _LONGEST_SYMBOL = 30
_MOST_DEPTH = 260  # each level takes up to three frames of the stack


def collapse(text: str) -> str:
    if text.isprintable() and "  " not in text:
        return text.strip()
    return " ".join(text.replace("\xad", "").replace("\u200b", "").replace("\ufeff", "").replace("\0", "").split())


def is_permalink(link: LexborNode) -> bool:
    return "#" in attribute(link, "href") and _PERMALINK.fullmatch(link.text().strip()) is not None


def symbol_in(cell: LexborNode) -> str:
    """What a cell with only an icon says."""
    if (named := cell.css_first("[aria-label], [title], img[alt]")) is not None:
        label = attribute(named, "aria-label") or attribute(named, "alt") or attribute(named, "title")
        return label if len(label) <= _LONGEST_SYMBOL else ""
    if (icon := cell.css_first("i[class], span[class]")) is not None and (
        found := _TICK.search(attribute(icon, "class"))
    ):
        return "\u2713" if found[1] else "\u2717"
    return ""


def signature(term: LexborNode) -> str:
    """Sphinx puts each token in an element of its own, and may add a link to the source."""
    return term.text().rstrip().removesuffix("[source]")


def _look(node: LexborNode) -> str | None:
    """The element that its class or style makes it look like."""
    attributes = node.attrs
    if classes := attributes.get("class"):
        for name in classes.split():
            if name in _LOOKS:
                return _LOOKS[name]
    found = _STYLE.search(attributes["style"] or "") if "style" in attributes else None
    return _LOOKS[found[found.lastindex or 0]] if found else None


def _is_made_script(node: LexborNode) -> bool:
    """A class like `sub` is also given to subtitles, and one like `footnote-ref` to a link in a real `sup`."""
    is_real = node.css_first("sup, sub") or (node.parent is not None and node.parent.tag in ("sup", "sub"))
    return not is_real and len(node.text(strip=True)) <= 4


def _is_numerator(node: LexborNode) -> bool:
    slash = node.next
    return slash is not None and slash.text_content in _SLASHES and slash.next is not None and slash.next.tag == "sub"


def _are_apart(left: LexborNode, right: LexborNode) -> bool:
    """Two elements touch. A style sheet often parts them, but they may also be halves of a word."""
    if not (before := left.text()) or before[-1].isspace() or not (after := right.text()):
        return False
    if not (after[0].isalnum() or after[0] in "$€£#@"):
        return False
    end, start = before[-1], after[0]
    if left.tag == right.tag and left.tag in ("a", "time", "kbd", "code"):
        return left.tag != "code" and (left.tag != "a" or attribute(left, "href") != attribute(right, "href"))
    if {left.tag, right.tag} & {"sub", "sup", "code", "var", "ruby"} or max(end, start) >= "\u2e80":
        return False
    if not end.isalnum():
        return end in "!?%)" or (end in ":.," and (" " in before or (end == ":" and before[:-1].isalpha())))
    if len(before) == 1 and end.isalpha():  # a large first letter
        return False
    if (end.islower() and not start.islower()) or (end.isdigit() and start.isupper() and len(after) > 2):
        return len(after) > 1 or start.isdigit()
    if len(after) > 1 and (parent := left.parent) is not None:
        layout = f"{classes_of(parent)} {attribute(parent, 'style')[:200]}"
        if (end.isdigit() and start.isdigit() and len(before) > 1) or _SPREADS_CHILDREN.search(layout):
            return True
    classes = {attribute(left, "class"), attribute(right, "class")}
    return len(classes) == 2 and len(after) > 1 and ("" not in classes or end.isdigit() or start.isdigit())


class TextWriter:
    """Gathers `parts` until a block ends, and then adds them to `blocks`."""

    handlers: ClassVar[dict[str | None, Callable[[Any, LexborNode], None]]]

    def __init__(self) -> None:
        self.parts: list[str] = []
        self.blocks: list[str] = []
        self._depth = 0

    def write(self, root: LexborNode) -> list[str]:
        self.walk([root])
        self.end_block()
        return self.blocks

    def walk(self, nodes: Iterable[LexborNode]) -> None:
        """It runs for every node, and so saves calls where it can."""
        parts, handlers, touching = self.parts, self.handlers, None
        self._depth += 1
        is_too_deep = self._depth > _MOST_DEPTH
        for node in nodes:
            if (text := node.text_content) is not None:
                if parts or not text.isspace():
                    parts.append(text)
                touching = None
            elif is_too_deep:
                parts.append(node.text(separator=" "))
            elif (tag := node.tag) in BLOCKS:
                if parts:
                    self.end_block()
                if (handler := handlers.get(tag)) and (tag != "div" or "role" in node.attrs):
                    handler(self, node)
                else:
                    self.walk(node.iter(include_text=True))
                if parts:
                    self.end_block()
                touching = None
            elif node.is_element_node and ((handler := handlers.get(tag)) or tag not in _UNSEEN):
                look = _look(node) if tag in _STYLED and (parts or node.next) else None
                is_box = look == "div" or tag in _BOXES
                if parts and (is_box or (touching is not None and not look and _are_apart(touching, node))):
                    parts.append(" ")
                if look and not is_box and parts and _is_made_script(node):
                    self.script(node, look)
                elif handler:
                    handler(self, node)
                else:
                    self.walk(node.iter(include_text=True))
                if is_box and parts:
                    parts.append(" ")
                touching = node
        self._depth -= 1

    def descend(self, node: LexborNode) -> None:
        self.walk(node.iter(include_text=True))

    def end_block(self) -> None:
        if text := collapse("".join(self.parts)):
            self.blocks.append(text)
        self.parts.clear()

    def line_break(self, _: LexborNode) -> None:
        self.end_block()

    def image(self, node: LexborNode) -> None:
        self.parts.append(attribute(node, "alt") if "emoji" in attribute(node, "class") else " ")

    def link(self, node: LexborNode) -> None:
        if not is_permalink(node):
            self.descend(node)

    def code(self, node: LexborNode) -> None:
        if node.css_first("br, div, p, sup, sub"):
            self.descend(node)
        else:
            self.parts.append(node.text())

    def code_block(self, node: LexborNode) -> None:
        self.end_block()
        if code := code_of(node):
            self.blocks.append(code)

    def row(self, node: LexborNode) -> None:
        cells = children(node)
        if len(cells) == 2 and cells[1].css_first("pre, code") and is_gutter(cells[0]):
            del cells[0]
        self.cells(cells)

    def cells(self, cells: list[LexborNode]) -> None:
        for cell in cells:
            self.walk(cell.iter(include_text=True))
            self.parts.append(" " if cell.text(strip=True) else f" {symbol_in(cell)} ")

    def definition(self, node: LexborNode) -> None:
        if "sig" in attribute(node, "class").split():
            self.parts.append(signature(node))
        else:
            self.descend(node)

    def quotation(self, node: LexborNode) -> None:
        self.parts.append("“")
        self.descend(node)
        self.parts.append("”")

    def struck(self, node: LexborNode) -> None:
        self.descend(node)
        self.part_from_replacement(node)

    def part_from_replacement(self, node: LexborNode) -> None:
        if (after := node.next) is not None and (after.is_element_node or after.text()[:1].isalnum()):
            self.parts.append(" ")

    def ruby(self, node: LexborNode) -> None:
        """The readings follow the whole word, which can then be searched for."""
        readings = [words(child) for child in node.iter() if child.tag in ("rt", "rtc")]
        self.walk(child for child in node.iter(include_text=True) if child.tag not in ("rt", "rtc"))
        if reading := ("" if max("".join(readings), default="") >= "\u2e80" else " ").join(readings):
            self.parts.append(f"({reading})")

    def field(self, node: LexborNode) -> None:
        """A tick in a task list, or a value in a table."""
        kind, in_cell = attribute(node, "type").lower(), node.parent is not None and node.parent.tag == "td"
        if kind == "checkbox" and ("disabled" in node.attrs or (in_cell and "checked" in node.attrs)):
            self.verbatim("[x]" if "checked" in node.attrs else "[ ]")
        elif in_cell and kind in ("", "text", "number", "date"):
            self.parts.append(attribute(node, "value"))

    def verbatim(self, text: str) -> None:
        self.parts.append(text)

    def formula(self, node: LexborNode) -> None:
        self.parts.append(node.text())

    def lowered_digits(self, digits: str, follows_letter: bool) -> str:
        return digits if follows_letter else digits.translate(_SUBSCRIPTS)  # people search for CO2

    def script(self, node: LexborNode, look: str | None = None) -> None:
        """Raised or lowered text, which must not run into what it follows: 10^6, and not 106."""
        text, parts, is_raised = words(node), self.parts, (look or node.tag) == "sup"
        before = _NOT_TEXT.sub("", "".join(parts[-4:])[-20:])
        following = node.next.text()[:1] if node.next is not None and node.next.tag not in ("sub", "sup") else ""
        opening = closing = ""
        if not any(map(str.isalnum, text)) and not text.startswith(("+", "-", "\u2212")):
            pass
        elif text.isdigit() and (_is_numerator(node) if is_raised else before[-1:] in _SLASHES):
            opening = " " if is_raised and before[-1:].isdigit() else ""  # a fraction
        elif len(text) > _LONGEST_SCRIPT:
            opening = closing = " "
        elif text[0] == "[" or (is_raised and text.lower() in _ORDINALS and self._is_suffix(text, before)):
            pass
        elif is_raised and (node.css_first("a[href]") or (node.parent is not None and node.parent.tag == "a")):
            return self.footnote_mark(node)
        elif is_raised and _CENTS.fullmatch(text) and _PRICE.search(before):
            opening = "." if len(text) == 2 else ""
        elif not is_raised and text.isascii() and text.isdigit():
            return parts.append(self.lowered_digits(text, before[-1:].isalpha() or before.endswith(")")))
        else:
            is_bare = _SIMPLE_SCRIPT.fullmatch(text) and not following.isalnum()
            is_bare = is_bare or (text[0] == "(" and text.find(")") == len(text) - 1)
            opening, closing = ("^" if is_raised else "_") + ("" if is_bare else "("), "" if is_bare else ")"
        parts.append(opening)
        self._inside(node)
        return parts.append(closing)

    @staticmethod
    def _is_suffix(text: str, before: str) -> bool:
        """Like 1st, 2e, XIXe and a trade mark, but not x to the power of a."""
        return len(text) > 1 or (text in "eoaºª" and bool(re.search(r"(?:[0-9]\.?|[IVXN])$", before)))

    def footnote_mark(self, node: LexborNode) -> None:
        self.parts.append("[")
        self._inside(node)
        self.parts.append("]")

    def _inside(self, script: LexborNode) -> None:
        if script.tag == "a":
            self.link(script)
        else:
            self._depth += 1  # for the frames that a script adds
            self.walk(script.iter(include_text=True))
            self._depth -= 1

    handlers = {  # noqa: RUF012
        "a": link,
        "br": line_break,
        "dt": definition,
        "img": image,
        "input": field,
        "math": formula,
        "q": quotation,
        "ruby": ruby,
        "tr": row,
        **dict.fromkeys(("code", "kbd", "samp", "tt"), code),
        **dict.fromkeys(("pre", "xmp", "listing"), code_block),
        **dict.fromkeys(("del", "s", "strike"), struck),
        **dict.fromkeys(("sub", "sup"), script),
    }
