"""A page's JSON-LD, microdata and OpenGraph, bounded in size and fit for any store of JSON."""

import contextlib
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from selectolax.lexbor import LexborHTMLParser, LexborNode

from tasks.extract.nodes import absolute

Item = dict[str, Any]

_MOST_SIZE = 500_000  # for each syntax, in characters
_VALUE_SIZE = 8  # what a value counts for besides its text
_MOST_DEPTH = 32
_MOST_ELEMENTS = 5000
_LONGEST_TEXT = 20_000  # of an element. One that wraps the whole article would store it a second time
_MOST_NAMES = 16  # in one `itemprop`, `itemtype` or `itemref`
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_NOT_JSON = re.compile(
    rf"({_STRING})|/\*.*?(?:\*/|\Z)|// *+(?:<!\[CDATA\[|[^\n]*+)|<!\[CDATA\[|<!--|,(?=\s*+[\]}}])", re.DOTALL
)
_ESCAPE = re.compile(r"""(\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})|\\(')?""")
_NEXT_VALUE = re.compile(r"[\s;,]*+(?=[\[{])")
_DECODER = json.JSONDecoder(strict=False, parse_int=lambda digits: int(digits) if len(digits) < 19 else digits)
_OPENGRAPH = ("og:", "article:", "book:", "music:", "product:", "profile:", "video:")
_URL_ATTRIBUTES = {
    **dict.fromkeys(("audio", "embed", "iframe", "img", "source", "track", "video"), "src"),
    **dict.fromkeys(("a", "area", "link"), "href"),
    "object": "data",
}
_VALUE_ATTRIBUTES = {"data": "value", "meter": "value", "time": "datetime"}


def read_structured(tree: LexborHTMLParser, meta: Iterable[tuple[str, str]], base: str) -> dict[str, list[Item]]:
    """`meta` has each meta tag's name and content. The shape is that of extruct with `uniform=True`."""
    found = {"json-ld": _json_ld(tree), "microdata": _Microdata(tree, base).items(), "opengraph": _opengraph(meta)}
    return {syntax: _Copier().copy(items) for syntax, items in found.items()}


class _Copier:
    """Leaves out what lies too deep, or beyond the limit on size."""

    def __init__(self) -> None:
        self._room = _MOST_SIZE

    def copy(self, value: Any, depth: int = 0) -> Any:
        self._room -= _VALUE_SIZE
        if isinstance(value, str):
            self._room -= len(value)
            if self._room < 0:
                value = value[: max(self._room + len(value), 100)]
            return value if value.isascii() and "\0" not in value else _UNSTORABLE.sub("", value)
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        if not isinstance(value, dict | list):
            return value
        if depth >= _MOST_DEPTH:
            return None
        if isinstance(value, list):
            return [self.copy(one, depth + 1) for one in value if self._room > 0]
        return {self.copy(key): self.copy(one, depth + 1) for key, one in value.items() if self._room > 0}


def _json_ld(tree: LexborHTMLParser) -> list[Item]:
    found: list[Any] = []
    for script in tree.css("script[type*='ld+json' i]")[:_MOST_ELEMENTS]:
        try:
            values = [_DECODER.decode(script.text())]
        except (ValueError, RecursionError):
            values = list(_json_values(_repaired(script.text())))
        for value in values:
            found += value if isinstance(value, list) else [value]
    return [one for one in found if one and isinstance(one, dict)]


def _json_values(text: str) -> Iterator[Any]:
    """Some sites put several in a block. Whatever follows the last is ignored."""
    at = 0
    with contextlib.suppress(ValueError, RecursionError):
        while start := _NEXT_VALUE.match(text, at):
            value, at = _DECODER.raw_decode(text, start.end())
            yield value


def _repaired(text: str) -> str:
    """Without wrappers, comments, trailing commas and the escapes that only JavaScript has."""
    for _ in range(2):  # a comment may hide that a comma is the last
        text = _NOT_JSON.sub(lambda found: found[1] or "", text)
    return _ESCAPE.sub(lambda found: found[1] or found[2] or r"\\", text)


def _opengraph(meta: Iterable[tuple[str, str]]) -> list[Item]:
    item = _grouped((name, content) for name, content in meta if name.startswith(_OPENGRAPH))
    return [item] if item else []


def _grouped(properties: Iterable[tuple[str, Any]]) -> Item:
    """A name that repeats gets a list."""
    values = defaultdict[str, list[Any]](list)
    for name, value in properties:
        values[name].append(value)
    return {name: found if len(found) > 1 else found[0] for name, found in values.items()}


def _names(node: LexborNode, attribute: str) -> list[str]:
    return list(dict.fromkeys((node.attrs.get(attribute) or "")[:2000].split()))[:_MOST_NAMES]


class _Microdata:
    """By the HTML standard, except that it climbs from each property to its item, and so skips the other elements."""

    def __init__(self, tree: LexborHTMLParser, base: str) -> None:
        self._base, self._steps = base, 4 * _MOST_ELEMENTS
        self._texts: dict[int, str] = {}
        self._properties = defaultdict[int, list[LexborNode]](list)
        self._scopes = tree.css("[itemscope]")[:_MOST_ELEMENTS]
        referrers = defaultdict[str, list[int]](list)
        for scope in self._scopes:
            for name in _names(scope, "itemref"):
                referrers[name].append(scope.mem_id)
        # Of several elements with one id, only the first counts.
        self._referrers = {
            node.mem_id: referrers.pop(name)[:100]
            for node in (tree.css("[id]") if referrers else ())
            if (name := node.id or "") in referrers
        }
        scopes = {scope.mem_id for scope in self._scopes}
        for node in tree.css("[itemprop]")[:_MOST_ELEMENTS] if scopes else ():
            for owner in self._owners(node, scopes):
                self._properties[owner].append(node)

    def _owners(self, node: LexborNode, scopes: set[int]) -> set[int]:
        owners = set(self._referrers.get(node.mem_id, ()))
        while (parent := node.parent) is not None:
            if (key := (node := parent).mem_id) in scopes:
                return owners | {key}
            if key in self._referrers and len(owners) < 100:
                owners.update(self._referrers[key])
        return owners

    def items(self) -> list[Item]:
        """Also those that claim to be a property of no item, which the standard would lose."""
        owned = {node.mem_id for nodes in self._properties.values() for node in nodes}
        return [self._item(scope, ()) for scope in self._scopes if scope.mem_id not in owned]

    def _item(self, scope: LexborNode, path: tuple[int, ...]) -> Item:
        item: Item = {}
        if types := _names(scope, "itemtype"):
            context = types[0].rpartition("/")[0]
            item = {"@context": context} if context else {}
            item |= _grouped(("@type", one.removeprefix(context + "/")) for one in types)
        if identifier := scope.attrs.get("itemid"):
            item["@id"] = absolute(self._base, identifier)
        return item | _grouped(self._values(scope, (*path, scope.mem_id)))

    def _values(self, scope: LexborNode, path: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
        for node in self._properties.get(scope.mem_id, ()):
            self._steps -= 1
            if self._steps < 0 or len(path) > _MOST_DEPTH:
                return
            if node.mem_id not in path:
                value = self._item(node, path) if "itemscope" in node.attrs else self._text(node)
                yield from ((name, value) for name in _names(node, "itemprop"))

    def _text(self, node: LexborNode) -> str:
        if (text := self._texts.get(node.mem_id)) is None:
            attributes, tag = node.attrs, node.tag or ""
            if (name := _URL_ATTRIBUTES.get(tag)) and name in attributes:
                text = absolute(self._base, attributes.get(name) or "")
            # Search engines read `content` on any element, so sites write it there.
            elif (text := attributes.get(_VALUE_ATTRIBUTES.get(tag, "content")) or attributes.get("content")) is None:
                text = " ".join(node.text()[:_LONGEST_TEXT].split())
            self._texts[node.mem_id] = text
        return text
