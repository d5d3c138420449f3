"""Calls a spider's methods, and turns what they yield into items and requests."""

import asyncio
import functools
import inspect
import logging
import operator
from collections import Counter
from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from types import TracebackType
from typing import TYPE_CHECKING, Any

import orjson

from models.records import headers_size
from tasks.policy import urls
from tasks.policy.actions import repeat_for, without_actions
from tasks.policy.rendering import META_KEY, own_render_options
from tasks.policy.requests import complaint
from tasks.spider.hooks import hook_names, item_hook, request_hook
from tasks.spider.items import ItemList, is_item, item_json, to_stored_json
from tasks.spider.messages import (
    DEFAULT_CALLBACK,
    Answer,
    Call,
    Output,
    Prepared,
    Profile,
    Purpose,
    RequestGroup,
    SpiderRequest,
)
from tasks.spider.request import Callback, LinkRequest, Request, SessionHeaders
from tasks.spider.spider import Spider, spider_name
from tasks.system.spooled import Spooled

if TYPE_CHECKING:
    from tasks.spider.response import Response

MAX_OUTPUT_BYTES = 100 * 10**6
CB_KWARGS_KEY = "pgcrawl.cb_kwargs"  # in a request's meta
_BYTES_PER_REQUEST = 500
_SPOOLED_REQUEST_BYTES = 2 * 10**6
_options_of = operator.attrgetter(
    "callback", "errback", "method", "body", "priority", "render", "wait_for", "scroll", "screenshot", "actions"
)


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    """One for the life of the process, so that a spider can keep a client from call to call."""
    return asyncio.new_event_loop()


def _awaited(value: Any) -> Any:
    return _loop().run_until_complete(value) if inspect.isawaitable(value) else value


def values_of(returned: Any) -> Iterator[Any]:
    """Whether the method was a function, a generator, or an async one of either."""
    returned = _awaited(returned)
    if isinstance(returned, AsyncIterable):
        source, end = aiter(returned), object()
        while (value := _awaited(anext(source, end))) is not end:
            yield value
    elif is_item(returned) or isinstance(returned, str | bytes) or not isinstance(returned, Iterable):
        yield returned
    else:
        yield from returned


def method_named(spider: Spider, name: str) -> Callable[..., Any]:
    if name.startswith("__") or not inspect.isroutine(method := getattr(spider, name, None)):
        raise AttributeError(f"{type(spider).__name__} has no method {name!r}")
    found: Callable[..., Any] = method
    return found


def _name_of(spider: Spider, callback: Callback | None) -> str | None:
    if callback is None:
        return None
    name = callback if isinstance(callback, str) else getattr(callback, "__name__", "")
    if inspect.isgenerator(callback) or inspect.isasyncgen(callback) or inspect.iscoroutine(callback):
        raise TypeError(f"write callback=self.{name} without calling it, and pass values in cb_kwargs")
    if not isinstance(callback, str) and getattr(spider, name, None) != callback:
        raise TypeError(f"a callback must be a method of the spider, and {callback!r} is not: pass values in cb_kwargs")
    method_named(spider, name)
    return name


class _Repeats:
    """Tells apart the requests of one call that have `dont_filter`. The same call gives the same tokens again."""

    def __init__(self, parent: SpiderRequest | None) -> None:
        self._parent, self._seen = parent, Counter[str]()

    def token(self, request: Request) -> str:
        self._seen[own := urls.request_digest(request.method, request.url, request.body)] += 1
        parent = self._parent or SpiderRequest("")
        return urls.request_digest(f"{self._seen[own]} {parent.repeat} {parent.method}", parent.url, parent.body)


def _type_name(value: object) -> str:
    """Scrapy's requests are called Request too."""
    name = type(value).__name__
    if type(value).__module__.startswith("scrapy."):
        return f"Scrapy's {name}, which needs a scrapy.Spider"
    return f"{name}: await it first" if inspect.isawaitable(value) else name


def _wrongly_yielded(value: object) -> str:
    if isinstance(value, Iterator | AsyncIterable | list | tuple):
        return "several at once: yield them one by one, as `yield from` does"
    return _type_name(value)


def _add_yielding_line(error: Exception, returned: object) -> None:
    """A value is checked outside the spider's code, so the traceback would not have the line that gave it."""
    if frame := getattr(returned, "gi_frame", None) or getattr(returned, "ag_frame", None):
        error.__traceback__ = TracebackType(error.__traceback__, frame, frame.f_lasti, frame.f_lineno)


def start_requests(spider: Spider) -> Iterator[SpiderRequest]:
    repeats = _Repeats(None)
    for request in values_of(spider.start_requests()):
        if isinstance(request, Request):
            yield stored_request(spider, request, repeats)
        elif request is not None:
            raise TypeError(f"start_requests yields Requests, and not {_wrongly_yielded(request)}")


def stored_request(spider: Spider, request: Request, repeats: _Repeats | None = None) -> SpiderRequest:
    callback, errback = _name_of(spider, request.callback), _name_of(spider, request.errback)
    rendering = (request.render, request.wait_for, request.scroll, request.screenshot)
    render_options = own_render_options(*rendering, request.actions)
    values = request.meta if render_options is None else {**request.meta, META_KEY: render_options}
    values = {**values, CB_KWARGS_KEY: request.cb_kwargs} if request.cb_kwargs else values
    meta = to_stored_json(values).decode() if values else None
    headers = request.headers or None
    if problem := complaint(request.method, headers):
        raise ValueError(problem)
    repeat = (repeats or _Repeats(None)).token(request) if request.dont_filter else ""
    repeat = repeat_for(render_options["actions"], repeat) if request.actions else repeat
    sent = (request.url, request.method, headers, request.body)
    return SpiderRequest(*sent, callback, errback, meta, request.priority, repeat)


def _request_of(stored: SpiderRequest) -> Request:
    request = Request(stored.url, stored.callback, stored.method, body=stored.body, errback=stored.errback)
    # A row that was inserted by SQL may hold what a spider could not ask for.
    request.headers, request.priority = stored.headers or {}, stored.priority
    request.meta = orjson.loads(stored.meta or "{}")
    request.dont_filter = bool(without_actions(stored.repeat))
    if isinstance(request.meta, dict):
        request.cb_kwargs = request.meta.pop(CB_KWARGS_KEY, {})
    # Taken out, so that `meta=response.meta` does not have the next page rendered too.
    if isinstance(request.meta, dict) and (render_options := request.meta.pop(META_KEY, None)) is not None:
        vars(request).update(
            render_options if isinstance(render_options, dict) else {}, render=render_options is not False
        )
    return request


def _prepared(spider: Spider, request: Request) -> Prepared:
    origin = urls.split(request.url)
    for name in hook_names(spider, request_hook):
        returned = _awaited(getattr(spider, name)(request))
        if not isinstance(returned, Request | None):
            raise TypeError(f"{name} returns a Request or None, and not {_type_name(returned)}")
        request = returned or request
    request = request.replace(meta=None)  # which checks what was changed in place
    if not (origin and (target := urls.split(request.url)) and target.origin == origin.origin):
        raise ValueError(f"a request hook cannot send a request to another site, like {request.url}")
    return Prepared(request.method, request.url, request.headers, request.body)


@functools.cache
def _note_drop(logger: logging.Logger, hook: str) -> None:
    """A hook that lacks its `return` would otherwise drop every item in silence."""
    logger.info("%s returned None, so the item is dropped. Later drops are not logged", hook)


def _after_item_hooks(spider: Spider, item: Any, response: "Response | None") -> Any:
    for name in hook_names(spider, item_hook):
        if (item := _awaited(getattr(spider, name)(item, response))) is None:
            _note_drop(logging.getLogger(spider_name(type(spider))), name)
            return None
        if not is_item(item):
            raise TypeError(f"{name} returns an item or None, and not {_type_name(item)}")
    return item


def _collect(
    spider: Spider, returned: Any, parent: SpiderRequest | None = None, response: "Response | None" = None
) -> Output:
    values = values_of(returned)  # held here, since dropping it would close the callback's generator
    try:
        return _output_of(spider, values, parent, response)
    except Exception as error:
        _add_yielding_line(error, returned)
        raise


def _output_of(
    spider: Spider, values: Iterator[Any], parent: SpiderRequest | None, response: "Response | None"
) -> Output:
    items, groups, session_headers, request_bytes = ItemList(), list[RequestGroup](), None, 0
    last, repeats, has_item_hooks = None, None, bool(hook_names(spider, item_hook))
    for value in values:
        if isinstance(value, Request):
            options: object
            if type(value) is LinkRequest and len(value.__dict__) == 2 and not value.template.dont_filter:
                options = value.template
            else:
                # Headers and meta can change in place, so a request with them is never taken for the last one's like.
                is_own = value.headers or value.meta or value.cb_kwargs or value.dont_filter
                options = None if is_own else _options_of(value)
                repeats = repeats or (_Repeats(parent) if value.dont_filter else None)
            if options is None or options != last:
                groups.append((stored := stored_request(spider, value, repeats), []))
                last, each = options, _BYTES_PER_REQUEST + len(stored.body or b"") + len(stored.meta or "")
                each += headers_size(stored.headers)
            groups[-1][1].append(value.url)
            request_bytes += each + len(value.url)
        elif isinstance(value, SessionHeaders):
            if problem := complaint("GET", session_headers := dict(value)):
                raise ValueError(problem)
        elif is_item(value):
            if (item := _after_item_hooks(spider, value, response) if has_item_hooks else value) is not None:
                items.append(item_json(item))
        elif value is not None:
            raise TypeError(
                f"a callback yields dicts, dataclasses, pydantic models and Requests, and not {_wrongly_yielded(value)}"
            )
        if items.size + request_bytes > MAX_OUTPUT_BYTES:
            raise ValueError(f"one call yielded more than {MAX_OUTPUT_BYTES:,} bytes")
    return Output(
        items.finish(), Spooled(groups) if request_bytes > _SPOOLED_REQUEST_BYTES else groups, session_headers
    )


def response_of(row: SpiderRequest, answer: Answer) -> Any:
    from tasks.spider.response import Response

    return Response(_request_of(row), *answer)


def perform(spider: Spider, call: Call) -> Output:
    from tasks.spider.response import Failure, Response

    if call.request is None:
        return _collect(spider, spider.login())
    request = _request_of(call.request)
    if call.purpose is Purpose.PREPARE:
        return Output(prepared=_prepared(spider, request))
    response = Response(request, *call.answer) if call.answer else None
    if call.purpose is Purpose.ERRBACK:
        failure = Failure(request, call.reason or "", call.detail, response)
        return _collect(spider, method_named(spider, call.request.errback or "")(failure), call.request, response)
    assert response is not None
    if call.purpose is Purpose.CHECK_LOGIN:
        return Output(is_logged_out=bool(_awaited(spider.is_logged_out(response))))
    callback = method_named(spider, call.request.callback or DEFAULT_CALLBACK)
    return _collect(spider, callback(response, **request.cb_kwargs), call.request, response)


def profile_of(spider: Spider) -> Profile:
    first = next(iter(perform(spider, Call(Purpose.LOGIN)).requests), None)
    url = urls.split(first.url) if first else None
    prepares = bool(hook_names(spider, request_hook))
    return Profile(url.domain if url else None, tuple(spider.handle_httpstatus_list), prepares=prepares)
