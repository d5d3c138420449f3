"""Scrapy's requests as rows of the frontier.

Scrapy's queue is in memory, so spiders pass it loaders, responses, lambdas and items that several requests share. Such
a request also stays in memory here, and its row names it. A later process has only the row: it gets a copy of what
could be stored, and fails the URL if something could not.
"""

import inspect
import itertools
import json
import secrets
from collections.abc import Iterable
from typing import Any

import orjson
from scrapy import Request

from tasks.policy.rendering import META_KEY, own_render_options
from tasks.spider.messages import RequestGroup, SpiderRequest
from tasks.spider.scrapy.page_methods import as_actions
from tasks.spider.scrapy.tagged import Tags, Unstorable, is_immutable

# Its value is JSON in a string, since Postgres would reorder the keys of an object.
_KEY = "pgcrawl.scrapy"
_IN_THE_ROW = ("url", "method", "body", "priority", "callback", "errback", "_class")
_TOP_PRIORITY = 2**31 - 1  # that a row can hold
_PAGE_METHODS = "playwright_page_methods"
_RENDERING = (_PAGE_METHODS, META_KEY)
_MADE_ANEW = ("redirect_urls", "redirect_reasons", "handle_httpstatus_list", *_RENDERING)  # never changed in place
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Unsupported(Exception):
    """Its text says all that the spider's author needs, without a traceback."""


def _render_options(meta: dict[str, Any]) -> Any:
    if not meta.get("playwright"):
        return None
    if meta.get("playwright_include_page"):
        raise Unsupported("playwright_include_page is not supported: the callback gets only the rendered HTML")
    if (methods := meta.get(_PAGE_METHODS)) is None:
        return meta.get(META_KEY, True)  # a redirect or a retry of a request that was read from its row
    try:
        return own_render_options(True, actions=as_actions(methods.values() if isinstance(methods, dict) else methods))
    except ValueError as error:
        raise Unsupported(f"{_PAGE_METHODS}: {error}") from None


class Rows:
    def __init__(self, spider: Any, *, may_hold: bool) -> None:
        self._spider, self._may_hold = spider, may_hold
        self.tags = Tags(type(spider))
        self._held: dict[str, Any] = {}
        self._keys = map(f"{secrets.token_hex(4)}-{{}}".format, itertools.count())
        self._method_names: dict[Any, str] = {}

    def _name_of(self, callback: Any) -> str | None:
        """As `Request.to_dict` finds it, which would look through all of the spider's members for each request."""
        if callback is None:
            return None
        if getattr(callback, "__self__", None) is self._spider:
            function = getattr(callback, "__func__", None)
            if function not in self._method_names:
                members = inspect.getmembers_static(type(self._spider), inspect.isfunction)
                self._method_names = {member: name for name, member in members}
            if name := self._method_names.get(function):
                return name
        if getattr(self._spider, name := getattr(callback, "__name__", ""), None) == callback:
            return name
        raise Unstorable(f"the callback {name or type(callback).__name__}, which is not a method of the spider")

    def _fields(self, request: Any) -> dict[str, Any]:
        callbacks, request.callback, request.errback = (request.callback, request.errback), None, None
        try:
            fields = {name: value for name, value in request.to_dict().items() if value and name not in _IN_THE_ROW}
        finally:
            request.callback, request.errback = callbacks
        if headers := fields.get("headers"):
            fields["headers"] = {
                name.decode("latin-1"): [value.decode("latin-1") for value in values]
                for name, values in headers.items()
            }
        if fields.get("encoding") == "utf-8":
            del fields["encoding"]
        if _PAGE_METHODS in request.meta or META_KEY in request.meta:
            fields["meta"] = {key: value for key, value in request.meta.items() if key not in _RENDERING}
        if type(request) is not Request:
            fields["class"] = self.tags.name_of(type(request))
        written: dict[str, Any] = self.tags.write(fields)
        return written

    def _needs_holding(self, request: Any) -> bool:
        values = [value for key, value in request.meta.items() if key not in _MADE_ANEW]
        is_stock = type(request).__module__.startswith("scrapy.")
        return not (is_stock and all(map(is_immutable, (*values, *request.cb_kwargs.values()))))

    def row_for(self, request: Any, href: str, repeat: str) -> SpiderRequest:
        """With no URL, so that requests that are otherwise alike are equal."""
        render = _render_options(request.meta)
        callback = errback = None
        try:
            callback, errback = self._name_of(request.callback), self._name_of(request.errback)
            fields = self._fields(request)
        except (Unstorable, RecursionError) as error:
            fields = {"lost": str(error) if isinstance(error, Unstorable) else "a value that holds itself"}
            if not self._may_hold:
                problem = f"{request} has {fields['lost']}, which cannot go to another process"
                raise Unsupported(f"{problem}: pass plain values and items, or run the spider in one process") from None
        if (priority := max(-_TOP_PRIORITY, min(request.priority, _TOP_PRIORITY))) != request.priority:
            fields["priority"] = request.priority
        if request.url != href:
            fields["url"] = request.url
        if self._may_hold and ("lost" in fields or self._needs_holding(request)):
            self._held[fields.setdefault("held", next(self._keys))] = request
        meta = {_KEY: _encode(fields)} if render is None else {_KEY: _encode(fields), META_KEY: render}
        body = request.body or None
        text = orjson.dumps(meta).decode()
        return SpiderRequest("", request.method, None, body, callback, errback, text, int(priority), repeat)

    def request_of(self, row: SpiderRequest) -> tuple[Any, str | None]:
        """And its key for `release`. A row that was inserted by SQL, or a seed, has plain meta and headers."""
        meta = orjson.loads(row.meta or "{}")
        meta = meta if isinstance(meta, dict) else {}
        stored = json.loads(meta.pop(_KEY, "{}"))
        if (request := self._held.get(key := stored.pop("held", None))) is not None:
            return request, key
        if lost := stored.get("lost"):
            raise Unsupported(
                f"the request had {lost}. That was kept only in the memory of the spider's process, which has since "
                "ended. Pass plain values and items in meta and cb_kwargs, and use the spider's methods as callbacks"
            )
        try:
            fields = self.tags.read(stored)
            kind = self.tags.class_named(fields.pop("class")) if "class" in fields else Request
            if not issubclass(kind, Request):
                raise Unstorable(f"{kind.__qualname__}, which is not a Request")
        except Unstorable as error:
            raise Unsupported(f"the stored request names {error}") from None
        headers = fields.get("headers", {})
        fields["headers"] = (row.headers or {}) | {
            name: [value.encode("latin-1") for value in values] for name, values in headers.items()
        }
        if not isinstance(meta.get(META_KEY), dict):
            meta.pop(META_KEY, None)
        fields["meta"] = meta | fields.get("meta", {})
        fields |= {"callback": self._method(row.callback), "errback": self._method(row.errback)}
        return kind(**{"url": row.url, "priority": row.priority} | fields, method=row.method, body=row.body), None

    def _method(self, name: str | None) -> Any:
        if name and (name.startswith("__") or not callable(getattr(self._spider, name, None))):
            raise Unsupported(f"{type(self._spider).__name__} has no method {name!r}")
        return getattr(self._spider, name) if name else None

    def release(self, key: str | None) -> None:
        self._held.pop(key or "", None)


def grouped(rows: Iterable[tuple[SpiderRequest, str]]) -> list[RequestGroup]:
    return [(row, [href for _, href in alike]) for row, alike in itertools.groupby(rows, lambda pair: pair[0])]
