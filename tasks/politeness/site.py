"""The one way to a domain, for crawls, scrapes, logins and sub-requests: robots.txt, the limiter, and the transport.

Each answer tells pacing and the breaker how the host is doing.
"""

import threading
from datetime import UTC, datetime
from typing import Any

from requests import PreparedRequest, RequestException, Response

from models.options import CrawlOptions
from models.reasons import Reason
from models.records import Root
from models.settings import get_settings
from tasks.extract.walls import wall_name
from tasks.fetch.adapter import CrawlAdapter
from tasks.fetch.credentials import Credentials
from tasks.fetch.exchange import Exchange, HttpRequest, prepare
from tasks.fetch.failures import Dropped, NameNotResolved, ProxyFailed, reason_for
from tasks.fetch.guard import Guard
from tasks.fetch.network import local_fault
from tasks.fetch.resolver import resolve
from tasks.policy import retries, urls
from tasks.politeness import breaker, pacing
from tasks.politeness.limiter import Limiter, TurnOver, Wanted
from tasks.politeness.robots_cache import RobotsCache
from tasks.system import clock

_HOST_FAILURES = (Reason.DNS_ERROR, Reason.CONNECTION_ERROR, Reason.TIMEOUT)
_NOT_THE_HOST = (Reason.PROXY_ERROR, Reason.ADDRESS_REFUSED)


class HostDown(Exception):
    """The host's breaker has been open for longer than PGCRAWL_OUTAGE_SECONDS."""

    def __init__(self, reason: Reason) -> None:
        self.reason = reason


class Site:
    def __init__(self, limiter: Limiter, robots: RobotsCache, roots: list[Root]) -> None:
        self.limiter, self.robots, self.credentials = limiter, robots, Credentials()
        self._seed_domains: set[str] = set()
        self._adapter = CrawlAdapter(Guard(), 0)
        self._probing = threading.Lock()
        self._given_up: Reason | None = None
        self._aborted = False
        # A literal address has the limits of its domain, and requests from outside the turn have only those.
        self._seeks_address = not (limiter.is_outside or limiter.is_extra or urls.literal_address(limiter.domain))
        self.configure(limiter.options)
        for root in roots:
            self.add_root(root)
        breaker.forget_old_outage(limiter.host, clock.now(), get_settings().outage_seconds)

    def configure(self, options: CrawlOptions) -> None:
        self._adapter.guard = Guard(options.allow_networks, self._seed_domains)
        self._adapter.max_bytes, self._adapter.proxies = options.max_bytes, options.proxies

    def add_root(self, root: Root) -> None:
        if root.trusted:
            self.credentials.trust(root.origin)
            if root.domain not in self._seed_domains:
                self._seed_domains = self._seed_domains | {root.domain}
                self.configure(self.limiter.options)

    def fetch(self, request: HttpRequest, *, wanted: Wanted | None = None, **how: Any) -> Exchange:
        """`check_robots`, and then `send`. A page's sub-request passes `wanted`."""
        if refusal := self.check_robots(request.url):
            return refusal
        prepared = prepare(request.url.href, self.limiter.options, request.method, request.headers, request.body)
        if not wanted:
            return self.send(prepared, **how)
        try:
            return self._send_sub_request(prepared, wanted, how)
        except Dropped:
            return self._send_sub_request(prepared, wanted, how | {"fresh": True})

    def check_robots(self, url: urls.Url) -> Exchange | None:
        """The refusal, if robots.txt forbids the URL or cannot be had."""
        if self.limiter.options.ignore_robots:
            return None
        rules = self.robots.rules_for(url, self.send)
        if isinstance(rules, Exchange):
            return rules
        if not rules.allows(url):
            return Exchange(reason=Reason.ROBOTS_DISALLOWED)
        if rules.crawl_delay > get_settings().max_crawl_delay:
            return Exchange(reason=Reason.CRAWL_DELAY_TOO_LONG, detail=f"Crawl-delay: {rules.crawl_delay:g}")
        return None

    def send(
        self, request: PreparedRequest, *, patient: bool = False, for_robots: bool = False, **limits: Any
    ) -> Exchange:
        """A `patient` request keeps its turn however long it has to wait.

        `limits` go to the adapter, except that `uses_cookies=False` keeps the crawl's cookies out of it, and
        `anonymous` all its credentials.
        """
        try:
            return self._send_when_allowed(request, patient, for_robots, limits)
        except Dropped:  # the server may have counted it, so the second try waits for the limiter too
            return self._send_when_allowed(request, True, for_robots, limits | {"fresh": True})

    def _send_when_allowed(
        self, request: PreparedRequest, patient: bool, for_robots: bool, limits: dict[str, Any]
    ) -> Exchange:
        if self._seeks_address:
            limits = limits | self._find_address(has_proxy=bool(limits.get("proxy") or self.limiter.options.proxies))
        while not self.limiter.acquire(patient=patient):
            with self._probing:
                if exchange := self._probe(request, for_robots, limits):
                    return exchange
        return self._send(request, for_robots, limits)

    def _find_address(self, *, has_proxy: bool) -> dict[str, Any]:
        """Of several, every turn picks the same one. Returns what the request has to know of the lookup."""
        began, options = clock.now(), self.limiter.options
        try:
            # A proxy may know names that we do not, and its own name needs time too.
            seconds = options.timeout / 2 if has_proxy else options.timeout
            found = resolve(self.limiter.domain, 0, seconds, judge=not has_proxy)
        except NameNotResolved as error:
            if not has_proxy:
                return {"unresolved": error}  # if a second lookup worked, it would escape the address's limits
            found = []
        if allowed := [address.ip for address in found if self._adapter.guard.allows(address.ip)]:
            self.limiter.use_address(min(allowed, key=lambda ip: (":" in ip, ip)))
        self._seeks_address = False
        return {"lookup_spent": clock.now() - began}

    def _send_sub_request(self, request: PreparedRequest, wanted: Wanted, limits: dict[str, Any]) -> Exchange:
        """One that always fails must not slow the crawl or open the breaker."""
        self.limiter.acquire(patient=True, probe=True, wanted=wanted)
        try:
            exchange = self._exchange(request, _url_of(request), limits)
            if exchange.response is not None and exchange.response.status_code in (429, 503):
                with self.limiter.changed:
                    self._pace(exchange)
            return exchange
        finally:
            self.limiter.release()

    def _probe(self, request: PreparedRequest, for_robots: bool, limits: dict[str, Any]) -> Exchange | None:
        """Returns the exchange if the request itself served as the probe."""
        limiter, patience = self.limiter, get_settings().outage_seconds
        if self._given_up:
            raise HostDown(self._given_up)
        if not breaker.is_open(limiter.host):
            return None
        limiter.acquire(probe=True)
        known = breaker.known_probe(limiter.host, _url_of(request).origin)
        # A page that works says nothing of robots.txt, and a host is given up only after a real request.
        is_overdue = breaker.is_given_up(limiter.host, clock.now(), patience)
        if known and not (for_robots or is_overdue or "unresolved" in limits):
            if (probe := self._send(prepare(known, limiter.options, "HEAD"), False, {"fresh": True})).is_local:
                return probe
            if not breaker.is_open(limiter.host):
                pacing.forget_guessed_strain(limiter.host)
            return None
        exchange = self._send(request, for_robots, limits)
        if exchange.during_outage and breaker.is_given_up(limiter.host, clock.now(), patience):
            is_robots_alone = for_robots and exchange.response is not None
            self._given_up = Reason.ROBOTS_UNREACHABLE if is_robots_alone else Reason.HOST_DOWN
            raise HostDown(self._given_up)
        return exchange

    def _send(self, request: PreparedRequest, for_robots: bool, limits: dict[str, Any]) -> Exchange:
        """The caller has acquired the limiter, and this releases it."""
        limiter, url = self.limiter, _url_of(request)
        try:
            exchange = self._exchange(request, url, limits)
            if exchange.is_local:
                return exchange
            with limiter.changed:
                # robots.txt is a small file, and beside it every page of a slow site would look like strain.
                if exchange.reason or not _is_for_robots(url, for_robots):
                    self._pace(exchange)
                return self._tell_breaker(request, url, exchange, for_robots)
        finally:
            limiter.release()

    def _exchange(self, request: PreparedRequest, url: urls.Url, limits: dict[str, Any]) -> Exchange:
        started, options, settings = clock.now(), self.limiter.options, get_settings()
        limits = {"timeout": options.timeout, **limits}
        is_anonymous = limits.pop("anonymous", False)
        uses_cookies = limits.pop("uses_cookies", True) and not is_anonymous
        try:
            if "unresolved" in limits:
                raise limits["unresolved"]
            if not is_anonymous:
                self.credentials.sign(request, url, options.headers, uses_cookies=uses_cookies)
            verify = str(settings.ca_bundle) if settings.ca_bundle else True
            response = self._adapter.send(request, verify=verify, unverified_hosts=settings.unverified_hosts, **limits)
        except RequestException as error:
            if self._aborted:
                raise TurnOver from None
            if isinstance(error, Dropped) and not limits.get("fresh"):
                raise
            if "proxy" in limits and isinstance(error, ProxyFailed):  # one request's own, so no outage of ours
                return Exchange(started, clock.now() - started, None, Reason.PROXY_ERROR, str(error)[:500])
            fault = local_fault(error, started)
            detail = (fault or str(error))[:500]
            return Exchange(started, clock.now() - started, None, reason_for(error), detail, is_local=bool(fault))
        if uses_cookies and (cookies := response.headers.get("set-cookie")):
            self.credentials.jar.receive(url, cookies)
        return Exchange(started, clock.now() - started, response, *_fault_in(response))

    def _pace(self, exchange: Exchange) -> None:
        host, response = self.limiter.host, exchange.response
        status = response.status_code if response is not None else 0
        is_second_error = exchange.reason is Reason.HTTP_ERROR and host.failures > 0
        if status in (429, 503) or exchange.reason is Reason.TIMEOUT or is_second_error:
            pacing.note_strain(host, max(self.limiter.settings.interval, host.crawl_delay), told=status == 429)
        if response is None:
            return
        if status in (429, 503):
            headers = response.headers
            if asked := retries.retry_after(headers.get("retry-after"), headers.get("date"), datetime.now(UTC)):
                pacing.block(host, clock.now() + min(asked, get_settings().max_retry_after))
        if exchange.reason is None:
            pacing.note_answer(host, response.elapsed.total_seconds())

    def _tell_breaker(self, request: PreparedRequest, url: urls.Url, exchange: Exchange, for_robots: bool) -> Exchange:
        """An error status for robots.txt keeps every URL back, so it is an outage at once."""
        host, response = self.limiter.host, exchange.response
        is_error = exchange.reason is Reason.HTTP_ERROR and response is not None
        if is_error and for_robots and self.limiter.options.retries > 0:
            breaker.note_failure(host, clock.now(), at_once=True)
            return exchange._replace(during_outage=True)
        if exchange.reason in _HOST_FAILURES or (is_error and response is not None and response.status_code >= 500):
            was_open, has_answered = breaker.is_open(host), breaker.has_answered(host, url.origin)
            if not (has_answered or is_error):
                return exchange
            breaker.note_failed_page(host, clock.now(), patience := get_settings().outage_seconds)
            if not (has_answered or breaker.is_given_up(host, clock.now(), patience)):
                return exchange
            breaker.note_failure(host, clock.now())
            return exchange._replace(during_outage=was_open)
        if exchange.reason not in _NOT_THE_HOST:
            worked = url.href if exchange.reason is None and request.method == "GET" else None
            is_page = not _is_for_robots(url, for_robots)
            # Only a page can show that other pages work, so robots.txt does not take its place as the probe.
            is_probe = is_page or not breaker.has_answered(host, url.origin)
            breaker.note_success(host, worked if is_probe else None, is_page=is_page)
        return exchange

    def close(self) -> None:
        """Breaks off the requests in flight, which then raise TurnOver."""
        self._aborted = True
        self.limiter.close(at_once=True)
        self._adapter.close()


def _url_of(request: PreparedRequest) -> urls.Url:
    url = urls.split(request.url or "")
    assert url is not None
    return url


def _is_for_robots(url: urls.Url, is_download: bool) -> bool:
    """The breaker may also use robots.txt as its probe."""
    return is_download or url.target == "/robots.txt"


def _fault_in(response: Response) -> tuple[Reason | None, str | None]:
    status = response.status_code
    if wall := wall_name(status, response.headers, response.content):
        return Reason.BLOCKED, f"{wall}, HTTP {status}"
    return (Reason.HTTP_ERROR, f"HTTP {status}") if retries.is_retryable(status) else (None, None)
