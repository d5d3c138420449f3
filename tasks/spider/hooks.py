"""Methods that see each request or each item. A decorator marks them, so that none is a hook just by its name."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

Method = TypeVar("Method", bound=Callable[..., Any])

_MARK = "pgcrawl_hook"


def request_hook(method: Method) -> Method:
    """The method gets each request just before it is sent. It changes it, or returns another in its place."""
    setattr(method, _MARK, request_hook)
    return method


def item_hook(method: Method) -> Method:
    """The method gets each item and its response. It returns the item to store, or None to drop it."""
    setattr(method, _MARK, item_hook)
    return method


def hook_names(spider: object, kind: Callable[..., Any]) -> tuple[str, ...]:
    """In the order in which they are defined, and those of base classes first."""
    own: type = type(spider)
    return _marked(own, kind)


@functools.cache
def _marked(spider: type, kind: Callable[..., Any]) -> tuple[str, ...]:
    marked = (
        name
        for base in reversed(spider.__mro__)
        for name, value in vars(base).items()
        if callable(value) and getattr(value, _MARK, None) is kind
    )
    return tuple(dict.fromkeys(marked))
