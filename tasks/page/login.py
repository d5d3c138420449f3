"""Keeps a spider logged in. The turn has its domain to itself, so it makes the login's requests between the others."""

import dataclasses
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from requests import Response

from models.reasons import Reason
from models.records import Lease
from tasks.fetch.exchange import Exchange, HttpRequest, prepare, redirect_target, with_referrer
from tasks.page.callbacks import ask, printable, stored_request
from tasks.page.prepared import answer_of, checked_for
from tasks.policy import urls
from tasks.policy.actions import without_actions
from tasks.policy.referrers import referrer
from tasks.politeness.limiter import TurnOver
from tasks.politeness.site import Site
from tasks.spider.messages import Call, Output, Purpose, SpiderError, SpiderRequest
from tasks.spider.runner import SpiderPool

_LAST_URL = "witness"  # its key in a stored session, which workers of earlier releases read too
MAX_LOGIN_REQUESTS = 20
STRIKES, PAUSE_SECONDS = 3, 600  # a wrong password must not get the account locked


@dataclass
class Session:
    """One turn passes it to the next. Its cookies are in the jar."""

    headers: dict[str, str] = field(default_factory=dict)
    origin: str | None = None  # of the request that gave the headers
    is_open: bool = False
    strikes: int = 0  # logins in a row that did not help
    tried_at: float = 0.0
    problem: str | None = None
    last_url: str | None = None  # that the session opened

    def headers_for(self, url: urls.Url) -> dict[str, str]:
        return self.headers if url.origin == self.origin else {}


class _Refused(Exception):
    pass


class _Interrupted(Exception):
    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange


class Login:
    def __init__(self, pool: SpiderPool, site: Site, saved: Any) -> None:
        self._domain, self._pool, self._site = site.limiter.domain, pool, site
        fields = dict(saved or {})
        self._session = Session(last_url=fields.pop(_LAST_URL, None), **fields)
        self._changed = threading.Condition()
        self._logins = self._in_flight = 0
        self._is_logging_in = False

    @property
    def is_recent(self) -> bool:
        """Whether no page has been fetched since this turn logged in."""
        return self._logins > 0 and self._session.strikes > 0

    @property
    def is_borrowed(self) -> bool:
        """Whether this is an extra turn, which uses the session of the domain's own."""
        return self._site.limiter.is_extra and self._pool.profile.login_domain == self._domain

    def headers_for(self, url: urls.Url) -> dict[str, str]:
        return self._session.headers_for(url)

    def to_save(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self._session)
        fields[_LAST_URL] = fields.pop("last_url")
        return fields

    def send(self, lease: Lease, url: urls.Url, send: Callable[[dict[str, str]], Exchange]) -> Exchange:
        """Makes the request through `send`, and once more after a new login if the site did not know us."""
        is_own_domain = self._pool.profile.login_domain == self._domain
        try:
            logins = self._logins
            if is_fresh := is_own_domain and not self._session.is_open:
                self._renew(logins)
            exchange, logins = self._send(url, send)
            if not self._is_logged_out(lease, exchange):
                return self._accepted(lease, exchange, is_fresh)
            if not is_own_domain:
                raise _Refused(f"it needs a login, but the spider logs in only on {self._pool.profile.login_domain}")
            if not is_fresh:
                if self._is_struck_out() and self._has_expired():
                    self._session.strikes = 0
                self._renew(logins)
                exchange, _ = self._send(url, send)
                if not self._is_logged_out(lease, exchange):
                    return self._accepted(lease, exchange, True)
            raise _Refused(self._note_problem("the site did not know us even after a new login"))
        except _Interrupted as interruption:
            return interruption.exchange._replace(response=None, detail=f"login: {interruption.exchange.detail}")
        except _Refused as refusal:
            return Exchange(reason=Reason.LOGIN_FAILED, detail=str(refusal))

    def _accepted(self, lease: Lease, exchange: Exchange, is_after_login: bool) -> Exchange:
        response = exchange.response
        if (
            self.is_borrowed
            and response is not None
            and {"location", "set-cookie"} <= set(map(str.lower, response.headers))
        ):
            raise TurnOver  # its cookies are not saved, and the redirect's target may need this one
        if is_after_login and exchange.reason is None:
            self._session.strikes = 0
        is_plain = lease.method == "GET" and set(lease.headers or ()) <= {"Referer"}
        if is_plain and exchange.response is not None and exchange.response.status_code in (200, 304):
            self._session.last_url = lease.url
        return exchange

    def _is_struck_out(self) -> bool:
        return self._session.strikes >= STRIKES and time.time() - self._session.tried_at < PAUSE_SECONDS

    def _has_expired(self) -> bool:
        """Whether a page that the session once opened is now closed.

        If so, the logins did work, and the strikes came from pages that no login opens.
        """
        if not (url := urls.split(self._session.last_url or "")):
            return False
        options = self._site.limiter.options
        target, method, headers, body = self._after_hooks(SpiderRequest(url.href), url)

        def send(own: dict[str, str]) -> Exchange:
            # A later turn would first ask for the closed page again, so on a slow domain it would never come this far.
            return self._site.send(prepare(target.href, options, method, own | (headers or {}), body), patient=True)

        exchange, _ = self._send(url, send)
        if is_lost := self._is_logged_out(Lease("", url.href), exchange):
            self._session.last_url = None
        return is_lost

    def _note_problem(self, problem: str) -> str:
        self._session.problem = problem
        return problem

    def _send(self, url: urls.Url, send: Callable[[dict[str, str]], Exchange]) -> tuple[Exchange, int]:
        with self._changed:
            self._changed.wait_for(lambda: not self._is_logging_in)
            self._in_flight += 1
            logins = self._logins
        try:
            return send(self._session.headers_for(url)), logins
        finally:
            with self._changed:
                self._in_flight -= 1
                self._changed.notify_all()

    def _is_logged_out(self, lease: Lease, exchange: Exchange) -> bool:
        if exchange.response is None or exchange.reason or exchange.response.status_code == 304:
            return False
        return ask(
            self._pool, Call(Purpose.CHECK_LOGIN, stored_request(lease), answer_of(exchange.response))
        ).is_logged_out

    def _renew(self, logins_seen: int) -> None:
        """Logs in, unless another thread has since."""
        if self.is_borrowed:
            raise TurnOver  # only the domain's own turn logs in, and a later extra turn gets its session
        with self._changed:
            self._changed.wait_for(lambda: not self._is_logging_in)
            session = self._session
            if self._logins != logins_seen and session.is_open:
                return
            if self._is_struck_out():
                raise _Refused(f"{session.strikes} logins in a row did not help; with the last, {session.problem}")
            self._is_logging_in = True
            # The answer to a request in flight could replace the cookie that the login form is tied to.
            self._changed.wait_for(lambda: not self._in_flight)
        try:
            self._session = Session(strikes=session.strikes, tried_at=time.time(), last_url=session.last_url)
            self._log_in()
            self._session.is_open = True
            self._session.strikes += 1
        except (_Refused, SpiderError) as error:
            self._session.strikes += 1
            raise _Refused(self._note_problem(printable(error))) from None
        finally:
            with self._changed:
                self._logins += 1
                self._is_logging_in = False
                self._changed.notify_all()

    def _log_in(self) -> None:
        requests = deque[SpiderRequest]()

        def take(output: Output, origin: str | None, page: urls.Url | None = None) -> None:
            for request in output.requests:
                if page and (target := urls.split(request.url)):  # a check against forged forms may want the Referer
                    headers = with_referrer(request.headers, referrer(page, target), self._site.limiter.options)
                    request = request._replace(headers=headers)
                requests.append(request)
            if output.session_headers is not None:
                self._session.headers, self._session.origin = output.session_headers, origin

        first = ask(self._pool, Call(Purpose.LOGIN))
        home = next((urls.split(request.url) for request, _ in first.request_groups), None)
        take(first, home and home.origin)
        for _ in range(MAX_LOGIN_REQUESTS):
            if not requests:
                return
            url = urls.split((request := requests.popleft()).url)
            assert url is not None
            if url.domain != self._domain:
                raise _Refused(f"it goes on to {url.domain}, but must stay on one domain: pass --cookies instead")
            if request.repeat != without_actions(request.repeat):
                raise _Refused("its requests are not rendered, so they cannot have actions")
            response = self._fetch(sent := self._after_hooks(request, url))
            if (target := redirect_target(sent.url, response)) and target.domain == self._domain:
                asked = HttpRequest(url, request.method, request.headers, request.body)  # hooks see each hop anew
                _, method, headers, body = asked.redirected(response.status_code, target)
                requests.appendleft(request._replace(url=target.href, method=method, headers=headers, body=body))
            elif response.status_code >= 400:
                raise _Refused(f"{request.method} {url.origin}{url.path} answered HTTP {response.status_code}")
            elif request.callback:
                take(ask(self._pool, Call(Purpose.CALLBACK, request, answer_of(response))), url.origin, url)
        if requests:
            raise _Refused(f"it takes more than {MAX_LOGIN_REQUESTS} requests")

    def _after_hooks(self, request: SpiderRequest, url: urls.Url) -> HttpRequest:
        """Raises SpiderError."""
        if self._pool.profile.prepares and (prepared := ask(self._pool, Call(Purpose.PREPARE, request)).prepared):
            url, prepared = checked_for(url, prepared)
            return HttpRequest(url, prepared.method, prepared.headers, prepared.body)
        return HttpRequest(url, request.method, request.headers, request.body)

    def _fetch(self, request: HttpRequest) -> Response:
        url = request.url
        headers = self._session.headers_for(url) | (request.headers or {})
        # A later turn would start the login again, so on a slow domain it would never end.
        exchange = self._site.fetch(request._replace(headers=headers), patient=True)
        if exchange.reason is Reason.ROBOTS_DISALLOWED:
            raise _Refused(f"robots.txt forbids {url.path}")
        if exchange.reason or exchange.response is None:
            raise _Interrupted(exchange)
        return exchange.response
