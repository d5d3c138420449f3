"""Makes a rendered page's sub-requests, each under its own domain's robots.txt and limits, and past the guard."""

import dataclasses
import math
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from requests import Response

from models.database import DATABASE_ERRORS
from models.reasons import Reason
from models.records import Lease
from tasks.fetch.memory import Hold
from tasks.policy.domains import is_same_site
from tasks.policy.requests import complaint, crawl_headers
from tasks.policy.urls import Url
from tasks.render.cache import PartCache, is_cacheable
from tasks.render.job import Answer, Part
from tasks.turn import redirects
from tasks.turn.client import Exchange, prepare
from tasks.turn.gate import TurnOver
from tasks.turn.guest import Paused, Site, visit_as_guest

_MOST_HOPS, _MOST_HOPELESS, _MOST_NAMED = 10, 1000, 3
_BRINGS_CONTENT = frozenset({"script", "xhr", "fetch"})
_PASSING = (Reason.HTTP_ERROR, Reason.TIMEOUT, Reason.CONNECTION_ERROR, Reason.BAD_RESPONSE, Reason.PROXY_ERROR)
_OURS_TO_SET = ("user-agent", "accept-encoding", "accept-language")
# The body is decoded, and the others would have the browser fetch, save or move on by itself.
_NOT_PASSED_ON = ("content-encoding", "content-length", "transfer-encoding", "content-disposition", "link", "location")
_ALLOW_ORIGIN = "access-control-allow-origin"
_cache = PartCache(24 * 10**6)


@dataclass
class Home:
    """What the pages of one turn or one scrape have in common."""

    site: Site
    cache_key: Hashable | None
    session_headers: Callable[[Url], dict[str, str]] | None = None
    hopeless: set[str] = field(default_factory=set)  # paths that still failed on a page's last attempt


class _Missing(Exception):
    def __init__(self, cause: str, *, may_pass: bool = False) -> None:
        super().__init__(cause)
        self.may_pass = may_pass


def _path(url: Url) -> str:
    return url.origin + url.path


class Parts:
    """For one page. Close it when the page is done."""

    def __init__(self, home: Home, page: Url, *, is_awaiting_element: bool) -> None:
        self._home, self._page, self._is_awaiting_element = home, page, is_awaiting_element
        self._options = home.site.gate.terms.options
        self._guests: dict[str, Site] = {}
        self._lock = threading.Lock()
        self._is_closed = False
        self._missing: dict[Url, _Missing] = {}

    def is_worth_waiting_for(self, part: Part) -> bool:
        return _path(part.url) not in self._home.hopeless

    def load(self, part: Part, hold: Hold, is_wanted: Callable[[], bool]) -> Answer | None:
        is_shared = self._home.cache_key is not None and is_cacheable(part)
        key = (self._home.cache_key, part.url.href, part.headers.get("origin"), self._is_own(part.url))
        if is_shared and (known := _cache.get(key)):
            return known
        try:
            answer = self._follow(part, hold, is_wanted)
        except _Missing as missing:
            self._note(part, missing)
        except Paused:
            self._note(part, _Missing("its domain is paused"))
        except (TurnOver, *DATABASE_ERRORS):
            if is_wanted():
                self._note(part, _Missing("its domain had no time for it", may_pass=True))
        else:
            if is_shared:
                _cache.put(key, answer)
            return answer
        return None

    def _note(self, part: Part, missing: _Missing) -> None:
        if part.kind in _BRINGS_CONTENT:
            self._missing[part.url] = missing

    def _is_own(self, url: Url) -> bool:
        return is_same_site(url.domain, self._page.domain)

    def _follow(self, part: Part, hold: Hold, is_wanted: Callable[[], bool]) -> Answer:
        """Redirects are followed here, because Playwright would let the browser follow them unseen."""
        given = {name: value for name, value in part.headers.items() if not complaint("GET", {name: value})}
        if complaint(part.method, None):
            raise _Missing(Reason.INVALID_REQUEST)
        headers = {name: value for name, value in given.items() if name not in _OURS_TO_SET}
        url, request = part.url, Lease("", part.url.href, part.method, headers, part.body)
        for _ in range(_MOST_HOPS):
            exchange = self._send(url, request, part.kind, hold, is_wanted)
            if exchange.reason:
                cause = exchange.detail if exchange.reason is Reason.HTTP_ERROR else exchange.reason
                missing = _Missing(str(cause), may_pass=exchange.reason in _PASSING)
                if exchange.response is None:
                    raise missing
                self._note(part, missing)
            assert exchange.response is not None
            if (target := redirects.redirect_target(url, exchange.response)) is None:
                if not exchange.reason:
                    self._missing.pop(part.url, None)  # the page has asked again by itself
                return self._answer(part, url, exchange.response)
            url, request = target, redirects.next_hop(request, url, exchange.response.status_code, target)
        raise _Missing(Reason.TOO_MANY_REDIRECTS)

    def _send(self, url: Url, request: Lease, kind: str, hold: Hold, is_wanted: Callable[[], bool]) -> Exchange:
        site, options = self._site_of(url), self._options
        rules = None if options.ignore_robots else site.robots.rules_for(url)
        if isinstance(rules, Exchange):
            return rules._replace(response=None)
        if rules and not rules.allows(url):
            raise _Missing(Reason.ROBOTS_DISALLOWED)
        headers = (self._home.session_headers(url) if self._home.session_headers else {}) | (request.headers or {})
        # A long poll would hold one of the domain's few requests for the whole timeout.
        is_hurried = kind in ("xhr", "fetch") and not self._is_awaiting_element
        longest_wait = options.timeout + (site.gate.gap if site is self._home.site else 0)
        return site.client.send_part(
            prepare(url.href, options, request.method, headers, request.body),
            lambda wait: wait <= longest_wait and is_wanted(),
            hold=hold,
            timeout=min(options.timeout, max(10, options.timeout / 3)) if is_hurried else options.timeout,
        )

    def _site_of(self, url: Url) -> Site:
        gate, options = self._home.site.gate, self._options
        if url.domain == gate.domain:
            return self._home.site
        with self._lock:
            if self._is_closed:
                raise TurnOver
            if url.domain not in self._guests:
                # A page must not be able to act with the crawl's credentials on another site.
                if not (is_own := self._is_own(url)):
                    public = crawl_headers(options.headers).public
                    options = dataclasses.replace(options, headers=tuple(map(": ".join, public.items())))
                patience = gate.valid_until if gate.is_guest else math.inf
                self._guests[url.domain] = visit_as_guest(
                    url.domain, options, patience, gate.terms.crawl or None, signed=is_own
                )
            return self._guests[url.domain]

    def _answer(self, part: Part, source: Url, response: Response) -> Answer:
        headers = {name: value for name, value in response.headers.lower_items() if name not in _NOT_PASSED_ON}
        if source.origin != part.url.origin:
            # The browser takes the answer to be from where it asked, so it cannot apply the same-origin policy itself.
            headers.pop("set-cookie", None)
            is_readable = source.origin == self._page.origin or headers.get(_ALLOW_ORIGIN) in ("*", self._page.origin)
            if part.kind in ("xhr", "fetch", "document") and not is_readable:
                raise _Missing("it redirects to an origin that the page may not read")
        headers.setdefault(_ALLOW_ORIGIN, "none")  # Playwright would otherwise allow every origin
        return Answer(response.status_code, headers, response.content)

    def calls_for_retry(self, attempts_made: int, retries: int) -> bool:
        """Whether a script or a request for data failed in a way that may pass. Another site's gets one more try."""
        passing = [url for url, missing in self._missing.copy().items() if missing.may_pass]
        hopeful = [url for url in passing if _path(url) not in self._home.hopeless]
        if any(attempts_made < (retries if self._is_own(url) else min(retries, 1)) for url in hopeful):
            return True
        if len(self._home.hopeless) < _MOST_HOPELESS:
            self._home.hopeless.update(map(_path, hopeful))
        return False

    @property
    def has_lost_own_part(self) -> bool:
        """To a fault that may pass."""
        return any(missing.may_pass and self._is_own(url) for url, missing in self._missing.copy().items())

    @property
    def shortfall(self) -> str | None:
        """Without queries, which may hold a secret."""
        missing = sorted(self._missing.copy().items(), key=lambda pair: (not pair[1].may_pass, pair[0]))
        named = ", ".join(f"{_path(url)[:150]} ({cause})" for url, cause in missing[:_MOST_NAMED])
        more = f" and {len(missing) - _MOST_NAMED} more" if len(missing) > _MOST_NAMED else ""
        return f"rendered without {named}{more}" if missing else None

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for guest in self._guests.values():
            guest.close()
