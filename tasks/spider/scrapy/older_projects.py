"""Keeps two things working that Scrapy has dropped, since the `scrapy` extra makes a project upgrade it."""

import functools
import inspect
from collections.abc import AsyncIterator, Iterator
from typing import Any

from scrapy import Spider
from scrapy.core.spidermw import SpiderMiddlewareManager

_scrapys_output_method = SpiderMiddlewareManager._get_process_spider_output


def _is_scrapys(kind: type[Any]) -> bool:
    return kind.__module__.startswith("scrapy.")


def _defines(spider: Any, method: str) -> bool:
    return any(callable(vars(kind).get(method)) for kind in type(spider).__mro__ if not _is_scrapys(kind))


def has_only_start_requests(spider: Any) -> bool:
    return _defines(spider, "start_requests") and not _defines(spider, "start")


def _inherited_start_requests(spider: Any) -> Iterator[Any]:
    """For `super().start_requests()`. Scrapy's own `start` methods never wait, so they need no event loop."""
    base: Any = next(filter(_is_scrapys, type(spider).__mro__))
    values = base.start(spider)
    while True:
        try:
            anext(values).send(None)
        except StopIteration as step:
            yield step.value
        except StopAsyncIteration:
            return


def _output_method(middleware: Any) -> Any:
    """A `process_spider_output` that is not async gets a callback's output once that is complete."""
    plain = getattr(middleware, "process_spider_output", None)
    if plain is None or inspect.isasyncgenfunction(plain) or hasattr(middleware, "process_spider_output_async"):
        return _scrapys_output_method(middleware)

    @functools.wraps(plain)
    async def adapted(result: AsyncIterator[Any], **arguments: Any) -> AsyncIterator[Any]:
        values, failure = [], None
        try:
            async for value in result:
                values.append(value)
        except Exception as error:
            failure = error
        for value in plain(result=_again(values, failure), **arguments):
            yield value

    return adapted


def _again(values: list[Any], failure: Exception | None) -> Iterator[Any]:
    yield from values
    if failure:
        raise failure


def restore_dropped(spider: Any) -> None:
    SpiderMiddlewareManager._get_process_spider_output = staticmethod(_output_method)
    if _defines(spider, "start_requests"):
        Spider.start_requests = _inherited_start_requests
