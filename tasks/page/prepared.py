"""Sends what a spider has prepared: a page's request, and the downloads that a call waits for."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from requests import PreparedRequest, Response

from models.action_results import ActionResults
from models.database import DATABASE_ERRORS, shared_transaction
from models.options import CrawlOptions
from models.queries.scheduling import roots
from models.reasons import Reason
from tasks.fetch.exchange import Exchange, prepare
from tasks.policy import retries, urls
from tasks.policy.requests import complaint
from tasks.policy.scope import root_of
from tasks.politeness.limiter import Limiter, TurnOver
from tasks.politeness.outside import Paused, open_site
from tasks.politeness.site import HostDown, Site
from tasks.spider.messages import Answer, Downloaded, Prepared, SpiderError
from tasks.system import clock, liveness

_SET_BY_THE_TRANSPORT = ("connection", "content-length")
_NEGOTIATING = ("accept", "accept-language")
_WORTH_RETRYING = (Reason.HTTP_ERROR, Reason.TIMEOUT, Reason.CONNECTION_ERROR, Reason.BAD_RESPONSE, Reason.PROXY_ERROR)
_CHECK_SECONDS = 0.25


def answer_of(
    response: Response, screenshot: bytes = b"", actions: ActionResults | None = None, *, handles_http: bool = False
) -> Answer:
    headers = dict(response.headers.lower_items())
    if handles_http:
        headers.pop("content-encoding", None)
    return Answer(response.status_code, headers, response.content, screenshot or None, actions)


def checked(prepared: Prepared) -> tuple[urls.Url, Prepared]:
    """Without the headers that the transport sets. Raises ValueError for what cannot be sent."""
    if (url := urls.normalise(prepared.url)) is None:
        raise ValueError(f"{prepared.url[:200]!r} is not an http or https URL")
    headers = {
        name: value
        for name, value in prepared.headers.items()
        if name.lower() not in _SET_BY_THE_TRANSPORT and (name.lower(), value) != ("host", url.origin.split("//")[1])
    }
    if problem := complaint(prepared.method, headers):
        raise ValueError(problem)
    return url, prepared._replace(headers=headers)


def checked_for(stored: urls.Url, prepared: Prepared) -> tuple[urls.Url, Prepared]:
    """For what is sent in place of a request. Raises SpiderError."""
    try:
        url, prepared = checked(prepared)
    except ValueError as error:
        raise SpiderError(f"the spider prepared a request that cannot be sent: {error}") from None
    if url.domain != stored.domain:
        raise SpiderError(f"the spider moved the request to {url.domain}: it must yield a new request for that")
    return url, prepared


def options_for(prepared: Prepared, options: CrawlOptions) -> CrawlOptions:
    if prepared.retries in (None, options.retries) and prepared.timeout in (None, options.timeout):
        return options
    most = options.retries if prepared.retries is None else prepared.retries
    return dataclasses.replace(options, retries=most, timeout=prepared.timeout or options.timeout)


def whole_request(url: urls.Url, prepared: Prepared, options: CrawlOptions) -> PreparedRequest:
    """For a spider that handles HTTP, which must not get another type or language than it asked for."""
    request = prepare(url.href, options, prepared.method, prepared.headers, prepared.body)
    named = {name.lower() for name in (*prepared.headers, *(line.partition(":")[0] for line in options.headers))}
    for name in _NEGOTIATING:
        if name not in named:
            del request.headers[name]
    return request


def how_to_send(prepared: Prepared, *, uses_cookies: bool) -> dict[str, Any]:
    """The keywords for `Site.send`."""
    own = {"proxy": prepared.proxy, "timeout": prepared.timeout}
    return {name: value for name, value in own.items() if value} | {"uses_cookies": uses_cookies}


class Downloads:
    """Fetches what a call waits for, under each site's limits and robots.txt, and past the guard.

    They count towards the crawl's total limits through the `limiter` of each attempt. `home` is the site of the turn
    that made the call, if a turn did. Raises TurnOver once it is no longer wanted.
    """

    def __init__(
        self,
        crawl: str,
        options: CrawlOptions,
        is_wanted: Callable[[], bool],
        limiter: Callable[[], Limiter],
        home: Site | None = None,
        *,
        handles_http: bool,
    ) -> None:
        self._crawl, self._options, self._is_wanted, self._home = crawl, options, is_wanted, home
        self._limiter, self._handles_http = limiter, handles_http

    def __call__(self, wanted: tuple[Prepared, ...]) -> tuple[Downloaded, ...]:
        with liveness.waiting(), ThreadPoolExecutor(min(len(wanted), self._options.concurrency)) as threads:
            return tuple(threads.map(self._download, wanted))

    def _download(self, prepared: Prepared) -> Downloaded:
        try:
            url, prepared = checked(prepared)
        except ValueError as error:
            return Downloaded(None, Reason.INVALID_REQUEST.value, str(error))
        exchange = self._when_possible(url, prepared)
        for attempts in range(1, options_for(prepared, self._options).retries + 1):
            if exchange.reason not in _WORTH_RETRYING:
                break
            self._wait(retries.back_off(attempts))
            exchange = self._when_possible(url, prepared)
        if exchange.response is None:
            return Downloaded(None, str(exchange.reason), exchange.detail)
        return Downloaded(answer_of(exchange.response, handles_http=self._handles_http))

    def _when_possible(self, url: urls.Url, prepared: Prepared) -> Exchange:
        """A domain that is busy or paused, or a fault on our side, is no answer."""
        while True:
            try:
                if not (exchange := self._send(url, prepared)).is_local:
                    return exchange
            except HostDown as down:
                return Exchange(reason=down.reason)
            except (TurnOver, Paused, *DATABASE_ERRORS):
                if self._home and url.domain == self._home.limiter.domain:
                    raise TurnOver from None  # only a later turn can send it
            self._wait(_CHECK_SECONDS)

    def _send(self, url: urls.Url, prepared: Prepared) -> Exchange:
        request = whole_request(url, prepared, self._options)
        how = how_to_send(prepared, uses_cookies=not self._handles_http)
        with self._site(url.domain) as site:
            if prepared.is_seed:
                site.add_root(root := root_of(url, self._options.scope, trusted=True))
                with shared_transaction() as connection:
                    roots.add(connection, [(self._crawl, root)])
            return site.check_robots(url) or site.send(request, patient=True, **how)

    @contextlib.contextmanager
    def _site(self, domain: str) -> Iterator[Site]:
        home = self._home
        if home and domain == home.limiter.domain:
            yield home
            return
        site = open_site(domain, self._options, math.inf, self._crawl, signed=True, home=self._limiter())
        with contextlib.closing(site):
            yield site

    def _wait(self, seconds: float) -> None:
        until = clock.now() + seconds
        while self._is_wanted():
            if (left := until - clock.now()) <= 0:
                return
            time.sleep(min(left, _CHECK_SECONDS))
        raise TurnOver
