"""Notices when a site no longer accepts the credentials that a crawl was given.

One refusal proves nothing, since the page may be closed to this user. So a page that did open is requested again.
"""

import dataclasses
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from requests import Response

from models.reasons import Reason
from models.records import Result
from tasks.extract import decoding
from tasks.extract.document import Document
from tasks.fetch.exchange import Exchange, prepare, redirect_target, refresh_targets
from tasks.page.history import History
from tasks.page.links import page_resolver
from tasks.page.visit import Visit
from tasks.policy import login_pages, retries, unsafe
from tasks.policy.urls import Url, split
from tasks.politeness.limiter import TurnOver
from tasks.politeness.site import Site
from tasks.system.subprocesses import ProcessFailed

_SAVED_AS = "origins"  # its key in a stored session
_MOST_HOPS, _MOST_SAMPLES, _MOST_TARGETS = 5, 8, 1000
_LARGEST_SAMPLE = 10**6
_REFUSING = (401, 403, 419, 440)  # the last two are Laravel's and IIS's for a session that has timed out
_ABSENT = (400, 404, 410)
_REFUSALS_TO_REPORT = 3


class Look(NamedTuple):
    """What a response says about the session."""

    status: int
    demand: str | None = None  # how it asks for a login
    onward: Url | None = None
    has_logout: bool = False
    has_login_form: bool = False
    has_login_link: bool = False

    @property
    def absence(self) -> str | None:
        """Some sites hide a page from strangers in this way."""
        if self.onward:
            return f"redirects to {self.onward.origin}{self.onward.path}"
        return f"answers HTTP {self.status}" if self.status in _ABSENT else None


@dataclass
class Sample:
    """A page that opened in this run."""

    url: str
    has_logout: bool
    has_login_form: bool
    is_private: bool | None = None  # whether it is closed without the credentials, once that was tried

    @property
    def shows_session(self) -> bool:
        return self.has_logout or bool(self.is_private)

    def loss(self, now: Look) -> str | None:
        if now.demand or now.has_logout:
            return now.demand
        if now.absence:
            return now.absence
        has_new_form = now.has_login_form and not self.has_login_form
        return "offers a login" if has_new_form or (self.has_logout and now.has_login_link) else None


@dataclass
class _Origin:
    samples: dict[str, Sample] = field(default_factory=dict)  # by their depth and how their path begins
    ended: str | None = None  # the evidence
    refusals: int = 0  # while no page showed that the session lives
    hints: int = 0  # pages that looked anonymous, though the session lived


class _Unanswered(Exception):
    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange


class SessionWatch:
    """One turn's, which passes what it knows to the next."""

    def __init__(
        self,
        site: Site,
        history: History,
        saved: Any,
        parse: Callable[[Visit, Response], Document],
        may_request: Callable[[Url, Visit], bool],
    ) -> None:
        self._site, self._history, self._parse, self._may_request = site, history, parse, may_request
        self._origins = {
            origin: _Origin(**own | {"samples": {key: Sample(**one) for key, one in own["samples"].items()}})
            for origin, own in (saved or {}).get(_SAVED_AS, {}).items()
        }
        self._targets: Counter[str] = Counter()  # of redirects
        self._checking, self._noting = threading.Lock(), threading.Lock()

    def to_save(self) -> dict[str, Any] | None:
        with self._noting:
            origins = {origin: dataclasses.asdict(own) for origin, own in self._origins.copy().items()}
        return {_SAVED_AS: origins} if origins else None

    def refusal(self, visit: Visit) -> Result | None:
        """Once the session has ended, its site gets no further request."""
        own = self._origins.get(visit.url.origin)
        return Result(visit.lease, "failed", Reason.SESSION_ENDED, own.ended) if own and own.ended else None

    def judge(self, visit: Visit, exchange: Exchange) -> Result | None:
        """The result, if the response is not to be stored."""
        url, response = visit.url, exchange.response
        if exchange.reason or response is None or not self._is_watched(visit):
            return None
        response = visit.unchanged.response if visit.unchanged else response
        own = self._origins.setdefault(url.origin, _Origin())
        look = self._look(visit, url, response, is_own=True)
        if visit.is_page and _is_login_page(url, look) and not (visit.is_seed and visit.lease.hops):
            return None  # somebody asked for it
        try:
            return self._judge(visit, own, look)
        except _Unanswered as unanswered:
            return visit.failure(unanswered.exchange)

    def _has_credentials(self, url: Url | None, visit: Visit) -> bool:
        return url is not None and self._site.credentials.are_given_for(url, visit.options.headers)

    def _is_watched(self, visit: Visit) -> bool:
        """Other sites may ask for a login as they like, unless a seed was sent there to log in."""
        source = split(visit.lease.parent or "") if visit.is_seed else None
        return self._has_credentials(visit.url, visit) or self._has_credentials(source, visit)

    def _judge(self, visit: Visit, own: _Origin, look: Look) -> Result | None:
        lease = visit.lease
        had_page = lease.previous is not None and lease.previous.is_present
        if look.onward and self._is_suspect(look.onward, had_page):
            is_elsewhere = look.onward.domain != visit.url.domain
            if visit.is_seed and is_elsewhere and not had_page and self._has_credentials(look.onward, visit):
                return None  # single sign-on may let it in, and that domain's turn will tell
            look = self._follow(visit, visit.url, look)
        has_lost_logout = had_page and self._has_lost_logout(visit, own, look)
        is_gone = had_page and look.absence and not look.has_logout
        if not (look.demand or has_lost_logout or is_gone or self._is_hint(own, look)):
            if look.status == 200 and not look.onward and _can_be_repeated(visit):
                with self._noting:
                    _note(own, visit, look)
            return None
        if self._site.limiter.is_extra:
            raise TurnOver  # only the domain's own turn keeps what it learns
        with self._checking:
            is_proven = not own.ended and self._check(visit, own, look)
            if has_lost_logout and not (is_proven or own.ended):
                own.ended = f"{visit.url.href} had a link to log out, and now offers a login"
            if own.ended:
                return self.refusal(visit)
            return self._refused(visit, own, look, is_proven, had_page) if look.demand else None

    def _is_suspect(self, target: Url, had_page: bool) -> bool:
        """A login page may have any name, but all pages lead to it."""
        if len(self._targets) > _MOST_TARGETS:
            self._targets.clear()
        self._targets[target.origin + target.path] += 1
        return had_page or _is_login(target) or _is_round(self._targets[target.origin + target.path] - 1)

    def _is_hint(self, own: _Origin, look: Look) -> bool:
        """A public page opens without the session too. Each false alarm makes the next check rarer."""
        samples = list(own.samples.values())
        if look.demand or look.onward or not samples:
            return False
        if not (look.has_login_link if look.absence else _best(samples, "").loss(look)):
            return False
        own.hints += 1
        return _is_round(own.hints)

    def _has_lost_logout(self, visit: Visit, own: _Origin, look: Look) -> bool:
        """If a run begins without the session, only a page's stored version can show what is missing."""
        if look.has_logout or not look.has_login_link or visit.unchanged:
            return False
        if any(sample.shows_session for sample in list(own.samples.values())):
            return False
        last = self._history.last_page(visit.lease, visit.hold)
        return last is not None and self._look(visit, visit.url, last.response).has_logout

    def _check(self, visit: Visit, own: _Origin, look: Look) -> bool:
        """Whether the session is shown to live. Sets `own.ended` if it is shown not to."""
        samples = [sample for sample in list(own.samples.values()) if sample.url != visit.url.href]
        if not samples:
            return False
        sample = _best(samples, visit.url.href)
        if loss := sample.loss(self._open(visit, sample)):
            own.ended = f"{sample.url} opened before, and now {loss}"
        elif look.demand and not sample.shows_session and sample.is_private is None:
            sample.is_private = sample.loss(self._open(visit, sample, anonymous=True)) is not None
        return sample.shows_session

    def _refused(self, visit: Visit, own: _Origin, look: Look, is_proven: bool, had_page: bool) -> Result | None:
        """For a page that asks for a login, when no other has been closed."""
        lease, detail = visit.lease, f"it {look.demand}"
        if visit.options.is_steered and (look.status == 200 or not had_page):
            return None  # the spider may be about to log in
        if not own.samples and (visit.is_seed or had_page):
            if lease.reason != Reason.LOGIN_REQUIRED:  # another page may open meanwhile
                return Result(lease, "pending", Reason.LOGIN_REQUIRED, detail, retry_in=retries.back_off(1))
            own.ended = f"no page has opened, and {lease.url} {look.demand}"
            return self.refusal(visit)
        own.refusals += not is_proven
        if not is_proven and own.refusals >= _REFUSALS_TO_REPORT:
            return Result(
                lease, "skipped", Reason.SESSION_ENDED, f"only public pages open, and {lease.url} {look.demand}"
            )
        return None if look.status in _REFUSING else Result(lease, "skipped", Reason.LOGIN_REQUIRED, detail)

    def _open(self, visit: Visit, sample: Sample, *, anonymous: bool = False) -> Look:
        url = split(sample.url)
        assert url is not None
        return self._follow(visit, url, self._request(visit, url, anonymous), anonymous)

    def _follow(self, visit: Visit, url: Url, first: Look, anonymous: bool = False) -> Look:
        """Adds what the redirects end in, since a login page may let a known visitor straight back in."""
        look, start = first, url.href
        for _ in range(_MOST_HOPS):
            if look.onward is None:
                break
            url = look.onward.without_route
            if url.domain != visit.url.domain or not self._may_request(url, visit) or self._site.check_robots(url):
                break
            look = self._request(visit, url, anonymous)
        if first.onward and url.href == start and not (look.onward or look.demand):
            return look
        if first.onward and (look.demand or _is_login(url)):
            return first._replace(demand=f"redirects to a login at {first.onward.origin}{first.onward.path}")
        return first

    def _request(self, visit: Visit, url: Url, anonymous: bool) -> Look:
        # A later turn would begin with the refused page again, so on a slow domain it would never come this far.
        exchange = self._site.send(prepare(url.href, visit.options), patient=True, hold=visit.hold, anonymous=anonymous)
        if exchange.reason or exchange.response is None:
            raise _Unanswered(exchange._replace(response=None, detail=f"checking the login: {exchange.detail}"))
        return self._look(visit, url, exchange.response)

    def _look(self, visit: Visit, url: Url, response: Response, *, is_own: bool = False) -> Look:
        status = response.status_code
        demand = f"answers HTTP {status}" if status in _REFUSING else None
        if target := redirect_target(url, response):
            return Look(status, onward=target)
        if not decoding.is_html(decoding.content_type(response.headers.get("content-type")).essence, response.content):
            return Look(status, demand)
        try:
            page = self._parse(visit, response)
        except ProcessFailed:
            return Look(status, demand)  # it fails as any page does that crashes the parser
        if is_own:
            visit.document = page
        assert page.outline is not None
        has_form, headings, text, has_any_form, moves_to = page.outline
        resolver = page_resolver(url, page)
        onward = refresh_targets(url, resolver, response, page.refreshes)[0]
        onward = onward or (visit.rendered.moves_to if is_own and visit.rendered else None)
        onward = onward or (resolver.resolve(moves_to) if moves_to and not visit.may_be_rendered else None)
        has_logout = any(
            (any(map(unsafe.says_logout, link.labels)) or "logout" in link.reference.lower())
            and (own := resolver.resolve(link.reference))
            and (unsafe.is_logout(own) or any(unsafe.by_label(own, label) for label in link.labels))
            for link in page.labelled
        )
        notice = login_pages.notice(
            url, page.title or "", headings, text, has_login_form=has_form, has_form=has_any_form
        )
        demand = None if has_logout else demand or (notice and f"shows {notice}")
        has_login_link = has_form or any(login_pages.says_login(one) for link in page.labelled for one in link.labels)
        return Look(status, demand, onward, has_logout, has_form, has_login_link)


def _is_login(url: Url) -> bool:
    return login_pages.is_login_url(url) or login_pages.is_login_site(url)


def _is_login_page(url: Url, look: Look) -> bool:
    return look.status == 200 and look.has_login_form and login_pages.is_login_url(url)


def _is_round(count: int) -> bool:
    return count.bit_count() == 1


def _best(samples: list[Sample], href: str) -> Sample:
    """One that needs the session, or else the nearest to the URL, since private pages tend to lie together."""
    return max(reversed(samples), key=lambda sample: (sample.shows_session, _common_start(sample.url, href)))


def _common_start(first: str, second: str) -> int:
    return next((n for n, (one, other) in enumerate(zip(first, second, strict=False)) if one != other), len(first))


def _can_be_repeated(visit: Visit) -> bool:
    is_plain = visit.lease.method == "GET" and set(visit.lease.headers or ()) <= {"Referer"} and not visit.prepared
    is_small = visit.response is not None and len(visit.response.content) <= _LARGEST_SAMPLE
    return is_plain and is_small and visit.is_page and not visit.is_leaf


def _note(own: _Origin, visit: Visit, look: Look) -> None:
    key = f"{visit.lease.depth} {visit.url.path[:4]}"
    if (known := own.samples.get(key)) and (known.shows_session or not look.has_logout):
        return
    if known is None and len(own.samples) >= _MOST_SAMPLES:
        del own.samples[min(own.samples, key=lambda one: own.samples[one].shows_session)]
    own.samples[key] = Sample(visit.url.without_route.href, look.has_logout, look.has_login_form)
