"""The requests that a spider yields."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import urlencode

from tasks.policy.actions import checked_actions
from tasks.policy.rendering import own_render_options
from tasks.policy.requests import complaint
from tasks.policy.seeds import read_seed
from tasks.spider.items import to_json

Callback = Callable[..., Any] | str
Form = Mapping[str, Any] | Iterable[tuple[str, Any]]

_INSTEAD = {
    "cookies": "use the spider's login(), --cookies, or a Cookie header",
    "formdata": "pass data",
    "params": "put the query in the URL",
}
_SCRAPY_META = re.compile(r"dont_\w+|download_\w+|handle_httpstatus_\w+|playwright\w*|proxy|cookiejar|max_retry_times")
_KEPT_BY_REPLACE = (
    *("url", "callback", "method", "body", "headers", "meta", "cb_kwargs", "priority", "errback", "dont_filter"),
    *("render", "wait_for", "scroll", "screenshot", "actions"),
)
_PRIORITIES = range(-(2**31), 2**31)
_SHORT_URL = 300
_read_short_url = functools.lru_cache(maxsize=4096)(read_seed)  # most of a page's links were on the page before


class Request:
    """`json` and `data` (a form) give the body and its type, and make POST the default method."""

    def __init__(
        self,
        url: str,
        callback: Callback | None = None,
        method: str | None = None,
        *,
        json: Any = None,
        data: Form | None = None,
        body: bytes | str | None = None,
        headers: Mapping[str, str] | None = None,
        meta: Mapping[str, Any] | None = None,
        cb_kwargs: Mapping[str, Any] | None = None,
        dont_filter: bool = False,
        priority: int = 0,
        errback: Callback | None = None,
        render: bool | None = None,
        wait_for: str | None = None,
        scroll: int = 0,
        screenshot: bool = False,
        actions: Sequence[Mapping[str, Any] | str] | None = None,
        **unsupported: Any,
    ) -> None:
        for name in (name for name, value in unsupported.items() if value is not None and value is not False):
            raise TypeError(f"Request does not support {name}" + (f": {_INSTEAD[name]}" if name in _INSTEAD else ""))
        seed = (_read_short_url if len(url) < _SHORT_URL else read_seed)(url) if isinstance(url, str) else None
        if seed is None or seed.is_bare:
            raise ValueError(f"{url!r} is not an absolute http or https URL: use response.follow for a relative one")
        if not isinstance(priority, int) or priority not in _PRIORITIES:
            raise ValueError("priority must be an integer of 32 bits")
        self.url, self.callback, self.errback, self.priority = seed.url.href, callback, errback, priority
        if (render, wait_for, scroll, screenshot, actions) != (None, None, 0, False, None):
            own_render_options(render, wait_for, scroll, screenshot, actions)
        self.actions = tuple(checked_actions(actions)) if actions else None
        self.render, self.wait_for, self.scroll, self.screenshot = render, wait_for, scroll, screenshot
        self.body, content_type = _encode(json, data, body)
        self.method = (method or ("GET" if self.body is None else "POST")).upper()
        if data is not None and self.method in ("GET", "HEAD"):  # as a browser sends such a form
            self.url = f"{seed.url.origin}{seed.url.path}?{(self.body or b'').decode()}{seed.url.route}"
            self.body = content_type = None
        self.headers, self.meta = dict(headers or {}), dict(meta or {})
        self.cb_kwargs, self.dont_filter = dict(cb_kwargs or {}), dont_filter
        for name, value in (("Content-Type", content_type), ("Authorization", seed.authorization)):
            if value and name.lower() not in map(str.lower, self.headers):
                self.headers[name] = value
        if (method or self.headers) and (problem := complaint(self.method, self.headers)):
            raise ValueError(problem)
        for key in self.meta:
            if _SCRAPY_META.fullmatch(str(key)):
                advice = "pass render=True" if key.startswith("playwright") else "remove it, or extend scrapy.Spider"
                raise ValueError(f"the meta key {key!r} steers Scrapy, and would do nothing here: {advice}")

    def replace(self, **changes: Any) -> "Request":
        """A copy with these arguments changed. `json` and `data` bring their own type, and turn a GET into a POST."""
        kept = {name: getattr(self, name) for name in _KEPT_BY_REPLACE}
        if changes.get("json") is not None or changes.get("data") is not None:
            headers = {name: value for name, value in self.headers.items() if name.lower() != "content-type"}
            kept |= {"body": None, "headers": headers, "method": None if self.method == "GET" else self.method}
        return Request(**kept | changes)

    def __repr__(self) -> str:
        return f"<{self.method} {self.url}>"


class LinkRequest(Request):
    """One of many that differ only in their URLs. It holds only what a spider has changed, or may change in place."""

    def __init__(self, url: str, template: Request) -> None:
        self.url, self.template = url, template

    def __getattr__(self, name: str) -> Any:
        if name == "template":  # a copy starts out empty
            raise AttributeError(name)
        value = getattr(self.template, name)
        return vars(self).setdefault(name, value.copy()) if name in ("headers", "meta", "cb_kwargs") else value


def requests_for(hrefs: list[str], callback: Callback | None, options: dict[str, Any]) -> Iterator[Request]:
    """For URLs that are normalised already. The options are checked only once."""
    if not hrefs or options.get("data") is not None:  # a form may go into the URL
        return (Request(href, callback, **options) for href in hrefs)
    return map(LinkRequest, hrefs, itertools.repeat(Request(hrefs[0], callback, **options)))


class SessionHeaders(dict[str, str]):
    """Yielded during a login: headers, like a bearer token, for every later request to the login's domain."""


def _encode(json: Any, data: Form | None, body: bytes | str | None) -> tuple[bytes | None, str | None]:
    if (json is not None) + (data is not None) + (body is not None) > 1:
        raise TypeError("give only one of json, data and body")
    if json is not None:
        return to_json(json), "application/json"
    if isinstance(data, str | bytes):
        raise TypeError("data takes a form's fields: pass text or bytes as body")
    if data is not None:
        pairs = data.items() if isinstance(data, Mapping) else data
        form = urlencode([(name, value) for name, value in pairs if value is not None], doseq=True)
        return form.encode(), "application/x-www-form-urlencoded"
    if not isinstance(body, bytes | str | None):
        raise TypeError("body takes text or bytes: pass a structure as json or data")
    return body.encode() if isinstance(body, str) else body, None
