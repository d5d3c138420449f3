"""Methods that see each request or each item. A decorator marks them, so that none is a hook just by its name."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

Method = TypeVar("Method", bound=Callable[..., Any])

_MARK = "pgcrawl_hook"


def request_hook(method: Method) -> Method:
    """The method gets each request just before it is sent. It changes it, or returns another in its place."""
    setattr(_function_of(method), _MARK, request_hook)
    return method


def item_hook(method: Method) -> Method:
    """The method gets each item and its response. It returns the item to store, or None to drop it."""
    setattr(_function_of(method), _MARK, item_hook)
    return method


def _function_of(value: object) -> Any:
    return value.__func__ if isinstance(value, staticmethod | classmethod) else value


def _kind_of(value: object) -> Any:
    return getattr(function, _MARK, None) if callable(function := _function_of(value)) else None


def check_hooks(spider: type) -> None:
    """So that a hook which cannot be called is refused once, and does not fail every URL."""
    for name, value in vars(spider).items():
        if (kind := _kind_of(value)) not in (request_hook, item_hook) or not inspect.isfunction(_function_of(value)):
            continue
        function, given = _function_of(value), ["request"] if kind is request_hook else ["item", "response"]
        given = given if isinstance(value, staticmethod) else ["self", *given]
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"the hook {spider.__name__}.{name} must return its result, and not yield it")
        try:
            inspect.signature(function, follow_wrapped=False).bind(*given)
        except TypeError:
            raise TypeError(f"the hook {spider.__name__}.{name} must take ({', '.join(given)})") from None


def hook_names(spider: object, kind: Callable[..., Any]) -> tuple[str, ...]:
    """In the order in which they are defined, and those of base classes first."""
    own: type = type(spider)
    return marked(own, kind)


@functools.cache
def marked(spider: type, kind: Callable[..., Any]) -> tuple[str, ...]:
    names = (name for base in reversed(spider.__mro__) for name, value in vars(base).items() if _kind_of(value) is kind)
    return tuple(dict.fromkeys(names))
