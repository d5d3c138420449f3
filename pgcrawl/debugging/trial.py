"""Runs one callback in this process, by the calls that a worker would make."""

import inspect
import logging
import math
import sys
from collections.abc import Callable
from typing import Any, Protocol

import orjson

from models.errors import PgcrawlError, UsageError
from models.reasons import Reason
from pgcrawl.debugging.sources import Network, Stored
from pgcrawl.scraping.page import ScrapeError
from pgcrawl.spiders import ChosenSpider
from tasks.page.callbacks import call_for
from tasks.policy import retries
from tasks.policy.rendering import META_KEY
from tasks.policy.scope import MAX_HOPS
from tasks.spider import calling, host, loading
from tasks.spider.messages import (
    DEFAULT_CALLBACK,
    Call,
    Downloaded,
    Launch,
    Output,
    Prepared,
    Profile,
    Purpose,
    SpiderError,
    SpiderRequest,
    SpiderUnavailable,
)

Values = dict[str, Any]

_RETRIED = "no callback gets this status: a crawl would try again, and then fail the URL"
# The spider's file is imported twice. If it wraps a stream each time, dropping the first wrapper would close it.
_streams: list[object] = []


class Requests(Protocol):
    """How one kind of spider keeps its requests in rows."""

    def with_values(self, row: SpiderRequest, meta: Values, cb_kwargs: Values) -> SpiderRequest: ...

    def describe(self, row: SpiderRequest) -> tuple[str, Values, Values]:
        """The name of its callback, its `meta` and its `cb_kwargs`."""

    def is_redirect_of(self, row: SpiderRequest, parent: SpiderRequest) -> bool: ...


class OwnRequests:
    def with_values(self, row: SpiderRequest, meta: Values, cb_kwargs: Values) -> SpiderRequest:
        values = orjson.loads(row.meta or "{}") | meta
        if cb_kwargs:
            values[calling.CB_KWARGS_KEY] = values.get(calling.CB_KWARGS_KEY, {}) | cb_kwargs
        return row._replace(meta=orjson.dumps(values).decode() if values else None)

    def describe(self, row: SpiderRequest) -> tuple[str, Values, Values]:
        meta = orjson.loads(row.meta or "{}")
        meta.pop(META_KEY, None)
        return row.callback or DEFAULT_CALLBACK, meta, meta.pop(calling.CB_KWARGS_KEY, {})

    def is_redirect_of(self, row: SpiderRequest, parent: SpiderRequest) -> bool:
        return False  # pgcrawl follows them itself


def _why_no_callback(status: int) -> str:
    return f"no callback gets HTTP {status}, unless handle_httpstatus_list has it"


class Trial:
    def __init__(
        self, spider: ChosenSpider, settings: Values, source: Network | Stored, say: Callable[[str], None]
    ) -> None:
        assert spider.source is not None
        self._launch = Launch(spider.source, spider.name, spider.arguments, math.inf, settings)
        self._source, self._say, self._profile = source, say, Profile()
        self.requests: Requests = OwnRequests()
        if loading.is_scrapy(type(spider.instance)):
            from pgcrawl.scrapy.inspection import ScrapyRequests, log_only_problems

            self.requests = ScrapyRequests(spider.instance, say)
            log_only_problems()

    def for_callback(self, stored: SpiderRequest, name: str, method: Callable[..., Any]) -> SpiderRequest:
        """Without the `cb_kwargs` that only its stored callback takes."""
        request, parameters = stored._replace(callback=name), inspect.signature(method).parameters
        if name == (stored.callback or DEFAULT_CALLBACK) or any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            return request
        _, meta, cb_kwargs = self.requests.describe(request)
        taken = {key: value for key, value in cb_kwargs.items() if key in parameters}
        return (
            request
            if len(taken) == len(cb_kwargs)
            else self.requests.with_values(request._replace(meta=None), meta, taken)
        )

    def run(self, request: SpiderRequest) -> Output:
        """Opens the spider, and closes it again. Raises SpiderError."""
        _streams.extend((sys.stdout, sys.stderr))
        logging.basicConfig(level=logging.INFO, format="%(levelname)s [%(name)s] %(message)s")
        logging.getLogger(self._launch.name).setLevel(logging.DEBUG)
        try:
            self._profile = host.load(self._launch)
        except SpiderUnavailable as error:
            raise UsageError(str(error)) from None
        if self._profile.login_domain and isinstance(self._source, Network):
            self._say("pgcrawl: note: login() is not run. For a page behind it, pass --crawl, or a Cookie in --header")
        try:
            return self._follow(request)
        finally:
            if self._profile.has_lifecycle and (fault := self._perform(Call(Purpose.CLOSE, reason="finished")).error):
                self._say(fault)

    def _follow(self, request: SpiderRequest) -> Output:
        for _ in range(MAX_HOPS + 1):
            if isinstance(outcome := self._visit(request), Output):
                asked = outcome.requests
                if not (len(asked) == 1 and self.requests.is_redirect_of(asked[0], request)):
                    return outcome
                outcome = asked[0]
            request = outcome
        raise ScrapeError(Reason.TOO_MANY_REDIRECTS)

    def _visit(self, request: SpiderRequest) -> Output | SpiderRequest:
        """The callback's output, or the request that a redirect asks for."""
        prepared, profile = None, self._profile
        if profile.prepares:
            output = self._perform(Call(Purpose.PREPARE, request))
            if (prepared := output.prepared) is None:
                self._say(f"{request.url} is not fetched: a downloader middleware answered, replaced or ignored it")
                return output
        request, answer, onward = self._source.get(request, prepared, handles_http=profile.handles_http)
        self._say(f"HTTP {answer.status} from {request.url}{', as stored' * isinstance(self._source, Stored)}")
        if profile.handles_http:
            output = self._perform(Call(Purpose.CALLBACK, request, answer, prepared=prepared))
            if answer.status >= 300 and output.items == b"[]" and not (output.requests or output.error):
                self._say(f"pgcrawl: note: {_why_no_callback(answer.status)}")
            return output
        if onward:
            return onward
        handled = () if retries.is_retryable(answer.status) else profile.handled_statuses
        if (call := call_for(request, answer, handled)) is None:
            raise PgcrawlError(_RETRIED if retries.is_retryable(answer.status) else _why_no_callback(answer.status))
        return self._perform(call)

    def _perform(self, call: Call) -> Output:
        while not isinstance(output := host.perform(call), SpiderError):
            if output.token is None:
                return output
            call = Call(Purpose.RESUME, token=output.token, downloaded=tuple(map(self._download, output.downloads)))
        raise output

    def _download(self, wanted: Prepared) -> Downloaded:
        request = SpiderRequest(wanted.url, wanted.method, wanted.headers, wanted.body)
        try:
            return Downloaded(self._source.get(request, wanted, handles_http=True).answer)
        except PgcrawlError as error:
            self._say(f"{wanted.url} could not be had: {error}")
            return Downloaded(None, getattr(error, "reason", Reason.CONNECTION_ERROR.value), str(error))
