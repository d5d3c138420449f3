"""Keeps the cost of a page's tree in proportion to the page. Everything that parses HTML goes through here.

By the standard, a parser searches all open elements for many a tag, compares each attribute with those before it, and
copies every unclosed formatting element into each new paragraph. So a small page can take minutes and gigabytes. Such a
page is rewritten first, and keeps its text and links. Any other is parsed as it is.
"""

import itertools
import re

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser

MOST_DEPTH = 256
_MOST_ATTRIBUTES = 256
_MOST_OPEN_FORMATTING = 16
_MOST_ELEMENTS = 400_000
_MOST_NAMES = 10_000  # of tags, and of attributes. The parser keeps them in a hash table that does not grow
_MOST_COPIED_BYTES = 30 * 10**6
_NODE_BYTES = 150  # for an element, and for each attribute
_HARMLESS_BYTES, _HARMLESS_PRODUCT = 32 * 1024, 8 * 10**6  # the second is a page's tags times its bytes
_LARGE_PAGE = 10**6
_HARMLESS_DEPTH = 20_000  # a page with fewer tags is parsed within a second, however they nest
_TOO_DEEP = ">".join("*" * (MOST_DEPTH + 2))


def _names(text: str) -> frozenset[bytes]:
    return frozenset(text.encode().split())


_FORMATTING = _names("a b big code em font i nobr s small strike strong tt u")
_VOID = _names(
    "area base basefont bgsound br col embed frame hr image img input keygen link meta param source track wbr"
)
_ALIASES = dict.fromkeys(_names("h2 h3 h4 h5 h6"), b"h1")  # any heading's end tag ends any other
_ROOTS = _names("html head body")
_FOREIGN = _names("svg math")
_CELLS = _names("td th caption")
_ROWS = _CELLS | _names("tr")
_TABLE_PARTS = _ROWS | _names("tbody thead tfoot colgroup")
_TABLES = _names("table template")
_SCOPES = _TABLES | _CELLS | _names("applet marquee object select foreignobject desc mi mo mn ms mtext annotation-xml")
_BLOCKS = _names(
    "address article aside blockquote center dd details dialog dir div dl dt fieldset figcaption figure footer form h1 "
    "header hgroup hr li listing main menu nav ol p pre search section summary table ul"
)
_SPECIAL = _BLOCKS | _SCOPES | _TABLE_PARTS | _names("button noscript frameset")
_AROUND_ITEMS = _SPECIAL - _names("address div p")
_PARAGRAPH, _AROUND_PARAGRAPHS = _names("p"), _SCOPES | _names("button")
# What a start tag ends, and the elements that it does not look beyond.
_ENDED_BY = {
    b"li": (_names("li"), _AROUND_ITEMS),
    **dict.fromkeys(_names("dd dt"), (_names("dd dt"), _AROUND_ITEMS)),
    **dict.fromkeys(_CELLS, (_CELLS, _TABLES)),
    b"tr": (_ROWS, _TABLES),
    **dict.fromkeys(_TABLE_PARTS - _ROWS, (_TABLE_PARTS, _TABLES)),
    b"option": (_names("option"), _SPECIAL),
    b"optgroup": (_names("option"), _SPECIAL),
    b"button": (_names("button"), _SCOPES),
}
# What an end tag does not look beyond.
_BARRIERS = {
    **dict.fromkeys(_SPECIAL | _FORMATTING, _SCOPES),
    **dict.fromkeys(_TABLE_PARTS | _TABLES, _TABLES),
    b"p": _AROUND_PARAGRAPHS,
    b"li": _SCOPES | _names("ol ul"),
}

_ATTRIBUTES = rb"""(?:[^>=]++|=\s*+(?:"[^"]*+"|'[^']*+'|[^\s>]*+))*+"""
_TOKEN = re.compile(
    rb"<(?:(script|style|textarea|title|xmp|iframe|noembed|noframes)(?=[\s/>])(%b)(?:(?<=/)>|(?:[^<]++|<(?!/\1))*+)"
    rb"|(/?)([a-z][^\s/>]*+)(%b)>?|!--(?:-?>|.*?(?:--!?>|\Z))|[!?/][^>]*+)" % (_ATTRIBUTES, _ATTRIBUTES),
    re.DOTALL | re.IGNORECASE,
)
_ATTRIBUTE = re.compile(rb"""([^\s/][^\s/=]*+)(?:\s*+=\s*+(?:"[^"]*+"|'[^']*+'|\S*+))?""")
_LONG_BASE = re.compile(rb"<base[\s/][^>]{256}", re.IGNORECASE)
_POINTING = re.compile(rb"href|src|content", re.IGNORECASE)
_NEEDED = _names("href src srcset rel id class name content")
_LONG_TAG = re.compile(rb"<[^>]{256,}+")
_LINK_OR_BASE = re.compile(rb"<(?:a|base)[\s/]", re.IGNORECASE)


def _well_nested(levels: int) -> bytes:
    """An element's contents. Groups 1 and 2 are its own name and attributes."""
    contents = rb"[^<]*+"
    for group in range(levels + 2, 2, -1):
        contents = rb"[^<]*+(?:<(\w++)[^<>]*+>%b</\%d>[^<]*+){0,16}?" % (contents, group)
    return contents


# A start tag that may be copied or merged. `a` is left out, since each ends the one before.
# The first lookahead and the second are only shortcuts, which halve the time.
_LEFT_OPEN = re.compile(
    rb"<(?=[bcefhinstuBCEFHINSTU][\s/>iomtIOMT])(?i:(%b|html|body))\b([^>]*+)(?!>[^<]*+</\1>)(?!>%b</\1>)"
    % (b"|".join(sorted(_FORMATTING - {b"a"})), _well_nested(4))
)


def parse(html: str | bytes, most_copied: int = _MOST_COPIED_BYTES) -> LexborHTMLParser:
    """Bytes are UTF-8."""
    data = html.encode(errors="ignore") if isinstance(html, str) else html
    # With events, each `option` makes the parser go through all those before it.
    return LexborHTMLParser(
        flatten(data) if _may_be_costly(data, most_copied) else data, options=LexborDocumentOptions.WO_EVENTS
    )


def parse_shallow(html: str, most_copied: int = _MOST_COPIED_BYTES) -> LexborHTMLParser:
    """For readers that go through the contents of many elements, and so through deep ones many times."""
    tree = parse(html, most_copied)
    if html.count("<") > MOST_DEPTH and is_too_deep(tree):
        return parse(flatten(html.encode(errors="ignore")))
    return tree


def is_too_deep(tree: LexborHTMLParser) -> bool:
    return tree.css_first(_TOO_DEEP) is not None


def with_fewer_attributes(html: bytes) -> bytes:
    """For a parser that neither copies formatting nor searches its open elements."""
    return flatten(html, only_attributes=True) if _may_be_costly(html) else html


def _count(attributes: bytes) -> int:
    return len(_ATTRIBUTE.findall(attributes, 0, 10**5))


def _weight(attributes: bytes) -> int:
    """The bytes that a copy of the element takes."""
    return _NODE_BYTES * (1 + _count(attributes)) + len(attributes)


def _may_be_costly(html: bytes, most_copied: int = _MOST_COPIED_BYTES) -> bool:
    """It runs on every page, and so only counts."""
    tags = html.count(b"<")
    if len(html) < _HARMLESS_BYTES and tags * len(html) < _HARMLESS_PRODUCT:
        return False
    if tags > _HARMLESS_DEPTH or len(html) > _LARGE_PAGE:
        return True
    copied = 0
    for tag in _LONG_TAG.findall(html):
        if _has_too_many(tag):
            return True
        if _LINK_OR_BASE.match(tag):
            copied = max(copied, _weight(tag))
    for tag in _LEFT_OPEN.finditer(html):
        if (copied := copied + _weight(tag[2])) * tags > most_copied:
            break
    return copied * tags > most_copied


def _has_too_many(attributes: bytes) -> bool:
    if len(attributes) <= 2 * _MOST_ATTRIBUTES:
        return False
    return any(itertools.islice(_ATTRIBUTE.finditer(attributes), _MOST_ATTRIBUTES, None))


def _fewer(attributes: bytes, first: int) -> bytes:
    """The first ones, and those of the rest that pgcrawl reads."""
    found = _ATTRIBUTE.finditer(attributes)
    kept = [one[0] for one in itertools.islice(found, first)]
    kept += itertools.islice((one[0] for one in found if one[1].lower() in _NEEDED), _MOST_ATTRIBUTES)
    return b" " + b" ".join(kept) + (b" /" if attributes.endswith(b"/") else b"")


def flatten(html: bytes, *, only_attributes: bool = False) -> bytes:
    """Cuts long lists of attributes, closes formatting that would be copied often, and drops tags that lie deep."""
    tags, attribute_names = html.count(b"<"), set[bytes]()
    elements, edited, at = _OpenElements(tags), bytearray(), 0
    for token in _TOKEN.finditer(html):
        raw_text, raw_attributes, is_end, name, attributes = token.groups()
        if not (name or raw_text):
            continue
        start, end = token.span()
        if name and not only_attributes:
            name = _ALIASES.get(name := name.lower(), name)
            before, is_kept = elements.end(name) if is_end else elements.start(name, attributes)
            if before or not is_kept:
                edited += html[at:start]
                edited += b" " + before if edited.endswith(b"<") else before  # or two halves could make a tag
                at = start if is_kept else end
            if not is_kept:
                continue
        if not (attributes := attributes or raw_attributes):
            continue
        if len(attributes) * tags > _MOST_COPIED_BYTES and _LONG_BASE.match(html, start):
            fewer = b""  # it would be copied into every link
        elif len(attribute_names) > _MOST_NAMES:
            fewer = _fewer(attributes, 0)
        else:
            fewer = _fewer(attributes, _MOST_ATTRIBUTES) if _has_too_many(attributes) else attributes
            if len(html) > _LARGE_PAGE and not only_attributes:
                attribute_names.update(_ATTRIBUTE.findall(fewer))
        if fewer != attributes:
            start, end = token.span(5 if name else 2)
            edited += html[at:start] + fewer
            at = end
    return bytes(edited) + html[at:] if at else html


class _OpenElements:
    """Follows a parser's stack closely enough to bound it. Says what to put before a tag, and whether it stays."""

    def __init__(self, tags: int) -> None:
        self._names: list[bytes] = []  # innermost first
        self._weights: list[int] = []  # of the formatting elements among them, in the same order
        self._dropped: dict[bytes, int] = {}  # start tags whose end tags are still to come
        self._known = set(_SPECIAL | _FORMATTING | _VOID | _ROOTS)
        self._tags, self._elements, self._copied, self._root_attributes = tags, 0, 0, 0

    def start(self, name: bytes, attributes: bytes) -> tuple[bytes, bool]:
        names, is_formatting = self._names, name in _FORMATTING
        if name in _ROOTS:  # a second one's attributes are compared with the first's, and added to them
            self._root_attributes += _count(attributes)
            return b"", self._root_attributes <= _MOST_ATTRIBUTES or not attributes
        if name in _TABLE_PARTS and _TABLES.isdisjoint(names):
            return b"", True
        self._elements += 1
        if name not in self._known and not self._learn(name):
            return b"", False
        is_empty = name in _VOID or (attributes.endswith(b"/") and self._may_close_itself(name))
        is_full = len(names) >= MOST_DEPTH or (is_formatting and len(self._weights) >= _MOST_OPEN_FORMATTING)
        is_surplus = self._elements > _MOST_ELEMENTS and not (is_empty and _POINTING.search(attributes))
        if name != b"a" and (is_surplus or (is_full and not is_empty)):
            self._dropped[name] = self._dropped.get(name, 0) + 1
            return _gap(name), False
        before = self.end(name)[0] if name == b"a" else b""
        if ended := _ENDED_BY.get(name):
            before += self._end_within(*ended)
        if name in _BLOCKS and b"p" in names:
            before += self._end_within(_PARAGRAPH, _AROUND_PARAGRAPHS)
        if not is_empty:
            names.insert(0, name)
            if is_formatting:
                self._weights.insert(0, _weight(attributes))
        return before, True

    def end(self, name: bytes) -> tuple[bytes, bool]:
        names = self._names
        if self._dropped.get(name):
            self._dropped[name] -= 1
            return _gap(name), False
        if name not in names:  # its name would enter the table all the same
            return b"", name in self._known or self._learn(name)
        if depth := names.index(name):
            if not _BARRIERS.get(name, _SPECIAL).isdisjoint(inner := names[:depth]):
                return b"", True
            if name == b"form" or (name in _FORMATTING and not _SPECIAL.isdisjoint(inner)):
                self._remove(depth)  # the blocks in it stay open
                return b"", True
        before = self._end_innermost(depth) if depth else b""
        self._remove(0)
        return before, True

    def _learn(self, name: bytes) -> bool:
        if has_room := len(self._known) < _MOST_NAMES:
            self._known.add(name)
        return has_room

    def _may_close_itself(self, name: bytes) -> bool:
        is_html = name in _SPECIAL or name == b"span" or name in _FORMATTING
        return name in _FOREIGN or not (is_html or _FOREIGN.isdisjoint(self._names))

    def _end_within(self, ended: frozenset[bytes], barriers: frozenset[bytes]) -> bytes:
        count = 0
        for depth, name in enumerate(() if ended.isdisjoint(self._names) else self._names, 1):
            count = depth if name in ended else count
            if name in barriers:
                break
        return self._end_innermost(count)

    def _end_innermost(self, count: int) -> bytes:
        """Formatting that ends without its end tag is copied from then on. Returns the end tags that prevent that."""
        end_tags = b""
        for name in self._names[:count]:
            if name in _FORMATTING:
                self._copied += self._weights[0] * self._tags
                end_tags += b"</%b>" % name if self._copied > _MOST_COPIED_BYTES / 10 else b""
            self._remove(0)
        return end_tags

    def _remove(self, depth: int) -> None:
        name = self._names.pop(depth)
        if name in _FORMATTING:
            del self._weights[sum(map(_FORMATTING.__contains__, self._names[:depth])) if depth else 0]
        elif self._dropped:
            self._dropped.clear()


def _gap(name: bytes) -> bytes:
    """What stands in a dropped tag's place, so that the words of two blocks stay apart."""
    return b" " if name in _SPECIAL or name in _VOID else b""
