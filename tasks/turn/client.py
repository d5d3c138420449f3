"""A turn's requests: each passes the gate, and tells pacing and breaker how the host is doing."""

import threading
from datetime import UTC, datetime
from typing import NamedTuple

from requests import PreparedRequest, RequestException, Response
from requests.structures import CaseInsensitiveDict

from models import clock
from models.options import CrawlOptions
from models.reasons import Reason
from models.records import Root
from models.settings import get_settings
from models.version import VERSION
from tasks.fetch.adapter import CrawlAdapter
from tasks.fetch.codings import ACCEPT_ENCODING
from tasks.fetch.errors import reason_for
from tasks.fetch.guard import Guard
from tasks.fetch.memory import Hold
from tasks.policy import breaker, pacing, retries
from tasks.policy.robots import PRODUCT_TOKEN
from tasks.turn.gate import Gate, TurnOver

_HOST_FAILURES = (Reason.DNS_ERROR, Reason.CONNECTION_ERROR, Reason.TIMEOUT)


class HostDown(Exception):
    """The host's breaker has been open for longer than PGCRAWL_OUTAGE_SECONDS."""


class Exchange(NamedTuple):
    started: float
    seconds: float
    response: Response | None
    reason: Reason | None = None  # why there is no usable response
    detail: str | None = None
    during_outage: bool = False  # the host's fault and not the URL's, so it costs no attempt


def prepare(
    url: str,
    options: CrawlOptions,
    method: str = "GET",
    headers: dict[str, str] | None = None,
    body: bytes | None = None,
) -> PreparedRequest:
    """Filled in by hand, because requests' own preparation rewrites a URL's escapes."""
    request = PreparedRequest()
    request.method, request.url, request.body = method, url, body
    request.headers = CaseInsensitiveDict(
        {
            "User-Agent": options.user_agent or f"{PRODUCT_TOKEN}/{VERSION}",
            "Accept": "text/html,application/xhtml+xml,*/*;q=0.8",
            "Accept-Encoding": ACCEPT_ENCODING,
        }
    )
    if headers:
        request.headers.update(headers)
    return request


class Client:
    def __init__(self, gate: Gate, roots: list[Root]) -> None:
        self._gate = gate
        self._seed_domains = {root.domain for root in roots if root.trusted}
        self._adapter = CrawlAdapter(Guard(), 0)
        self._probing = threading.Lock()
        self._given_up = self._aborted = False
        self.configure(gate.terms.options)

    def configure(self, options: CrawlOptions) -> None:
        self._adapter.guard = Guard(options.allow_networks, self._seed_domains)
        self._adapter.max_bytes = options.max_bytes

    def send(
        self,
        request: PreparedRequest,
        *,
        hold: Hold | None = None,
        truncate_at: int | None = None,
        patient: bool = False,
    ) -> Exchange:
        while not self._gate.enter(patient=patient):
            self._probe()
        return self._send(request, hold, truncate_at)

    def _probe(self) -> None:
        gate = self._gate
        with self._probing:
            if self._given_up:
                raise HostDown
            if not breaker.is_open(gate.host) or gate.host.probe_url is None:
                return
            gate.enter(probe=True)
            self._send(prepare(gate.host.probe_url, gate.terms.options, "HEAD"), None, None)
            self._given_up = breaker.is_given_up(gate.host, clock.now(), get_settings().outage_seconds)

    def _send(self, request: PreparedRequest, hold: Hold | None, truncate_at: int | None) -> Exchange:
        """Runs inside the gate, and leaves it."""
        gate, started = self._gate, clock.now()
        try:
            try:
                timeout = gate.terms.options.timeout
                response = self._adapter.send(request, timeout=timeout, hold=hold, truncate_at=truncate_at)
            except RequestException as error:
                if self._aborted:
                    raise TurnOver from None
                exchange = Exchange(started, clock.now() - started, None, reason_for(error), str(error)[:500])
            else:
                exchange = Exchange(started, clock.now() - started, response)
                if retries.is_retryable(response.status_code):
                    exchange = exchange._replace(reason=Reason.HTTP_ERROR, detail=f"HTTP {response.status_code}")
            with gate.changed:
                return self._observe(request, exchange)
        finally:
            gate.leave()

    def _observe(self, request: PreparedRequest, exchange: Exchange) -> Exchange:
        host, response, now = self._gate.host, exchange.response, clock.now()
        status = response.status_code if response is not None else None
        if status in (429, 503) or exchange.reason is Reason.TIMEOUT:
            pacing.note_strain(host, self._gate.terms.interval, told=status == 429)
        if response is not None and status in (429, 503):
            asked = retries.retry_after(
                response.headers.get("retry-after"), response.headers.get("date"), datetime.now(UTC)
            )
            if asked:
                pacing.block(host, now + min(asked, get_settings().max_retry_after))
        if exchange.reason in _HOST_FAILURES or status in breaker.OUTAGE_STATUSES:
            was_open = breaker.is_open(host)
            breaker.note_failure(host, now)
            return exchange._replace(during_outage=was_open)
        is_good = response is not None and exchange.reason is None
        breaker.note_success(host, request.url if is_good and request.method == "GET" else None)
        if response is not None and is_good:
            pacing.note_answer(host, response.elapsed.total_seconds())
        return exchange

    def close(self) -> None:
        """Breaks off the requests in flight, which then raise TurnOver."""
        self._aborted = True
        self._adapter.close()
