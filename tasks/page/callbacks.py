"""Hands a turn's responses and failures to the crawl's spider."""

from collections.abc import Iterator

from requests import Response

from models.options import CrawlOptions
from models.reasons import CALLBACK_FAULTS, ROBOTS_REFUSALS, Reason
from models.records import Fetch, Kind, Lease, Link, Result, storable
from tasks.page.links import LinkMaker
from tasks.page.prepared import Downloads, answer_of, checked_for, options_for
from tasks.page.visit import Visit
from tasks.politeness.limiter import TurnOver
from tasks.politeness.site import Site
from tasks.spider import messages
from tasks.spider.lasting import LastingPool
from tasks.spider.messages import Answer, Call, Downloaded, Output, Prepared, Purpose, SpiderError, SpiderRequest
from tasks.spider.runner import SpiderPool
from tasks.system import clock

_LONGEST_ERROR = 4000
_PREPARED_SECONDS = 60.0  # beyond its wait in line. After a longer pause, a signature may have expired
_REFUSALS = (*ROBOTS_REFUSALS, Reason.ADDRESS_REFUSED)


def stored_request(lease: Lease) -> SpiderRequest:
    sent = (lease.url, lease.method, lease.headers, lease.body)
    return SpiderRequest(*sent, lease.callback, lease.errback, lease.meta, lease.priority, lease.repeat or "")


def call_for(request: SpiderRequest, answer: Answer, handled_statuses: tuple[int, ...]) -> Call | None:
    """As in Scrapy, a callback gets only a success. Any other status goes to the errback, if there is one."""
    if answer.status < 300 or answer.status in handled_statuses:
        return Call(Purpose.CALLBACK, request, answer)
    return (
        Call(Purpose.ERRBACK, request, answer, Reason.HTTP_ERROR.value, f"HTTP {answer.status}")
        if request.errback
        else None
    )


def reason_of(error: SpiderError) -> Reason:
    return Reason.CALLBACK_TIMEOUT if isinstance(error, messages.CallbackTimeout) else Reason.CALLBACK_ERROR


def printable(error: Exception) -> str:
    return storable(str(error))


def ask(pool: SpiderPool, call: Call) -> Output:
    try:
        return pool.call(call)
    except messages.SpiderUnavailable:
        raise TurnOver from None


class Callbacks:
    def __init__(self, pool: SpiderPool, links: LinkMaker, site: Site) -> None:
        self._pool, self._links, self._site, self._profile = pool, links, site, pool.profile
        if isinstance(pool, LastingPool):
            pool.note_turn(site.limiter)

    def prepare(self, visit: Visit) -> tuple[Result, Iterator[Link]] | None:
        """Sets `visit.prepared`, or returns the outcome of a request that is not to be sent. Raises SpiderError."""
        if self._profile.one_process and not visit.options.one_process:
            raise SpiderError("this spider needs one process: set one_process and has_lifecycle on its crawl")
        if not (self._profile.prepares and visit.is_page):
            return None
        output = self._ask(visit, Call(Purpose.PREPARE, stored_request(visit.lease)))
        if output.prepared is None:
            result = Result(visit.lease, "skipped", Reason.NOT_SENT)
            links = self._take(output, result, visit.options)
            _keep_without_page(result)
            return result, links
        url, visit.prepared = checked_for(visit.url, output.prepared)
        visit.url, visit.options = url.with_route_of(visit.lease.url), options_for(visit.prepared, visit.options)
        return None

    def put_off(self, visit: Visit) -> None:
        """For a request that was not sent, since its turn could not wait for the limiter."""
        if visit.prepared and isinstance(self._pool, LastingPool):
            limiter = self._site.limiter
            seconds = _PREPARED_SECONDS + 2 * limiter.settings.concurrency * limiter.gap
            self._pool.keep_prepared(visit.lease.digest, visit.prepared, seconds)

    def on_response(self, visit: Visit, result: Result, response: Response) -> Iterator[Link]:
        request, handles_http = stored_request(visit.lease), self._profile.handles_http
        actions = visit.rendered.actions if visit.rendered else None
        answer = answer_of(response, result.screenshot, actions, handles_http=handles_http)
        call = call_for(request, answer, (answer.status,) if handles_http else self._profile.handled_statuses)
        if call is None:
            result.items = b"[]"
        return self._run(visit, call, result) if call else iter(())

    def on_failure(self, visit: Visit, result: Result) -> Iterator[Link]:
        """The items of the last good page stay, unless the errback yields others."""
        lease, reason, handles_http = result.lease, result.reason, self._profile.handles_http
        is_final = (result.state == "failed" and reason not in CALLBACK_FAULTS) or reason in _REFUSALS
        if not ((lease.errback or handles_http) and reason and is_final) or lease.kind == Kind.ASSET:
            return iter(())
        answer = None if visit.response is None else answer_of(visit.response, handles_http=handles_http)
        purpose = Purpose.CALLBACK if answer and handles_http else Purpose.ERRBACK
        links = self._run(visit, Call(purpose, stored_request(lease), answer, reason.value, result.detail), result)
        _keep_without_page(result)
        return links

    def _run(self, visit: Visit, call: Call, result: Result) -> Iterator[Link]:
        try:
            output = self._ask(visit, call._replace(seconds=result.fetch.seconds if result.fetch else 0.0))
        except SpiderError as error:
            result.state, result.reason, result.detail = "failed", reason_of(error), printable(error)
            return iter(())
        return self._take(output, result, visit.options)

    def _ask(self, visit: Visit, call: Call) -> Output:
        call = call._replace(prepared=visit.prepared, attempts=visit.lease.attempts)
        try:
            return self._pool.output_for(visit.lease.digest, call, self._download)
        except messages.SpiderUnavailable:
            raise TurnOver from None

    def _download(self, wanted: tuple[Prepared, ...]) -> tuple[Downloaded, ...]:
        limiter, handles_http = self._site.limiter, self._profile.handles_http
        crawl, options = limiter.settings.crawl, limiter.options
        return Downloads(
            crawl, options, lambda: not limiter.is_shut, lambda: limiter, self._site, handles_http=handles_http
        )(wanted)

    def _take(self, output: Output, result: Result, options: CrawlOptions) -> Iterator[Link]:
        if output.session_headers is not None:
            result.state, result.reason = "failed", Reason.CALLBACK_ERROR
            result.detail = "SessionHeaders may be yielded only during login()"
            return iter(())
        result.items = output.items
        if output.error:
            result.state, result.reason = "failed", Reason.CALLBACK_ERROR
            result.detail = storable(output.error[-_LONGEST_ERROR:])
            result.items = None if output.items == b"[]" else output.items
        return self._links.requests(result.lease, output.request_groups, options)


def _keep_without_page(result: Result) -> None:
    """Fits the items of a URL that gave no page for storing."""
    result.items = None if result.items == b"[]" else result.items
    if result.items and result.fetch is None:
        result.fetch = Fetch(clock.now(), 0.0, {})  # items belong to a fetch
