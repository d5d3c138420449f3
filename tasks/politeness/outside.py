"""Requests to a domain from outside its turn, under the same limits, robots.txt and address guard.

A scrape makes them, and so does a rendered page that loads something from another domain.
"""

import dataclasses
import math
import threading
import time
import weakref

from models.database import shared_transaction
from models.options import CrawlOptions, request_interval
from models.queries.scheduling import domain_state, shared_domains
from models.queries.storage import access
from models.records import CrawlSettings, HostState
from models.settings import get_settings
from models.turn_messages import Reply
from tasks.fetch.exchange import Exchange
from tasks.policy.robots import Rules
from tasks.policy.urls import Url
from tasks.politeness.limiter import Limiter, TurnOver, Wanted
from tasks.politeness.permits import NoTimeSlot
from tasks.politeness.robots_cache import RobotsCache, Send
from tasks.politeness.site import Site
from tasks.system import clock

_CHECK_SECONDS = 0.25
# So that requests that arrive together do not each ask for robots.txt.
_reading_robots: weakref.WeakValueDictionary[str, threading.Semaphore] = weakref.WeakValueDictionary()


class Busy(TurnOver):
    """The domain's limits left no room in time."""


class Paused(Exception):
    """The operator has paused the domain."""


class _OutsideLimiter(Limiter):
    is_outside = True
    home: Limiter | None = None  # of the turn whose page makes the requests

    @property
    def _paced_by(self) -> str | None:
        home = self.home
        return home.settings.crawl if home and request_interval(home.options.total_rate_limit) else None

    def acquire(self, *, patient: bool = False, probe: bool = False, wanted: Wanted | None = None) -> bool:
        """The home turn's thread comes before the permit, so whoever holds a permit never waits for a thread."""
        if (home := self.home) is None:
            return self._acquire(probe, wanted)
        while True:
            if self.is_shut or home.is_shut or (wanted and not wanted(0)):
                raise Busy
            is_acquired = False
            try:
                if home.lend_thread(_CHECK_SECONDS):
                    return (is_acquired := self._acquire(probe, wanted))
            except NoTimeSlot as full:  # it has left the domain's line, which a slow crawl must not hold up
                time.sleep(min(full.wait, _CHECK_SECONDS))
            finally:
                if not is_acquired:
                    home.take_back()

    def release(self) -> None:
        super().release()
        if self.home:
            self.home.take_back()

    def _acquire(self, probe: bool, wanted: Wanted | None) -> bool:
        """There is no turn to give up, so it waits for as long as it is valid, up to the timeout."""
        until = min(self.valid_until, clock.now() + self.options.timeout)
        try:
            return super().acquire(
                patient=True,
                probe=probe,
                wanted=lambda wait: clock.now() + wait < until and (not wanted or wanted(wait)),
            )
        except TurnOver as over:
            raise Busy(over.wait) from None


class _OutsideRobots(RobotsCache):
    _keep_failure_seconds = math.inf  # nothing is retried

    def rules_for(self, url: Url, send: Send) -> Rules | Exchange:
        if url.origin in self._known:
            return super().rules_for(url, send)
        limiter, reading = self._limiter, _reading_robots.setdefault(url.origin, threading.Semaphore())
        while not reading.acquire(timeout=0.25):
            if limiter.is_shut:
                raise Busy
        try:
            for file in _share(limiter.domain, limiter.settings.crawl or None, limiter.options).robots:
                self._remember(file)
            rules = super().rules_for(url, send)
            for file in self.take_unsaved():
                with shared_transaction() as connection:
                    domain_state.save_robots(connection, [(limiter.domain, file)])
            return rules
        finally:
            reading.release()


def _share(domain: str, crawl: str | None, options: CrawlOptions) -> shared_domains.SharedDomain:
    with shared_transaction() as connection:
        return shared_domains.share(connection, domain, crawl, options, get_settings().short_lease_seconds)


def open_site(
    domain: str,
    options: CrawlOptions,
    valid_until: float,
    crawl: str | None = None,
    *,
    signed: bool = False,
    home: Limiter | None = None,
) -> Site:
    """`signed`: with the crawl's cookies and logins. Close the site when done.

    `home` is the limiter of a turn, if the requests count towards the total limits of its crawl.
    """
    shared = _share(domain, crawl, options)
    if shared.paused:
        raise Paused(f"{domain} is paused")
    options = dataclasses.replace(options, total_rate_limit=None, total_concurrency=None, retries=0)
    interval, concurrency = request_interval(shared.limits.rate_limit), shared.limits.concurrency
    settings = CrawlSettings(crawl or "", options, interval, concurrency, halted=False, contested=False, is_shared=True)
    limiter = _OutsideLimiter(domain, HostState(), settings, lambda: None)
    limiter.home = home
    limiter.apply(Reply(settings.crawl), valid_until)
    site = Site(limiter, _OutsideRobots(limiter, shared.robots), shared.roots)
    if crawl and signed:
        with shared_transaction() as connection:
            site.credentials.load(access.read(connection, [(crawl, domain, True)])[0])
    return site
