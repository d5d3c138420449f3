"""Gets each origin's robots.txt once, for all of a turn's threads."""

import threading
from collections.abc import Callable

from models.reasons import Reason
from models.records import RobotsFile
from models.settings import get_settings
from tasks.fetch.exchange import Exchange, prepare, redirect_target
from tasks.policy.robots import MAX_ROBOTS_BYTES, MAX_ROBOTS_HOPS, Rules, parse_rules, robots_text
from tasks.policy.urls import Url
from tasks.politeness.limiter import Limiter
from tasks.system import clock

_KEEP_SECONDS = 3600.0

Send = Callable[..., Exchange]  # `Site.send`


class RobotsCache:
    _keep_failure_seconds = 0.9  # just under the shortest back-off, so that a retry asks again

    def __init__(self, limiter: Limiter, stored: list[RobotsFile]) -> None:
        self._limiter = limiter
        self._lock = threading.Lock()
        self._known: dict[str, tuple[Rules | Exchange, float]] = {}
        self._unsaved: list[RobotsFile] = []
        if limiter.options.ignore_robots:
            limiter.host.crawl_delay = 0.0
        for file in stored:
            self._remember(file)

    def rules_for(self, url: Url, send: Send) -> Rules | Exchange:
        """The rules, or the failed exchange that stands in their way."""
        origin = url.origin
        with self._lock:
            if origin not in self._known or self._known[origin][1] < clock.now():
                outcome = self._download(url, send)
                if isinstance(outcome, RobotsFile):
                    self._remember(outcome)
                    self._unsaved.append(outcome)
                else:
                    self._known[origin] = (outcome._replace(response=None), clock.now() + self._keep_failure_seconds)
            return self._known[origin][0]

    def take_unsaved(self) -> list[RobotsFile]:
        """It takes no lock, so that the writer does not wait for a download."""
        return [self._unsaved.pop(0) for _ in range(len(self._unsaved))]

    def _remember(self, file: RobotsFile) -> None:
        own = parse_rules(file.content, self._limiter.options.robots_agent)
        self._known[file.origin] = (own, clock.now() + _KEEP_SECONDS)
        # An origin that asks for more than the most is not crawled at all.
        asked = (rules.crawl_delay for rules, _ in self._known.values() if isinstance(rules, Rules))
        longest = max((delay for delay in asked if delay <= get_settings().max_crawl_delay), default=0.0)
        if not self._limiter.options.ignore_robots:
            with self._limiter.changed:
                self._limiter.host.crawl_delay = longest

    def _download(self, page: Url, send: Send) -> RobotsFile | Exchange:
        url = Url(page.origin + "/robots.txt", page.scheme, page.host, page.port, "/robots.txt")
        for hops in range(MAX_ROBOTS_HOPS + 1):
            # A later turn would start the chain again, so on a slow domain it would never end.
            request = prepare(url.href, self._limiter.options)
            exchange = send(request, truncate_at=MAX_ROBOTS_BYTES, patient=hops > 0, for_robots=True)
            response = exchange.response
            if exchange.is_local:
                return exchange
            if response is None:
                is_about_the_host = hops == 0 and exchange.reason is not Reason.BAD_RESPONSE
                reason = exchange.reason if is_about_the_host else Reason.ROBOTS_UNREACHABLE
                detail = exchange.detail if reason is Reason.ADDRESS_REFUSED else f"robots.txt: {exchange.detail}"
                return exchange._replace(reason=reason, detail=detail)
            if response.status_code == 429 or response.status_code >= 500:
                reason = Reason.BLOCKED if exchange.reason is Reason.BLOCKED else Reason.ROBOTS_UNREACHABLE
                return exchange._replace(reason=reason, detail=f"robots.txt: {exchange.detail or response.status_code}")
            target = redirect_target(url, response)
            if target is None:
                break
            url = target
        assert response is not None
        return RobotsFile(
            page.origin, response.status_code, robots_text(response.content) if response.status_code < 300 else ""
        )
