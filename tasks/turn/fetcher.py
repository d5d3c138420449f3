"""The request for a URL that may be fetched, and what becomes of its response."""

import hashlib
from collections.abc import Iterator

from requests import RequestException, Response

from models import clock
from models.options import CrawlOptions
from models.reasons import Reason
from models.records import Fetch, Kind, Lease, Link, Result
from tasks.extract import decoding, sitemap
from tasks.extract.isolated import ParserCrashed
from tasks.fetch.allowance import Larger
from tasks.fetch.failures import reason_for
from tasks.policy import freshness, retries
from tasks.policy.requests import without_cookie_values, without_secrets
from tasks.render.interface import RenderFailed
from tasks.system.compression import compress
from tasks.turn.client import Client, Exchange, prepare
from tasks.turn.history import History, LastPage
from tasks.turn.login import Login
from tasks.turn.reader import Reader, Visit
from tasks.turn.renderer import Renderer, require_browser

CHECKED_BYTES = 16 * 1024
_AWAIT_BROWSER_SECONDS = 3.0
_SITEMAP_SIZE = Larger(sitemap.MAX_SITEMAP_BYTES, sitemap.is_sitemap)
_FINAL = (Reason.TOO_LARGE, Reason.BLOCKED)


def failure(lease: Lease, exchange: Exchange, options: CrawlOptions) -> Result:
    reason, detail = exchange.reason, exchange.detail
    if reason is Reason.ADDRESS_REFUSED:
        return Result(lease, "skipped", reason, detail)
    if reason is Reason.NO_BROWSER:
        return Result(lease, "pending", reason, detail, retry_in=_AWAIT_BROWSER_SECONDS)
    if exchange.during_outage:
        return Result(lease, "pending", reason, detail, retry_in=retries.back_off(1))
    if reason in _FINAL or lease.attempts >= options.retries:
        return Result(lease, "failed", reason, detail, charged=True)
    return Result(lease, "pending", reason, detail, charged=True, retry_in=retries.back_off(lease.attempts + 1))


class Fetcher:
    def __init__(
        self, client: Client, reader: Reader, history: History, login: Login | None, renderer: Renderer
    ) -> None:
        self._client, self._reader, self._history, self._login = client, reader, history, login
        self._renderer = renderer

    def request(self, visit: Visit) -> tuple[Exchange, LastPage | None]:
        """After a 304, the stored page comes with it."""
        if not visit.may_be_rendered:
            return self._request(visit)
        exchange = Exchange(0, 0, None)
        try:
            if visit.render_options.mode == "always" or visit.lease.reason == Reason.NO_BROWSER:
                require_browser()
            exchange, last = self._request(visit)
            if exchange.reason or exchange.response is None:
                return exchange, last
            page = last.response if last else exchange.response
            visit.rendered = self._renderer.render(visit.url, page, visit.render_options, visit.lease.attempts)
        except RenderFailed as failure:
            return exchange._replace(response=None, reason=failure.reason, detail=str(failure)), None
        if visit.rendered is None:
            return exchange, last
        visit.hold.take(len(visit.rendered.response.content) + len(visit.rendered.screenshot))
        return exchange._replace(response=visit.rendered.response), None

    def _request(self, visit: Visit) -> tuple[Exchange, LastPage | None]:
        conditions = {} if visit.is_only_checked else freshness.conditions(visit.lease)
        exchange = self._send(visit, conditions)
        if not conditions or exchange.response is None or exchange.response.status_code != 304:
            return exchange, None
        last = self._history.last_page(visit.lease, visit.hold)
        return (exchange, last) if last else (self._send(visit, {}), None)

    def _send(self, visit: Visit, conditions: dict[str, str]) -> Exchange:
        lease = visit.lease

        def send(session_headers: dict[str, str]) -> Exchange:
            own = conditions | (lease.headers or {})
            # A compressed stream that is cut off could not be told from a broken one.
            own |= {"Accept-Encoding": "identity"} if visit.is_only_checked else {}
            request = prepare(visit.url.href, visit.options, lease.method, own, lease.body)
            visit.sent_headers.update(without_secrets({name: str(value) for name, value in request.headers.items()}))
            for name, value in session_headers.items():
                request.headers.setdefault(name, value)
            return self._client.send(
                request,
                hold=visit.hold,
                larger=_SITEMAP_SIZE if visit.may_be_sitemap else None,
                truncate_at=CHECKED_BYTES if visit.is_only_checked else None,
                # After a login, which the next turn might have to repeat.
                patient=self._login is not None and self._login.is_recent,
            )

        return self._login.send(lease, visit.url, send) if self._login and lease.kind != Kind.ASSET else send({})

    def conclude(self, visit: Visit, exchange: Exchange, last: LastPage | None) -> tuple[Result, Iterator[Link]]:
        lease, response = visit.lease, exchange.response
        result = failure(lease, exchange, visit.options) if exchange.reason else Result(lease, "done")
        if response is not None and result.state == "done" and self._is_shut_out(lease, response.status_code):
            result = Result(lease, "failed", Reason.HTTP_ERROR, f"HTTP {response.status_code}", charged=True)
        if exchange.reason in (Reason.ADDRESS_REFUSED, Reason.LOGIN_FAILED, Reason.NO_BROWSER):
            return result, iter(())
        result.fetch = fetch = Fetch(exchange.started, exchange.seconds, visit.sent_headers)
        if response is None:
            return result, iter(())
        result.times.received = clock.now()
        if visit.rendered:
            fetch.rendered, result.screenshot = True, visit.rendered.screenshot
            result.detail = result.detail or visit.rendered.shortfall
        fetch.status, fetch.headers = response.status_code, without_cookie_values(dict(response.headers.lower_items()))
        if last and lease.previous:
            response, fetch.sha256, fetch.reuses = last.response, lease.previous.sha256, lease.previous.content_id
        elif result.state != "pending" and result.reason is not Reason.BLOCKED and not visit.is_only_checked:
            fetch.sha256, fetch.size = hashlib.sha256(response.content).hexdigest(), len(response.content)
            result.compressed_body = compress(response.content)
        fetch.content_type = decoding.content_type(response.headers.get("content-type")).essence
        links = self._read(visit, response, result, fetch) if result.state == "done" else iter(())
        result.times.parsed = clock.now()
        if result.state == "done":
            result.change = self._history.change(result, response, visit.hold)
        if last and fetch.links == last.links:
            fetch.links = None
        return result, links

    def _is_shut_out(self, lease: Lease, status: int) -> bool:
        """A site that turns us away has not said that the page is gone."""
        was_present = lease.previous is not None and lease.previous.is_present
        return was_present and status in (401, 403) and not self._reader.handles(status)

    def _read(self, visit: Visit, response: Response, result: Result, fetch: Fetch) -> Iterator[Link]:
        try:
            return self._reader.read(visit, response, result, fetch)
        except (ParserCrashed, RequestException) as error:
            reason = reason_for(error) if isinstance(error, RequestException) else Reason.CRASHED
            result.state, result.reason, result.detail = "failed", reason, str(error)
            return iter(())

    def links_of_last_page(self, visit: Visit) -> Iterator[Link]:
        """A spider's run starts from its seeds, so the pages behind one that fails would seem to be gone."""
        if (last := self._history.last_page(visit.lease, visit.hold)) is None or last.response.status_code >= 400:
            return iter(())
        essence = decoding.content_type(last.response.headers.get("content-type")).essence
        return self._read(visit, last.response, Result(visit.lease, "done"), Fetch(0, 0, {}, content_type=essence))
