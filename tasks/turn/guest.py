"""Requests to a domain without holding its turn, under the same limits, robots.txt and guard."""

import dataclasses
import threading
import weakref
from typing import NamedTuple

from models import clock
from models.database import shared_transaction
from models.options import CrawlOptions, request_interval
from models.queries.scheduling import domain_state, shared_domains
from models.queries.storage import access
from models.records import CrawlSettings, HostState, Reply, RobotsFile
from models.settings import get_settings
from tasks.policy.robots import Rules
from tasks.policy.urls import Url
from tasks.turn.client import Client, Exchange
from tasks.turn.gate import Gate, TurnOver, Wanted
from tasks.turn.robots import Robots

# So that guests who arrive together do not each ask for robots.txt.
_reading_robots: weakref.WeakValueDictionary[str, threading.Semaphore] = weakref.WeakValueDictionary()


class Busy(TurnOver):
    """The domain's limits left no room in time."""


class Paused(Exception):
    """The operator has paused the domain."""


class Site(NamedTuple):
    """The means to make requests to one domain: a turn's, or a guest's."""

    gate: Gate
    client: Client
    robots: Robots

    def close(self) -> None:
        self.gate.close(at_once=True)
        self.client.close()


class _GuestGate(Gate):
    is_guest = True

    def enter(self, *, patient: bool = False, probe: bool = False, wanted: Wanted | None = None) -> bool:
        """A guest has no slot to give up, so it waits for as long as it is valid, up to the timeout."""
        until = min(self.valid_until, clock.now() + self.terms.options.timeout)
        try:
            return super().enter(
                patient=True,
                probe=probe,
                wanted=lambda wait: clock.now() + wait < until and (not wanted or wanted(wait)),
            )
        except TurnOver as over:
            raise Busy(over.wait) from None


class _GuestRobots(Robots):
    _keep_failure_seconds = float("inf")  # a guest does not retry

    def __init__(self, gate: Gate, client: Client, stored: list[RobotsFile]) -> None:
        super().__init__(gate, client, stored, self._store)

    def _store(self, file: RobotsFile) -> None:
        with shared_transaction() as connection:
            domain_state.save_robots(connection, [(self._gate.domain, file)])

    def rules_for(self, url: Url) -> Rules | Exchange:
        if self.knows(url.origin):
            return super().rules_for(url)
        gate, reading = self._gate, _reading_robots.setdefault(url.origin, threading.Semaphore())
        while not reading.acquire(timeout=0.25):
            if gate.is_shut:
                raise Busy
        try:
            self.load(_brief(gate.domain, gate.terms.crawl or None, gate.terms.options).robots)
            return super().rules_for(url)
        finally:
            reading.release()


def _brief(domain: str, crawl: str | None, options: CrawlOptions) -> shared_domains.GuestBriefing:
    with shared_transaction() as connection:
        return shared_domains.brief(connection, domain, crawl, options, get_settings().short_lease_seconds)


def visit_as_guest(
    domain: str, options: CrawlOptions, valid_until: float, crawl: str | None = None, *, signed: bool = False
) -> Site:
    """`signed`: with the crawl's cookies and logins. Close the site when done."""
    briefing = _brief(domain, crawl, options)
    if briefing.paused:
        raise Paused(f"{domain} is paused")
    options = dataclasses.replace(options, total_rate_limit=None, total_concurrency=None, retries=0)
    interval, concurrency = request_interval(briefing.limits.rate_limit), briefing.limits.concurrency
    terms = CrawlSettings(crawl or "", options, interval, concurrency, halted=False, contested=False, has_guests=True)
    gate = _GuestGate(domain, HostState(), terms, lambda: None)
    gate.apply(Reply(terms.crawl), valid_until)
    client = Client(gate, briefing.roots)
    if crawl and signed:
        with shared_transaction() as connection:
            client.credentials.load(access.read(connection, [(crawl, domain, True)])[domain])
    return Site(gate, client, _GuestRobots(gate, client, briefing.robots))
