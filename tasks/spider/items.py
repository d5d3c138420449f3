"""A spider's values as JSON that Postgres accepts."""

import dataclasses
import hashlib
import re
from collections.abc import Mapping
from decimal import Decimal
from pathlib import PurePath
from typing import Any

import orjson

from models.records import ItemPiece, Items, ManyItems
from tasks.system.spooled import Spooled

# An escaped backslash is matched too, so that the `u0000` after one is left alone.
_NUL = re.compile(rb"(\\\\)|\\u0000")


_ADDED_BY_EXPORTS = ("_url", "_run", "_fetched_at", "_change")
_PIECE_BYTES, _PIECE_ITEMS = 10**6, 10_000


class ItemList:
    """It copies each item into a buffer, since orjson returns a few bytes in an object of kilobytes."""

    def __init__(self) -> None:
        self.size = 0
        self._pieces = Spooled[ItemPiece]()
        self._buffer, self._count, self._before = bytearray(b"["), 0, 0

    def append(self, item: bytes) -> None:
        held = self._count - self._before
        if held and (len(self._buffer) + len(item) > _PIECE_BYTES or held >= _PIECE_ITEMS):
            self._cut()
        self._buffer += item
        self._buffer += b","
        self._count += 1
        self.size += len(item)

    def _cut(self) -> None:
        self._buffer[-1:] = b"]"
        self._pieces.append(ItemPiece(self._before, bytes(self._buffer), self._count - self._before == 1))
        self._buffer, self._before = bytearray(b"["), self._count

    def finish(self) -> Items:
        if not self._count:
            return b"[]"
        self._cut()
        if len(self._pieces) == 1 and self.size <= _PIECE_BYTES:
            return self._pieces[0].items
        whole = hashlib.sha256()
        for piece in self._pieces:
            whole.update(b"," if piece.before else b"[")
            whole.update(memoryview(piece.items)[1:-1])
        whole.update(b"]")
        return ManyItems(self._pieces, whole.hexdigest()[:32])


def is_item(value: object) -> bool:
    is_instance = not isinstance(value, type)
    return is_instance and (isinstance(value, Mapping) or dataclasses.is_dataclass(value) or _is_model(value))


def _is_model(value: object) -> bool:
    return callable(getattr(value, "model_dump", None))


def _plain(value: Any) -> Any:
    if _is_model(value):
        return value.model_dump(mode="json")
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Decimal | PurePath):
        return str(value)
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, tuple):
        return list(value)
    raise TypeError


def to_json(value: object) -> bytes:
    """Decimals become text, which keeps their digits, and dates ISO 8601."""
    try:
        return orjson.dumps(value, default=_plain, option=orjson.OPT_NON_STR_KEYS)
    except orjson.JSONEncodeError as error:
        hint = "; call .get() or .getall() on a selector" if "Selector" in str(error) else ""
        raise TypeError(f"a value cannot be stored as JSON ({error}){hint}") from None


def item_json(item: object) -> bytes:
    text = to_stored_json(item)
    if b'"_' in text and (taken := [key for key in _ADDED_BY_EXPORTS if key in orjson.loads(text)]):
        raise ValueError(f"exports add the field {taken[0]!r} themselves: give the item's own another name")
    return text


def to_stored_json(value: object) -> bytes:
    text = to_json(value)
    return _NUL.sub(lambda match: match[1] or b"", text) if b"\\u0000" in text else text
