"""Hands a turn's responses and failures to the crawl's spider."""

from collections.abc import Iterator

from requests import Response

from models.options import CrawlOptions
from models.reasons import CALLBACK_FAULTS, ROBOTS_REFUSALS, Reason
from models.records import Change, Fetch, Kind, Lease, Link, Result, items_digest, storable
from tasks.page.links import LinkMaker
from tasks.politeness.limiter import TurnOver
from tasks.spider import messages
from tasks.spider.messages import Answer, Call, Output, Purpose, SpiderError, SpiderRequest
from tasks.spider.runner import SpiderPool
from tasks.system import clock

_REFUSALS = (*ROBOTS_REFUSALS, Reason.ADDRESS_REFUSED)


def stored_request(lease: Lease) -> SpiderRequest:
    sent = (lease.url, lease.method, lease.headers, lease.body)
    return SpiderRequest(*sent, lease.callback, lease.errback, lease.meta, lease.priority, lease.repeat or "")


def answer_of(response: Response, screenshot: bytes = b"") -> Answer:
    return Answer(response.status_code, dict(response.headers.lower_items()), response.content, screenshot or None)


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
    def __init__(self, pool: SpiderPool, links: LinkMaker) -> None:
        self._pool, self._links = pool, links

    def on_response(self, result: Result, response: Response, options: CrawlOptions) -> Iterator[Link]:
        answer = answer_of(response, result.screenshot)
        call = call_for(stored_request(result.lease), answer, self._pool.profile.handled_statuses)
        if call is None:
            result.items = b"[]"
        return self._run(call, result, options) if call else iter(())

    def on_failure(self, result: Result, response: Response | None, options: CrawlOptions) -> Iterator[Link]:
        """The items of the last good page stay, unless the errback yields others."""
        lease, reason = result.lease, result.reason
        is_final = (result.state == "failed" and reason not in CALLBACK_FAULTS) or reason in _REFUSALS
        if not (lease.errback and reason and is_final) or lease.kind == Kind.ASSET:
            return iter(())
        answer = None if response is None else answer_of(response)
        links = self._run(
            Call(Purpose.ERRBACK, stored_request(lease), answer, reason.value, result.detail), result, options
        )
        result.items = None if result.items == b"[]" else result.items
        previous = lease.previous
        if result.items and previous and previous.is_present and previous.items_digest != items_digest(result.items):
            result.change = Change.CHANGED
        if result.items and result.fetch is None:
            result.fetch = Fetch(clock.now(), 0.0, {})  # items belong to a fetch
        return links

    def _run(self, call: Call, result: Result, options: CrawlOptions) -> Iterator[Link]:
        try:
            output = ask(self._pool, call)
        except SpiderError as error:
            result.state, result.reason, result.detail = "failed", reason_of(error), printable(error)
            return iter(())
        if output.session_headers is not None:
            result.state, result.reason = "failed", Reason.CALLBACK_ERROR
            result.detail = "SessionHeaders may be yielded only during login()"
            return iter(())
        result.items = output.items
        return self._links.requests(result.lease, output.request_groups, options)
