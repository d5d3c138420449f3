"""Writes a part of a page as Markdown or as plain text. Neither changes the tree."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from selectolax.lexbor import LexborNode

from tasks.extract import commonmark, grids
from tasks.extract.code_blocks import code_of, language_of
from tasks.extract.commonmark import BREAK, CODE, END, LINK, TARGET, VERBATIM
from tasks.extract.nodes import HEADINGS, absolute, attribute, children, is_alone, set_of
from tasks.extract.text import TextWriter, collapse, is_permalink, signature, symbol_in

CODE_BLOCKS = "pre:not(pre *)"
ANY_HEADING = "h1, h2, h3, h4, h5, h6, [role=heading]"
_LISTS = set_of("ul ol menu dir")
_MARKS = {
    **dict.fromkeys(("b", "strong", "summary"), (commonmark.STRONG, commonmark.END_STRONG)),
    **dict.fromkeys(("i", "em", "var", "dfn"), (commonmark.EMPHASIS, commonmark.END_EMPHASIS)),
    **dict.fromkeys(("del", "s", "strike"), (commonmark.STRUCK, commonmark.END_STRUCK)),
}
_SPACE = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\xad\u200b\ufeff\0" + BREAK
_BLANK_LINE = re.compile(f"{BREAK}[{_SPACE}]*{BREAK}")
_LIST_START = re.compile(r"- |1\. ")
_LINE_START = re.compile(r"\n(?=[^\n])")
# Most addresses need no parser and no escaping.
_ORIGIN = re.compile(r"https?://[a-z0-9.-]+(?::[0-9]+)?(?=/)")
_PLAIN_URL = re.compile(rf"{_ORIGIN.pattern}[\w/?=&%#+,:~-]*+(?:\.\w[\w/?=&%#+,:~-]*+)*+", re.ASCII)
_ROOTED = re.compile("/(?!/)")
_LOOKS_LIKE_MARKUP_IN_TEX = re.compile(r"<(?=[A-Za-z/!?])|\](?=\()")
_TO_TOP = re.compile(r"(?:(?:back |go |return )?to (?:the )?)?top(?: of (?:the )?page)?", re.IGNORECASE)
_MOST_INDENTS = 8  # Markdown readers give up on deeper lists
_MOST_BLOCKS_OF_LINK = 3
_IN_CELL = " <br> "


def to_text(root: LexborNode | None) -> str:
    """On one line, for the index and for change detection."""
    return "" if root is None else collapse(" ".join(TextWriter().write(root)))


def to_markdown(root: LexborNode, url: str) -> str:
    return "\n\n".join(_MarkdownWriter(url).write(root))


@dataclass(slots=True)
class _Span:
    """Emphasis or a link that is still open."""

    start: int  # in the parts
    opening: str
    closing: str
    blocks_left: int = -1  # a link around a whole card is not repeated for each of its blocks


class _MarkdownWriter(TextWriter):
    def __init__(self, url: str) -> None:
        super().__init__()
        self._url = url
        self._origin = found[0] if (found := _ORIGIN.match(url)) else ""
        self._spans: list[_Span] = []
        self._indents = 0
        self._is_one_line = self._in_heading = False

    def end_block(self) -> None:
        if not self.parts:
            return
        for span in reversed(self._spans):
            self._close(span)
            span.start = 0
        text = "".join(self.parts)
        self.parts.clear()
        if text.isspace() or not (text := collapse(text)):
            return
        if self._is_one_line:
            self.blocks += filter(None, (line.strip() for line in commonmark.inline(text).split(BREAK)))
        elif BREAK not in text:
            self.blocks.append(commonmark.line(commonmark.inline(text)))
        else:
            for paragraph in _BLANK_LINE.split(text):
                lines = (commonmark.line(line.strip()) for line in commonmark.inline(paragraph).split(BREAK))
                if written := "  \n".join(filter(None, lines)):
                    self.blocks.append(written)

    def _close(self, span: _Span) -> None:
        """Marks must touch their text, so its outer space goes outside them."""
        text = "".join(self.parts[span.start :])
        if span.blocks_left and (core := text.strip(_SPACE)):
            start = len(text) - len(text.lstrip(_SPACE))
            inner = _BLANK_LINE.sub(BREAK, core) if BREAK in core else core
            self.parts[span.start :] = [f"{text[:start]}{span.opening}{inner}{span.closing}{text[start + len(core) :]}"]
            span.blocks_left -= 1

    def _within(self, opening: str, closing: str, nodes: Iterable[LexborNode], blocks: int = -1) -> None:
        if self._spans and any(span.opening == opening for span in self._spans):
            return self.walk(nodes)
        self._spans.append(_Span(len(self.parts), opening, closing, blocks))
        self.walk(nodes)
        return self._close(self._spans.pop())

    def _blocks_of(self, nodes: Iterable[LexborNode]) -> list[str]:
        self.end_block()
        outer, self.blocks = self.blocks, []
        self.walk(nodes)
        self.end_block()
        inner, self.blocks = self.blocks, outer
        return inner

    def _lines_of(self, nodes: Iterable[LexborNode]) -> list[str]:
        """For a heading or a cell, which can hold no blocks."""
        self.end_block()
        outer, self._is_one_line = self._is_one_line, True
        lines = self._blocks_of(nodes)
        self._is_one_line = outer
        return lines

    @property
    def _is_flat(self) -> bool:
        return self._is_one_line or self._indents >= _MOST_INDENTS

    def _absolute(self, reference: str) -> str:
        if _PLAIN_URL.fullmatch(reference := reference.strip()):
            return reference
        if self._origin and _PLAIN_URL.fullmatch(rooted := self._origin + reference) and _ROOTED.match(reference):
            return rooted
        return commonmark.address(absolute(self._url, reference))

    def verbatim(self, text: str) -> None:
        self.parts.append(f"{VERBATIM}{text}{END}")

    def lowered_digits(self, digits: str, follows_letter: bool) -> str:
        return super().lowered_digits(digits, False)

    def line_break(self, _: LexborNode) -> None:
        if self._spans and self._is_after_break():
            self.end_block()  # no emphasis or link runs across a blank line
        else:
            self.parts.append(BREAK)

    def _is_after_break(self) -> bool:
        return "".join(self.parts[-3:]).rstrip().endswith(BREAK)

    def emphasis(self, node: LexborNode) -> None:
        opening, closing = _MARKS[node.tag or ""]
        is_undone = opening == commonmark.STRONG and (self._in_heading or "weight:normal" in attribute(node, "style"))
        if is_undone:
            self.descend(node)
        else:
            self._within(opening, closing, node.iter(include_text=True))
        if opening == commonmark.STRUCK:
            self.part_from_replacement(node)

    def link(self, node: LexborNode) -> None:
        reference = attribute(node, "href").strip()
        if "#" in reference and (is_permalink(node) or _is_arrow_to_top(node)):
            return
        is_dead = reference in ("", "#") or reference[:11].lower().startswith(("javascript:", "data:", "vbscript:"))
        if is_dead or (self._in_heading and reference[0] == "#"):
            self.descend(node)
        else:
            closing = f"{TARGET}{self._absolute(reference)}{END}"
            self._within(LINK, closing, node.iter(include_text=True), _MOST_BLOCKS_OF_LINK)

    def image(self, node: LexborNode) -> None:
        alt, source = collapse(attribute(node, "alt")), attribute(node, "src").strip()
        if "emoji" in attribute(node, "class") and alt:
            self.parts.append(alt)
        elif source and (alt or source != "data:,"):
            self.verbatim(f"![{commonmark.inline(alt, is_label=True)}]({self._absolute(source)})")
        else:
            self.parts.append(f" {alt} ")

    def embedded(self, node: LexborNode) -> None:
        """A video, a recording or a frame becomes a link."""
        inner = node.css_first("[src]")
        source = attribute(inner, "src") if inner else attribute(node, "data-src")
        label = attribute(node, "title") or attribute(node, "aria-label")
        if not source or not (url := self._absolute(source)).startswith("http"):
            return
        if label or node.tag != "iframe":
            is_in_link = any(span.opening == LINK for span in self._spans)
            self.parts.append("" if is_in_link else f" {LINK}{collapse(label) or node.tag}{TARGET}{url}{END} ")

    def formula(self, node: LexborNode) -> None:
        if "data-tex" not in node.attrs:
            self.parts.append(node.text())
        elif tex := _LOOKS_LIKE_MARKUP_IN_TEX.sub(r"\g<0> ", collapse(node.text())):  # TeX ignores these spaces
            self.verbatim(re.sub(r"(?<![\\ ])\*(?!\})", " * ", tex))

    def _code_span(self, text: str) -> None:
        if code := collapse(text):
            self.parts.append(f"{' ' * text[0].isspace()}{CODE}{code}{END}{' ' * text[-1].isspace()}")
        else:
            self.parts.append(text)

    def code(self, node: LexborNode) -> None:
        first = node.first_child
        is_plain = first is None or (first.next is None and first.is_text_node)
        text = node.text()
        has_breaks = not is_plain and node.css_first("br, div, p") is not None
        if is_plain and "\n" not in text:
            return self._code_span(text)
        is_laid_out = "\n" in text.strip() and re.search(r"language-|hljs|: ?pre", f"{node.attributes}")
        if (has_breaks or is_laid_out) and is_alone(node) and not self._is_one_line:
            self._fenced(node, code_of(node) if is_laid_out else _lines_by_breaks(node))
        elif is_plain or not (has_breaks or node.css_first("a[href], sup, sub")):
            self._code_span(text)
        else:
            self._code_in_pieces(node, 0)
        return None

    def _code_in_pieces(self, node: LexborNode, depth: int) -> None:
        """A code span can hold no link or line break, so these lie between several."""
        for child in node.iter(include_text=True):
            if child.tag == "br":
                self.line_break(child)
            elif child.tag == "a" and (reference := attribute(child, "href")) and not self._spans:
                span = _Span(len(self.parts), LINK, f"{TARGET}{self._absolute(reference)}{END}")
                self._code_span(to_text(child) if child.css_first("br") else child.text())
                self._close(span)
            elif child.tag in ("sup", "sub"):
                self._code_span(to_text(child))
            elif child.is_element_node and depth < _MOST_INDENTS:
                self._code_in_pieces(child, depth + 1)
                self.parts.append(" " * (child.tag in ("div", "p")))
            elif not child.is_comment_node:
                self._code_span(child.text())

    def code_block(self, node: LexborNode) -> None:
        self._fenced(node, code_of(node))

    def _fenced(self, node: LexborNode, code: str) -> None:
        self.end_block()
        if self._is_one_line:
            for line in code.split("\n"):
                self._code_span(line)
                self.end_block()
        elif code:
            fence = commonmark.fence(code, 3)
            self.blocks.append(f"{fence}{language_of(node)}\n{code}\n{fence}")

    def heading(self, node: LexborNode) -> None:
        if self._is_one_line:
            return self.descend(node)
        level = (node.tag or "")[1] if node.tag in HEADINGS else attribute(node, "aria-level")
        self._in_heading = True
        text = " ".join(self._lines_of(node.iter(include_text=True)))
        self._in_heading = False
        if text.endswith("#") and text.rstrip("#")[-1:] in ("", " "):
            text = text[:-1] + r"\#"
        self.blocks += [f"{'#' * (int(level) if level in tuple('123456') else 2)} {text}"] if text else []
        return None

    def division(self, node: LexborNode) -> None:
        role = node.attrs.get("role")
        if role == "heading":
            self.heading(node)
        elif role in grids.ROLES:
            self.table(node)
        elif role == "list":
            self.list_(node)
        else:
            self.walk(node.iter(include_text=True))

    def rule(self, _: LexborNode) -> None:
        if not self._is_flat and not self._indents and self.blocks and self.blocks[-1] != "---":
            self.blocks.append("---")

    def _indented(self, nodes: Iterable[LexborNode]) -> list[str]:
        self._indents += 1
        blocks = self._blocks_of(nodes)
        self._indents -= 1
        return blocks

    def quote(self, node: LexborNode) -> None:
        if self._is_flat:
            self.descend(node)
        elif (inner := children(node)) and inner[0].tag == "pre" and len(inner) == 1 and is_alone(inner[0]):
            self.descend(node)  # it only indents the code
        elif text := "\n\n".join(self._indented(node.iter(include_text=True))):
            self.blocks.append("\n".join(f"> {line}" if line else ">" for line in text.split("\n")))

    def _add_list(self, items: list[tuple[str, list[str]]]) -> None:
        written, is_loose = [], False
        for marker, blocks in items:
            if blocks:
                is_tight = len(blocks) == 2 and _LIST_START.match(blocks[1]) and "\n" not in blocks[0]
                text = ("\n" if is_tight else "\n\n").join(blocks)
                is_loose = is_loose or (len(blocks) > 1 and not is_tight)
                written.append(marker + _LINE_START.sub("\n" + " " * len(marker), text))
        if written:
            self.blocks.append(("\n\n" if is_loose else "\n").join(written))

    def list_(self, node: LexborNode) -> None:
        """Whatever lies between two items, such as a list, belongs to the first."""
        if self._is_flat:
            return self.descend(node)
        groups: list[list[LexborNode]] = [[]]
        for child in _unwrapped(node, ("li",)):
            groups += (
                [[]] if child.tag == "li" or (child.tag == "div" and attribute(child, "role") == "listitem") else []
            )
            groups[-1].append(child)
        self.walk(groups.pop(0))
        self.end_block()
        step = -1 if "reversed" in node.attrs else 1
        number, items = _number(node, "start", len(groups) if step < 0 else 1), []
        for group in groups:
            number = _number(group[0], "value", number) if node.tag == "ol" else 0
            items.append((f"{max(number, 0)}. " if node.tag == "ol" else "- ", self._indented(group)))
            number += step
        return self._add_list(items)

    def definitions(self, node: LexborNode) -> None:
        """Markdown has none. Each becomes a list item, with its terms in bold and its description below them."""
        if self._is_flat:
            return self.descend(node)
        groups: list[tuple[list[LexborNode], list[LexborNode]]] = [([], [])]
        for child in _unwrapped(node, ("dt", "dd")):
            if child.tag == "dt":
                has_none = len(groups) > 1 and not groups[-1][1] and node.attrs.get("class") != "toc"
                groups += [] if has_none else [([], [])]
                groups[-1][0].append(child)
            elif groups[-1][1] or child.is_element_node or (child.text_content or "").strip():
                groups[-1][1].append(child)
        self.walk(groups.pop(0)[1])
        self.end_block()
        items = []
        for terms, description in groups:
            names = [block for term in terms for block in self._indented([term])]
            if not description:
                items += [("- ", [name]) for name in names]
            else:
                is_joined = names and not any("\n" in name or name.startswith(("#", "-", ">")) for name in names)
                items.append(("- ", (["  \n".join(names)] if is_joined else names) + self._indented(description)))
        return self._add_list(items)

    def term(self, node: LexborNode) -> None:
        if "sig" in attribute(node, "class").split():
            self._code_span(signature(node))
        elif node.css_first(f"{ANY_HEADING}, a[href], code"):
            self.descend(node)
        else:
            self._within(commonmark.STRONG, commonmark.END_STRONG, node.iter(include_text=True))

    def table(self, node: LexborNode) -> None:
        if self._is_one_line or not grids.holds_data(node, rows := grids.rows_of(node)):
            return self.walk(node.iter(include_text=True))
        self.walk(child for child in node.iter() if child.tag == "caption")
        texts = [[self._cell(cell) for cell in row] for row in rows]
        header, body = grids.arrange(rows, texts)
        if header:
            lines = [header, ["---"] * len(header), *body]
            self.blocks.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
        return None

    def _cell(self, cell: LexborNode) -> str:
        lines = self._lines_of(cell.iter(include_text=True))
        return (_IN_CELL.join(lines) or commonmark.inline(collapse(symbol_in(cell)))).replace("|", r"\|")

    def cells(self, cells: list[LexborNode]) -> None:
        if self._is_one_line:
            super().cells(cells)
        else:
            self.walk(cells)

    handlers = TextWriter.handlers | {
        "a": link,
        "blockquote": quote,
        "br": line_break,
        "div": division,
        "dl": definitions,
        "dt": term,
        "hr": rule,
        "img": image,
        "math": formula,
        "table": table,
        **dict.fromkeys(("code", "kbd", "samp", "tt"), code),
        **dict.fromkeys(("pre", "xmp", "listing"), code_block),
        **dict.fromkeys(("iframe", "video", "audio"), embedded),
        **dict.fromkeys(HEADINGS, heading),
        **dict.fromkeys(_LISTS, list_),
        **dict.fromkeys(_MARKS, emphasis),
    }


def _is_arrow_to_top(link: LexborNode) -> bool:
    if (image := link.first_child) is None or image.tag != "img" or image.next is not None:
        return False
    return _TO_TOP.fullmatch(attribute(image, "alt")) is not None


def _number(node: LexborNode, name: str, default: int) -> int:
    value = attribute(node, name).strip()
    return int(value) if value.isdecimal() and len(value) < 9 else default


def _unwrapped(node: LexborNode, tags: tuple[str, ...]) -> Iterable[LexborNode]:
    """A list's children, without any wrapper around its items."""
    for child in node.iter(include_text=True):
        if child.tag in ("div", "span") and any(inner.tag in tags for inner in children(child)):
            yield from child.iter(include_text=True)
        else:
            yield child


def _lines_by_breaks(code: LexborNode) -> str:
    """Outside `pre`, only `br` ends a line, and only no-break spaces indent it."""
    parts = []
    for node in code.traverse(include_text=True):
        parts.append("\n" if node.tag in ("br", "div", "p") else re.sub(r"[ \t\r\n]+", " ", node.text_content or ""))
    lines = (re.sub(" +", " ", line).strip(" ").replace("\xa0", " ") for line in "".join(parts).split("\n"))
    return "\n".join(lines).strip("\n")
