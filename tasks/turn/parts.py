"""Makes a rendered page's sub-requests, each under its own domain's robots.txt and limits, and past the guard."""

import dataclasses
import math
import re
import threading
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from requests import Response

from models.database import DATABASE_ERRORS
from models.reasons import Reason
from models.records import Lease
from tasks.fetch.memory import Hold
from tasks.policy.domains import is_same_site
from tasks.policy.requests import complaint, crawl_headers
from tasks.policy.retries import is_retryable
from tasks.policy.urls import Resolver, Url
from tasks.render.cache import ResponseCache, is_cacheable
from tasks.render.interface import Answer, SubRequest
from tasks.turn import redirects
from tasks.turn.client import Exchange, prepare
from tasks.turn.gate import TurnOver
from tasks.turn.guest import Paused, Site, visit_as_guest

_MOST_HOPS, _MOST_PATHS, _MOST_NAMED = 10, 1000, 3
_LONG_POLL_SECONDS, _LONG_POLLS_AWAITED = 3.0, 2
_BRINGS_CONTENT = frozenset({"script", "xhr", "fetch", "other"})
_PASSING = (Reason.ROBOTS_UNREACHABLE, Reason.TIMEOUT, Reason.CONNECTION_ERROR, Reason.BAD_RESPONSE, Reason.PROXY_ERROR)
_OURS_TO_SET = ("user-agent", "accept-encoding", "accept-language")
# The body is decoded, and the others would have the browser fetch, save or move on by itself.
_NOT_PASSED_ON = ("content-encoding", "content-length", "transfer-encoding", "content-disposition", "link", "location")
_ALLOW_ORIGIN = "access-control-allow-origin"
_RELATIVE_IMPORT = re.compile(rb"""(\b(?:from|import\s*\(?)\s*["'])(\.{0,2}/[^"'\s]+)""")
_cache = ResponseCache(24 * 10**6)


@dataclass
class Home:
    """What the pages of one turn or one scrape have in common."""

    site: Site
    cache_key: Hashable | None
    session_headers: Callable[[Url], dict[str, str]] | None = None
    # For each path: None if it has ever worked, or else why it still failed on a page's last attempt.
    paths: dict[str, str | None] = field(default_factory=dict)


class _Missing(Exception):
    def __init__(self, cause: str, *, may_pass: bool = False) -> None:
        super().__init__(cause)
        self.may_pass, self.is_script = may_pass, False


def _path(url: Url) -> str:
    return url.origin + url.path


def _with_absolute_imports(module: bytes, source: Url) -> bytes:
    """The browser would resolve them against the URL that it asked for, and not the one that the redirect led to."""
    resolver = Resolver(source)

    def absolute(found: re.Match[bytes]) -> bytes:
        target = resolver.resolve(found[2].decode(errors="replace"))
        return found[1] + target.href.encode() if target else found[0]

    return _RELATIVE_IMPORT.sub(absolute, module)


class SubRequests:
    """For one page. Close it when the page is done."""

    def __init__(self, home: Home, page: Url, *, has_steps: bool) -> None:
        self._home, self._page, self._has_steps = home, page, has_steps
        self._options = home.site.gate.terms.options
        self._guests: dict[str, Site] = {}
        self._lock = threading.Lock()
        self._is_closed = False
        self._missing: dict[Url, _Missing] = {}
        self._slow_answers: Counter[str] = Counter()

    def is_worth_waiting_for(self, part: SubRequest) -> bool:
        path = _path(part.url)
        is_long_poll = self._slow_answers[path] >= _LONG_POLLS_AWAITED or self._home.paths.get(path) == Reason.TIMEOUT
        return self._has_steps or not is_long_poll

    def note_missing(self, part: SubRequest, cause: str) -> None:
        self._note(part, _Missing(cause))

    def load(self, part: SubRequest, hold: Hold, is_wanted: Callable[[], bool]) -> Answer | None:
        is_shared = self._home.cache_key is not None and is_cacheable(part)
        key = (self._home.cache_key, part.url.href, part.headers.get("origin"), self._is_own(part.url))
        try:
            if not (is_shared and (answer := _cache.get(key))):
                answer = self._follow(part, hold, is_wanted)
                if is_shared:
                    _cache.put(key, answer)
        except _Missing as missing:
            self._note(part, missing)
        except Paused:
            self._note(part, _Missing("its domain is paused"))
        except (TurnOver, *DATABASE_ERRORS):
            if is_wanted():
                self._note(part, _Missing("its domain had no time for it", may_pass=True))
        else:
            if answer.status >= 400:
                self._note(part, _Missing(f"HTTP {answer.status}", may_pass=is_retryable(answer.status)))
            elif part.kind in _BRINGS_CONTENT:
                self._missing.pop(part.url, None)  # the page may have asked again by itself
                self._remember(part.url, None)
            return answer
        return None

    def _remember(self, url: Url, fault: str | None) -> None:
        paths = self._home.paths
        if _path(url) in paths or len(paths) < _MOST_PATHS:
            paths[_path(url)] = paths.get(_path(url), fault) and fault

    def _note(self, part: SubRequest, missing: _Missing) -> None:
        if part.kind in _BRINGS_CONTENT:
            missing.is_script = part.kind == "script"
            self._missing[part.url] = missing

    def _is_own(self, url: Url) -> bool:
        return is_same_site(url.domain, self._page.domain)

    def _follow(self, part: SubRequest, hold: Hold, is_wanted: Callable[[], bool]) -> Answer:
        """Redirects are followed here, because Playwright would let the browser follow them unseen."""
        given = {name: value for name, value in part.headers.items() if not complaint("GET", {name: value})}
        if complaint(part.method, None):
            raise _Missing(Reason.INVALID_REQUEST)
        headers = {name: value for name, value in given.items() if name not in _OURS_TO_SET}
        url, request = part.url, Lease("", part.url.href, part.method, headers, part.body)
        for _ in range(_MOST_HOPS):
            exchange = self._send(url, request, part.kind, hold, is_wanted)
            self._slow_answers[_path(part.url)] += exchange.seconds > _LONG_POLL_SECONDS
            if exchange.response is None:
                raise _Missing(str(exchange.reason), may_pass=exchange.reason in _PASSING)
            if (target := redirects.redirect_target(url, exchange.response)) is None:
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
        is_hurried = kind in ("xhr", "fetch") and not self._has_steps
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

    def _answer(self, part: SubRequest, source: Url, response: Response) -> Answer:
        headers = {name: value for name, value in response.headers.lower_items() if name not in _NOT_PASSED_ON}
        if source.origin != part.url.origin:
            # The browser takes the answer to be from where it asked, so it cannot apply the same-origin policy itself.
            headers.pop("set-cookie", None)
            is_readable = source.origin == self._page.origin or headers.get(_ALLOW_ORIGIN) in ("*", self._page.origin)
            if part.kind in ("xhr", "fetch", "document") and not is_readable:
                raise _Missing("it redirects to an origin that the page may not read")
        headers.setdefault(_ALLOW_ORIGIN, "none")  # Playwright would otherwise allow every origin
        is_moved_module = source != part.url and part.kind == "script" and "origin" in part.headers
        return Answer(
            response.status_code,
            headers,
            _with_absolute_imports(response.content, source) if is_moved_module else response.content,
        )

    def calls_for_retry(self, attempts_made: int, retries: int) -> bool:
        """Whether a script or a request for data failed in a way that may pass. Another site's gets one more try."""
        passing = {url: missing for url, missing in self._missing.copy().items() if missing.may_pass}
        hopeful = [url for url in passing if not self._home.paths.get(_path(url))]
        if any(attempts_made < (retries if self._is_own(url) else min(retries, 1)) for url in hopeful):
            return True
        for url in hopeful:
            self._remember(url, str(passing[url]))
        return False

    @property
    def may_differ_next_time(self) -> bool:
        """Whether a script, or the site's own data, was lost to a fault that may pass."""
        return any(one.may_pass and (one.is_script or self._is_own(url)) for url, one in self._missing.copy().items())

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
