"""A spider's values as JSON, with a tag on whatever JSON has no type for.

The JSON comes back from the database, so reading it imports nothing and unpickles nothing. A tag can name only a
class of Scrapy or of the project, which is loaded already.
"""

import base64
import dataclasses
import datetime
import enum
import math
import sys
import uuid
import zoneinfo
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from decimal import Decimal
from pathlib import Path, PosixPath
from typing import Any

from itemadapter import ItemAdapter
from scrapy import Item
from scrapy.link import Link

TAG = "$"
_AS_THEY_ARE = (str, int, bool, type(None))
_COLLECTIONS = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_FACTORIES = {kind.__name__: kind for kind in (list, dict, set, int, float, str)}


def _time_fields(value: datetime.datetime) -> list[Any]:
    return [value.isoformat(), value.tzinfo.key if isinstance(value.tzinfo, zoneinfo.ZoneInfo) else None]


def _time_of(fields: list[Any]) -> datetime.datetime:
    value = datetime.datetime.fromisoformat(fields[0])
    return value.astimezone(zoneinfo.ZoneInfo(fields[1])) if fields[1] else value


_SCALARS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    bytes: (lambda value: base64.b64encode(value).decode(), base64.b64decode),
    float: (repr, float),
    Decimal: (str, Decimal),
    uuid.UUID: (str, uuid.UUID),
    PosixPath: (str, Path),
    range: (lambda value: [value.start, value.stop, value.step], lambda fields: range(*fields)),
    datetime.datetime: (_time_fields, _time_of),
    datetime.date: (datetime.date.isoformat, datetime.date.fromisoformat),
    datetime.time: (datetime.time.isoformat, datetime.time.fromisoformat),
    datetime.timedelta: (lambda span: [span.days, span.seconds, span.microseconds], lambda f: datetime.timedelta(*f)),
}
_READERS = {kind.__name__: read for kind, (_, read) in _SCALARS.items()}


class Unstorable(Exception):
    """Its text names the value."""


def is_immutable(value: object) -> bool:
    return type(value) in _AS_THEY_ARE or type(value) in _SCALARS


def _is_record(kind: type) -> bool:
    """Whether an instance is no more than its attributes."""
    return kind is Link or dataclasses.is_dataclass(kind) or hasattr(kind, "__attrs_attrs__")


def _attributes(value: Any) -> dict[str, Any]:
    slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    own = {name: getattr(value, name) for name in slots if not name.startswith("__") and hasattr(value, name)}
    return own | getattr(value, "__dict__", {})


class Tags:
    def __init__(self, spider_class: type) -> None:
        package = spider_class.__module__.partition(".")[0]
        self._packages = {"scrapy", package}
        file = Path(getattr(sys.modules.get(package), "__file__", None) or "spider.py").absolute()
        self._folder = file.parents[1] if file.name == "__init__.py" else file.parent
        self._classes: dict[str, type] = {}

    def class_named(self, name: str) -> type[Any]:
        if known := self._classes.get(name):
            return known
        module_name, _, path = name.partition(":")
        found: Any = (module := sys.modules.get(module_name))
        file = Path(getattr(module, "__file__", None) or "/")
        is_beside = file.is_relative_to(self._folder) and "site-packages" not in file.parts
        for part in path.split("."):
            found = getattr(found, "__dict__", {}).get(part)
        is_defined_there = isinstance(found, type) and found.__module__ == module_name
        if not is_defined_there or not (is_beside or module_name.partition(".")[0] in self._packages):
            raise Unstorable(f"{name}, which is not a class of the project or of Scrapy")
        self._classes[name] = found
        return self._classes[name]

    def name_of(self, kind: type) -> str:
        if self.class_named(name := f"{kind.__module__}:{kind.__qualname__}") is not kind:
            raise Unstorable(f"an instance of {kind.__qualname__}")
        return name

    def _pairs(self, pairs: Iterable[tuple[Any, Any]]) -> list[Any]:
        return [[self.write(key), self.write(value)] for key, value in pairs]

    def write(self, value: Any) -> Any:
        """Raises Unstorable, or RecursionError for a value that holds itself."""
        kind = type(value)
        if kind in _AS_THEY_ARE or (kind is float and math.isfinite(value)):
            return value
        if kind is dict and TAG not in value and all(type(key) is str for key in value):
            return {key: self.write(each) for key, each in value.items()}
        if kind is list:
            return [self.write(each) for each in value]
        return {TAG: self._tagged(kind, value)}

    def _tagged(self, kind: type, value: Any) -> list[Any]:
        name = kind.__name__
        if kind in _SCALARS:
            return [name, _SCALARS[kind][0](value)]
        if _COLLECTIONS.get(name) is kind:
            return [name, self.write(list(value))]
        if _MAPPINGS.get(name) is kind:
            return [name, self._pairs(value.items())]
        if kind is deque:
            return [name, self.write(list(value)), value.maxlen]
        if kind is defaultdict and value.default_factory in _FACTORIES.values():
            return [name, self._pairs(value.items()), value.default_factory.__name__]
        if isinstance(value, enum.Enum):
            return ["enum", self.write(value.value), self.name_of(kind)]
        if isinstance(value, tuple) and hasattr(kind, "_fields"):
            return ["namedtuple", self.write(list(value)), self.name_of(kind)]
        if isinstance(value, Item):
            return ["item", self.write(dict(value)), self.name_of(kind)]
        if _is_record(kind):
            return ["record", self.write(_attributes(value)), self.name_of(kind)]
        if hasattr(kind, "model_construct"):
            return ["model", self.write(value.__getstate__()), self.name_of(kind)]
        if isinstance(value, str) and kind.__module__.startswith(("lxml", "bs4")):
            return ["str", str(value)]
        raise Unstorable(f"a value of type {name}")

    def read(self, stored: Any) -> Any:
        if type(stored) is list:
            return [self.read(each) for each in stored]
        if type(stored) is not dict:
            return stored
        if TAG not in stored:
            return {key: self.read(each) for key, each in stored.items()}
        tag, content, *more = stored[TAG]
        if tag in _READERS:
            return _READERS[tag](content)
        content = self.read(content)
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](content)
        if tag in _MAPPINGS:
            return _MAPPINGS[tag](dict(content))
        if tag == "deque":
            return deque(content, more[0])
        if tag == "defaultdict":
            return defaultdict(_FACTORIES[more[0]], content)
        return content if tag == "str" else self._instance(tag, self.class_named(more[0]), content)

    def _instance(self, tag: str, kind: type[Any], content: Any) -> Any:
        """Without `__init__` or validation, which a half-filled item might not pass."""
        if tag == "enum" and issubclass(kind, enum.Enum):
            return kind(content)
        if tag == "namedtuple" and issubclass(kind, tuple):
            return tuple.__new__(kind, content)
        if tag == "item" and issubclass(kind, Item):
            Item.__init__(value := object.__new__(kind))
            value._values.update(content)
        elif tag == "record" and _is_record(kind):
            value = object.__new__(kind)
            for name, each in content.items():
                object.__setattr__(value, name, each)
        elif tag == "model" and ItemAdapter.is_item_class(kind) and hasattr(kind, "model_construct"):
            (value := object.__new__(kind)).__setstate__(content)
        else:
            raise Unstorable(f"{kind.__qualname__} under the tag {tag!r}")
        return value
