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
from models.options import CrawlOptions
from models.reasons import Reason
from tasks.fetch.allowance import Hold
from tasks.fetch.exchange import Exchange, HttpRequest, redirect_target
from tasks.policy.actions import Step, without_texts
from tasks.policy.domains import is_same_site
from tasks.policy.requests import complaint, crawl_headers
from tasks.policy.retries import is_retryable
from tasks.policy.urls import Resolver, Url
from tasks.politeness.limiter import TurnOver
from tasks.politeness.outside import Paused, open_site
from tasks.politeness.site import Site
from tasks.render.cache import ResponseCache, is_cacheable
from tasks.render.interface import Answer, Arrival, SubRequest, Unreachable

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
    why_unsafe: Callable[[Url, CrawlOptions], str | None] | None = None
    # For each path: None if it has ever worked, or else why it still failed on a page's last attempt.
    paths: dict[str, str | None] = field(default_factory=dict)


class _Missing(Exception):
    def __init__(self, cause: str, *, may_pass: bool = False, local_fault: str | None = None) -> None:
        super().__init__(cause)
        self.may_pass, self.local_fault, self.is_script = may_pass, local_fault, False


def _path(url: Url) -> str:
    return url.origin + url.path


def _http_request(request: SubRequest) -> HttpRequest:
    given = {name: value for name, value in request.headers.items() if not complaint("GET", {name: value})}
    if complaint(request.method, None):
        raise _Missing(Reason.INVALID_REQUEST)
    headers = {name: value for name, value in given.items() if name not in _OURS_TO_SET}
    return HttpRequest(request.url, request.method, headers, request.body)


def _response_of(exchange: Exchange) -> Response:
    if exchange.response is None:
        fault = exchange.detail if exchange.is_local else None
        raise _Missing(str(exchange.reason), may_pass=exchange.reason in _PASSING, local_fault=fault)
    return exchange.response


def _with_absolute_imports(module: bytes, source: Url) -> bytes:
    """The browser would resolve them against the URL that it asked for, and not the one that the redirect led to."""
    resolver = Resolver(source)

    def absolute(found: re.Match[bytes]) -> bytes:
        target = resolver.resolve(found[2].decode(errors="replace"))
        return found[1] + target.href.encode() if target else found[0]

    return _RELATIVE_IMPORT.sub(absolute, module)


class SubRequests:
    """For one page. Close it when the page is done."""

    def __init__(self, home: Home, page: Url, steps: tuple[Step, ...]) -> None:
        self._home, self._page, self._steps = home, page, steps
        self._options = home.site.limiter.options
        self._other_sites: dict[str, Site] = {}
        self._lock = threading.Lock()
        self._is_closed = False
        self._missing: dict[Url, _Missing] = {}
        self._slow_answers: Counter[str] = Counter()

    def is_worth_waiting_for(self, request: SubRequest) -> bool:
        path = _path(request.url)
        is_long_poll = self._slow_answers[path] >= _LONG_POLLS_AWAITED or self._home.paths.get(path) == Reason.TIMEOUT
        return bool(self._steps) or not is_long_poll

    def note_missing(self, request: SubRequest, cause: str) -> None:
        self._note(request, _Missing(cause))

    def load(self, request: SubRequest, hold: Hold, is_wanted: Callable[[], bool]) -> Answer | None:
        is_shared = self._home.cache_key is not None and is_cacheable(request)
        key = (self._home.cache_key, request.url.href, request.headers.get("origin"), self._is_own(request.url))
        try:
            if not (is_shared and (answer := _cache.get(key))):
                answer = self._follow(request, hold, is_wanted)
                if is_shared:
                    _cache.put(key, answer)
        except _Missing as missing:
            self._note(request, missing)
        except Paused:
            self._note(request, _Missing("its domain is paused"))
        except (TurnOver, *DATABASE_ERRORS):
            if is_wanted():
                self._note(request, _Missing("its domain had no time for it", may_pass=True))
        else:
            if answer.status >= 400:
                self._note(request, _Missing(f"HTTP {answer.status}", may_pass=is_retryable(answer.status)))
            elif request.kind in _BRINGS_CONTENT:
                self._missing.pop(request.url, None)  # the page may have asked again by itself
                self._remember(request.url, None)
            return answer
        return None

    def navigate(self, request: SubRequest, hold: Hold, is_wanted: Callable[[], bool]) -> Arrival:
        try:
            exchange = self._fetch(hop := _http_request(request), request.kind, hold, is_wanted)
            response = _response_of(exchange)
        except _Missing as missing:
            if missing.local_fault:
                self._missing[request.url] = missing
            raise Unreachable(request.url, str(missing), may_pass=missing.may_pass) from None
        except Paused:
            raise Unreachable(request.url, "its domain is paused") from None
        except (TurnOver, *DATABASE_ERRORS):
            raise Unreachable(request.url, "its domain had no time for it", may_pass=True) from None
        if exchange.reason:
            may_pass = exchange.reason is Reason.HTTP_ERROR
            cause = f"HTTP {response.status_code}" if may_pass else exchange.reason
            raise Unreachable(request.url, cause, may_pass=may_pass)
        answer = Answer(response.status_code, dict(response.headers.lower_items()), response.content)
        if (target := redirect_target(hop.url, response, routes=True)) is None:
            return Arrival(answer, None)
        url, method, headers, body = hop.redirected(response.status_code, target)
        return Arrival(answer, request._replace(url=url, method=method, headers=headers or {}, body=body))

    def _remember(self, url: Url, fault: str | None) -> None:
        paths = self._home.paths
        if _path(url) in paths or len(paths) < _MOST_PATHS:
            paths[_path(url)] = paths.get(_path(url), fault) and fault

    def _note(self, request: SubRequest, missing: _Missing) -> None:
        if request.kind in _BRINGS_CONTENT:
            missing.is_script = request.kind == "script"
            self._missing[request.url] = missing

    def _is_own(self, url: Url) -> bool:
        return is_same_site(url.domain, self._page.domain)

    def _follow(self, request: SubRequest, hold: Hold, is_wanted: Callable[[], bool]) -> Answer:
        """Redirects are followed here, because Playwright would let the browser follow them unseen."""
        hop = _http_request(request)
        for _ in range(_MOST_HOPS):
            if self._is_own(hop.url) and not self._is_own(request.page):
                raise _Missing("a page of another site asked for it, and must not use the crawl's credentials")
            # What a user's own actions set off is meant to happen. --scroll and --wait-for are steps without a number.
            has_actions = any(step.number for step in self._steps)
            if self._home.why_unsafe and not has_actions and self._home.why_unsafe(hop.url, self._options):
                raise _Missing(Reason.UNSAFE)
            exchange = self._fetch(hop, request.kind, hold, is_wanted)
            self._slow_answers[_path(request.url)] += exchange.seconds > _LONG_POLL_SECONDS
            if (target := redirect_target(hop.url, response := _response_of(exchange))) is None:
                return self._answer(request, hop.url, response)
            hop = hop.redirected(response.status_code, target)
        raise _Missing(Reason.TOO_MANY_REDIRECTS)

    def _fetch(self, request: HttpRequest, kind: str, hold: Hold, is_wanted: Callable[[], bool]) -> Exchange:
        url, site, options = request.url, self._site_of(request.url), self._options
        headers = (self._home.session_headers(url) if self._home.session_headers else {}) | (request.headers or {})
        # A long poll would hold one of the domain's few requests for the whole timeout.
        is_hurried = kind in ("xhr", "fetch") and not self._steps
        longest_wait = options.timeout + (site.limiter.gap if site is self._home.site else 0)
        return site.fetch(
            request._replace(headers=headers),
            wanted=lambda wait: wait <= longest_wait and is_wanted(),
            hold=hold,
            timeout=min(options.timeout, max(10, options.timeout / 3)) if is_hurried else options.timeout,
        )

    def _site_of(self, url: Url) -> Site:
        limiter, options = self._home.site.limiter, self._options
        if url.domain == limiter.domain:
            return self._home.site
        with self._lock:
            if self._is_closed:
                raise TurnOver
            if url.domain not in self._other_sites:
                # A page must not be able to act with the crawl's credentials on another site.
                if not (is_own := self._is_own(url)):
                    public = crawl_headers(options.headers).public
                    options = dataclasses.replace(options, headers=tuple(map(": ".join, public.items())))
                patience = limiter.valid_until if limiter.is_outside else math.inf
                self._other_sites[url.domain] = open_site(
                    url.domain,
                    options,
                    patience,
                    limiter.settings.crawl or None,
                    signed=is_own,
                    home=None if limiter.is_outside else limiter,
                )
            return self._other_sites[url.domain]

    def _answer(self, request: SubRequest, source: Url, response: Response) -> Answer:
        headers = {name: value for name, value in response.headers.lower_items() if name not in _NOT_PASSED_ON}
        if source.origin != request.url.origin:
            # The browser takes the answer to be from where it asked, so it cannot apply the same-origin policy itself.
            headers.pop("set-cookie", None)
            origin = request.page.origin
            is_readable = source.origin == origin or headers.get(_ALLOW_ORIGIN) in ("*", origin)
            if request.kind in ("xhr", "fetch", "document") and not is_readable:
                raise _Missing("it redirects to an origin that the page may not read")
        headers.setdefault(_ALLOW_ORIGIN, "none")  # Playwright would otherwise allow every origin
        is_moved_module = source != request.url and request.kind == "script" and "origin" in request.headers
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
    def local_fault(self) -> str | None:
        """A fault on our side, if a script or a request for data was lost to one."""
        return next(filter(None, (one.local_fault for one in self._missing.copy().values())), None)

    @property
    def may_differ_next_time(self) -> bool:
        """Whether a script, or the site's own data, was lost to a fault that may pass."""
        return any(one.may_pass and (one.is_script or self._is_own(url)) for url, one in self._missing.copy().items())

    @property
    def shortfall(self) -> str | None:
        """Without queries, which may hold a secret."""
        missing = sorted(self._missing.copy().items(), key=lambda pair: (not pair[1].may_pass, pair[0]))
        paths = ((url.origin + without_texts(self._steps, url.path), cause) for url, cause in missing[:_MOST_NAMED])
        named = ", ".join(f"{path[:150]} ({cause})" for path, cause in paths)
        more = f" and {len(missing) - _MOST_NAMED} more" if len(missing) > _MOST_NAMED else ""
        return f"rendered without {named}{more}" if missing else None

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for site in self._other_sites.values():
            site.close()
