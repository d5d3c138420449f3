"""Sends jobs' events to their webhooks, at least once."""

import contextlib
import hashlib
import hmac
import logging
import threading
from collections import Counter
from collections.abc import Sequence

import orjson
from requests import RequestException

from models.database import DATABASE_ERRORS, AnyRow, Lender
from models.options import CrawlOptions
from models.queries.jobs import webhook_events
from models.settings import get_settings
from pgcrawl.server.jobs.job_limits import WEBHOOK_SECONDS, WEBHOOK_WAITS
from tasks.fetch.adapter import CrawlAdapter
from tasks.fetch.exchange import HttpRequest, prepare, redirect_target
from tasks.fetch.failures import AddressRefused
from tasks.fetch.guard import Guard
from tasks.policy.seeds import Seed, read_seed
from tasks.system import clock
from tasks.system.compression import decompress

logger = logging.getLogger(__name__)

_LEASE_SECONDS = 1.5 * WEBHOOK_SECONDS
_MOST_REDIRECTS = 5
_MOST_SENDERS, _MOST_FOR_A_RECEIVER = 128, 4
_TURN_SECONDS = 5.0  # and then the receiver's other jobs may go on
_ANSWER_BYTES = 1024


def payload(job: AnyRow, event: AnyRow) -> bytes:
    """The same bytes in every attempt."""
    data = [orjson.Fragment(decompress(event.document))] if event.document else []
    if event.url:
        data = [orjson.Fragment(orjson.dumps({"metadata": {"sourceURL": event.url, "error": event.error}}))]
    body = {
        "success": event.error is None,
        "type": f"{job.kind}.{event.type}",
        "id": job.crawl,
        "webhookId": event.webhook_id,
        "data": data,
        "metadata": job.webhook["metadata"],
    }
    return orjson.dumps(body | ({"error": event.error} if event.error else {}))


def _headers(body: bytes) -> dict[str, str]:
    headers = {"Content-Type": "application/json", "Accept": "*/*", "Accept-Encoding": "identity"}
    if secret := get_settings().webhook_secret:
        headers["X-Firecrawl-Signature"] = f"sha256={hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()}"
    return headers


class Webhooks:
    """Each job with events gets a thread, which holds no connection to the database while it waits for an answer."""

    def __init__(self, options: CrawlOptions, over: threading.Event) -> None:
        self._options, self._over, self._lender = options, over, Lender(2)
        self._sending: dict[str, str] = {}  # each job's receiver

    def send_due(self, jobs: Sequence[AnyRow]) -> None:
        """From one thread only."""
        busy = Counter(self._sending.copy().values())
        for job in jobs:
            target = read_seed(job.webhook["url"])
            assert target is not None
            has_room = busy[receiver := target.url.origin + target.url.path] < _MOST_FOR_A_RECEIVER
            if job.crawl not in self._sending and has_room and len(self._sending) < _MOST_SENDERS:
                self._sending[job.crawl] = receiver
                busy[receiver] += 1
                threading.Thread(target=self._send_all, args=(job, target), name="webhook", daemon=True).start()

    def _send_all(self, job: AnyRow, target: Seed) -> None:
        adapter, until = CrawlAdapter(Guard(self._options.allow_networks), _ANSWER_BYTES), clock.now() + _TURN_SECONDS
        try:
            with contextlib.closing(adapter), contextlib.suppress(*DATABASE_ERRORS):
                while not self._over.is_set() and clock.now() < until and self._send_next(adapter, job, target):
                    pass
        finally:
            del self._sending[job.crawl]

    def _send_next(self, adapter: CrawlAdapter, job: AnyRow, target: Seed) -> bool:
        """Returns whether one was delivered."""
        with self._lender.lend() as database, database.short_transaction(durable=False) as connection:
            if (event := webhook_events.take(connection, job.crawl, _LEASE_SECONDS)) is None:
                return False
        own = ({"Authorization": target.authorization} if target.authorization else {}) | job.webhook["headers"]
        is_final = event.attempts >= len(WEBHOOK_WAITS)
        try:
            problem = self._post(adapter, HttpRequest(target.url.without_route, "POST", own, payload(job, event)))
        except RequestException as error:
            problem, is_final = str(error) or type(error).__name__, is_final or isinstance(error, AddressRefused)
        with self._lender.lend() as database, database.short_transaction(durable=False) as connection:
            if problem is None:
                webhook_events.remove(connection, event)
            elif is_final:
                webhook_events.give_up(connection, event)
                logger.warning("The job %s gives up an event for %s: %s", job.crawl, target.url.origin, problem)
            else:
                webhook_events.postpone(connection, event, WEBHOOK_WAITS[event.attempts])
        return problem is None

    def _post(self, adapter: CrawlAdapter, request: HttpRequest) -> str | None:
        """Returns what went wrong. A redirect gets the same POST, but the client's headers stay with their origin."""
        deadline, private_ca = clock.now() + WEBHOOK_SECONDS, get_settings().ca_bundle
        for _ in range(_MOST_REDIRECTS + 1):
            prepared = prepare(request.url.href, self._options, "POST", request.headers, request.body)
            prepared.headers.update(_headers(request.body or b""))
            seconds, verify = max(0.1, deadline - clock.now()), str(private_ca) if private_ca else True
            response = adapter.send(prepared, timeout=seconds, verify=verify, truncate_at=_ANSWER_BYTES)
            if 200 <= response.status_code < 300 or response.status_code == 303:
                return None
            if (target := redirect_target(request.url, response)) is None:
                return f"HTTP {response.status_code}"
            request = request.redirected(307, target)
        return "too many redirects"
