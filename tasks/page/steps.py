"""One URL's way from lease to result: admit, robots.txt, fetch, render, parse, spider."""

import itertools
from collections.abc import Iterator

from requests import PreparedRequest, RequestException, Response

from models.reasons import CALLBACK_FAULTS, Reason
from models.records import Access, Fetch, Kind, Lease, Link, Result, SpiderNews
from models.turn_messages import Handover, Reply
from tasks.extract import decoding, sitemap
from tasks.fetch.allowance import Hold, Larger
from tasks.fetch.exchange import Exchange, prepare
from tasks.fetch.failures import NO_HTTPS, reason_for
from tasks.page.callbacks import Callbacks, printable, reason_of
from tasks.page.caution import Caution
from tasks.page.history import History, note_outcome
from tasks.page.links import LinkMaker, resolve_links, under_referrer_policy
from tasks.page.login import Login
from tasks.page.parse import Parser, Watchdog
from tasks.page.prepared import how_to_send, whole_request
from tasks.page.session_watch import SessionWatch
from tasks.page.visit import Visit
from tasks.policy import freshness, list_views, traps, urls
from tasks.policy.budget import DomainBudget
from tasks.policy.rendering import render_options
from tasks.policy.requests import harmless, without_secrets
from tasks.policy.robots import Rules
from tasks.policy.scope import Scope, root_of
from tasks.politeness.limiter import Limiter, TurnOver
from tasks.politeness.robots_cache import RobotsCache
from tasks.politeness.site import HostDown, Site
from tasks.render import auto
from tasks.render.interface import RenderFailed
from tasks.render.renderer import Renderer, require_browser
from tasks.render.subrequests import Home
from tasks.spider.messages import SpiderError
from tasks.spider.runner import SpiderPool
from tasks.system import clock
from tasks.system.subprocesses import ProcessFailed

_CHECKED_BYTES = 16 * 1024
_SHORT_GAP = 0.1  # seconds between requests
_SITEMAP_SIZE = Larger(sitemap.MAX_SITEMAP_BYTES, sitemap.is_sitemap)

Outcome = tuple[Result, Iterator[Link]]  # the links are made only as they are taken, since they may be very many


class PageSteps:
    """One turn's. All its threads use it at once."""

    def __init__(self, limiter: Limiter, claimed: Reply, spider: SpiderPool | None) -> None:
        domain, crawl, state = limiter.domain, claimed.crawl, claimed.domain_state
        assert state is not None
        self.site = Site(limiter, RobotsCache(limiter, state.robots), state.roots)
        self.site.credentials.load(claimed.access or Access([], {}))
        self.spider, self.watchdog = spider, Watchdog()
        self._scope = Scope(domain, state.roots)
        self._budget = DomainBudget(state.pages, state.seconds)
        self._traps = traps.Traps(state.traps)
        self._links = LinkMaker(crawl, domain, self._scope)
        has_login = bool(spider and spider.profile.login_domain)
        self._caution = Caution(self.site.credentials, has_login=has_login)
        self._parser = Parser(self._links, self.watchdog, self._traps, self._caution)
        self._history = History(crawl, domain, self.watchdog)
        self._callbacks = Callbacks(spider, self._links, self.site) if spider else None
        self._handles_http, self._run = bool(spider and spider.profile.handles_http), limiter.settings.run
        self.login = Login(spider, self.site, state.session) if spider and has_login else None
        watch = SessionWatch(self.site, self._history, state.session, self._parser.document, self._may_request)
        self._watch = None if has_login or self._handles_http else watch  # those spiders look after their session
        self._render_stats = auto.RenderStats(state.render_stats)
        session = (crawl, limiter.settings.began)
        home = Home(self.site, session, self.login.headers_for if self.login else None, self._caution.of_embedded)
        self._renderer = Renderer(home, session, self._render_stats, self.watchdog.is_changed_by_rendering)

    @property
    def most_threads(self) -> int:
        """One process answers calls in turn, so spare threads keep the site busy while others wait for it."""
        limiter = self.site.limiter
        has_spares = limiter.options.one_process and limiter.concurrency > 1 and limiter.gap < _SHORT_GAP
        return limiter.concurrency * (2 if has_spares else 1)

    def run(self, lease: Lease, hold: Hold) -> Outcome:
        """Raises TurnOver when the URL has to wait for a later turn."""
        settings, previous = self.site.limiter.settings, lease.previous
        options = settings.options
        if (url := urls.split_routed(lease.url)) is None:
            return _alone(Result(lease, "skipped", Reason.INVALID_URL))
        is_revisit = previous is not None and previous.run == settings.run and previous.status < 500
        try:
            visit = Visit(
                lease, url, options, hold, render_options(options, lease.meta), is_revisit, self._handles_http
            )
        except ValueError as error:
            return _alone(Result(lease, "skipped", Reason.INVALID_REQUEST, str(error)))
        visit.is_logged_in = self._caution.is_logged_in(options)
        refusal = self._admit(visit)
        result, links = _alone(refusal) if refusal else self._within_budget(visit)
        result.is_revisit = is_revisit
        if self._callbacks and result.state != "done":
            if result.state == "failed" and result.reason not in CALLBACK_FAULTS and not options.has_lifecycle:
                links = itertools.chain(links, self._links_of_last_page(visit))
            links = itertools.chain(links, self._callbacks.on_failure(visit, result))
        note_outcome(result)
        return result, links

    def _process(self, visit: Visit) -> Outcome:
        """The steps of an admitted URL."""
        if visit.is_logged_in and self._watch and (ended := self._watch.refusal(visit)):
            return _alone(ended)
        refusal = self.site.check_robots(visit.url)
        if refusal and refusal.reason is not Reason.ROBOTS_DISALLOWED:
            return self._try_http(visit, refusal) or _alone(visit.failure(refusal))
        sitemaps = self._sitemaps(visit)
        if refusal:
            return visit.failure(refusal), sitemaps or iter(())
        if self._callbacks and (unsent := self._prepare(visit, self._callbacks)):
            return unsent[0], itertools.chain(sitemaps or (), unsent[1])
        exchange = self._fetch_and_render(visit) if visit.may_be_rendered else self._fetch(visit)
        is_first_request = visit.options.ignore_robots and sitemaps is None
        if is_first_request and (fallback := self._try_http(visit, exchange)):
            return fallback
        visit.response = exchange.response
        refused = self._watch.judge(visit, exchange) if visit.is_logged_in and self._watch else None
        result, links = _alone(refused) if refused else self._false_sitemap(visit) or self._conclude(visit, exchange)
        return result, itertools.chain(sitemaps, links) if sitemaps else links

    def _prepare(self, visit: Visit, callbacks: Callbacks) -> Outcome | None:
        """The outcome, if the spider's request is not to be sent after all."""
        stored = visit.url
        if unsent := callbacks.prepare(visit):
            return unsent
        refusal = self.site.check_robots(visit.url) if visit.url.href != stored.href else None
        return _alone(visit.failure(refusal)) if refusal else None

    def _conclude(self, visit: Visit, exchange: Exchange) -> Outcome:
        result, page = visit.result(exchange, self.spider.profile.handled_statuses if self.spider else ())
        if page is None or result.fetch is None:
            return _alone(result)
        links = self._read(visit, page, result, result.fetch) if result.state == "done" else iter(())
        result.times.parsed = clock.now()
        if result.state == "done":
            result.change = self._history.change(result, page, visit.hold)
        if visit.unchanged and result.fetch.links == visit.unchanged.links:
            result.fetch.links = None
        return result, links

    # Admit

    def _admit(self, visit: Visit) -> Result | None:
        """The refusal, if the URL is unsafe, out of scope or part of a trap, or the domain's budget is spent."""
        lease, url, options, is_asset = visit.lease, visit.url, visit.options, visit.lease.kind == Kind.ASSET
        if self.spider and self.spider.news.close_reason is not None:
            return Result(lease, "skipped", Reason.SPIDER_CLOSED)
        if visit.is_logged_in and (verdict := self._caution.of_visit(visit)):
            return Result(lease, "skipped", Reason.UNSAFE, verdict)
        if visit.is_seed:
            # It may be newer than the roots that came with the claim.
            root = root_of(url, options.scope, trusted=lease.hops == 0)
            self._scope.add(root)
            self.site.add_root(root)
        if reason := self._scope.refusal(url, lease.depth, lease.hops, options):
            if self._scope.refusal(url, lease.depth, lease.hops, options, is_asset, as_leaf=True):
                return Result(lease, "skipped", reason)
            visit.is_leaf = True
        elif lease.depth > 0 and not (options.allow_traps or options.is_steered or visit.is_revisit or is_asset):
            visit.family = family = traps.family_of(url, lease.parent)
            visit.place = list_views.place_of(url, lease.parent, lease.depth, lease.hops)
            is_new = lease.previous is None  # a page that an earlier run has stored is kept up to date
            if detail := traps.repetition(url) or (is_new and family and self._traps.refusal(family, visit.place)):
                return Result(lease, "skipped", Reason.TRAP, detail)
        if not visit.is_revisit and (reason := self._budget.reserve(options)):
            return Result(lease, "skipped", reason)
        return None

    def _may_request(self, url: urls.Url, visit: Visit) -> bool:
        """For a redirect's target, which is only looked at."""
        refusal = self._scope.refusal(url, visit.lease.depth, 1, visit.options, is_asset=True, as_leaf=True)
        return not (refusal or self._caution.of_embedded(url, visit.options))

    def _within_budget(self, visit: Visit) -> Outcome:
        """Gives back the page that `_admit` reserved, unless it is stored."""
        result = None
        try:
            result, links = self._process(visit)
        except HostDown as down:
            result, links = _alone(Result(visit.lease, "failed", down.reason, "for longer than PGCRAWL_OUTAGE_SECONDS"))
        except SpiderError as error:
            result, links = _alone(Result(visit.lease, "failed", reason_of(error), printable(error)))
        finally:
            if not visit.is_revisit:
                self._budget.settle(stored=result is not None and result.state == "done")
        return result, links

    # Sitemaps

    def _sitemaps(self, visit: Visit) -> Iterator[Link] | None:
        """Those that robots.txt names for a seed. None if it was not asked, or did not answer."""
        url, options = visit.url, visit.options
        rules = self.site.robots.rules_for(url, self.site.send) if options.sitemaps and visit.is_seed else None
        if not isinstance(rules, Rules):
            return None
        home = urls.Resolver(url._replace(href=url.origin + "/", target="/", route=""))
        named = resolve_links(home, rules.sitemaps or ["/sitemap.xml"])
        return self._links.sitemaps(visit.lease, named, options, anywhere=True)

    def _false_sitemap(self, visit: Visit) -> Outcome | None:
        """A sitemap is fetched wherever it is, so a page must not get in under that name."""
        response = visit.response
        if visit.lease.kind == Kind.SITEMAP and response is not None and response.status_code < 300:
            reason = self._scope.refusal(visit.url, 1, 0, visit.options)
            if reason and not sitemap.is_sitemap(response.content):
                return _alone(Result(visit.lease, "skipped", reason, "it was named as a sitemap, but is none"))
        return None

    # Fetch and render

    def _fetch(self, visit: Visit) -> Exchange:
        is_unconditional = visit.is_only_checked or visit.handles_http
        conditions = {} if is_unconditional else freshness.conditions(visit.lease, visit.options.headers)
        exchange = self._send(visit, conditions)
        if conditions and exchange.response is not None and exchange.response.status_code == 304:
            visit.unchanged = self._history.last_page(visit.lease, visit.hold)
            # A later turn would ask conditionally again, so on a slow domain it would never get the page.
            return exchange if visit.unchanged else self._send(visit, {}, patient=True)
        return exchange

    def _send(self, visit: Visit, conditions: dict[str, str], *, patient: bool = False) -> Exchange:
        lease, prepared, url = visit.lease, visit.prepared, visit.url.without_route
        # A page's scripts need the cookies that came with it.
        how = how_to_send(prepared, uses_cookies=not visit.handles_http or visit.may_be_rendered) if prepared else {}

        def build(session_headers: dict[str, str]) -> PreparedRequest:
            if prepared and visit.handles_http:
                return whole_request(url, prepared, visit.options)
            own = conditions | (visit.headers or {})
            if session_headers:  # they win over our defaults, but not over the request's own
                own = own | harmless(session_headers) | ((prepared or lease).headers or {})
            # A compressed stream that is cut off could not be told from a broken one.
            own |= {"Accept-Encoding": "identity"} if visit.is_only_checked else {}
            return prepare(url.href, visit.options, (prepared or lease).method, own, (prepared or lease).body)

        def send(session_headers: dict[str, str]) -> Exchange:
            request = build(session_headers)
            visit.sent_headers.update(without_secrets({name: str(value) for name, value in request.headers.items()}))
            for name, value in session_headers.items():
                request.headers.setdefault(name, value)
            try:
                return self.site.send(
                    request,
                    hold=visit.hold,
                    larger=_SITEMAP_SIZE if visit.may_be_sitemap else None,
                    truncate_at=_CHECKED_BYTES if visit.is_only_checked else None,
                    # After a login, which the next turn might have to repeat.
                    patient=patient or (self.login is not None and self.login.is_recent),
                    **how,
                )
            except TurnOver:
                if self._callbacks and not self.site.limiter.is_shut:  # or it may have been broken off in flight
                    self._callbacks.put_off(visit)
                raise

        return self.login.send(lease, visit.url, send) if self.login and lease.kind != Kind.ASSET else send({})

    def _try_http(self, visit: Visit, first: Exchange) -> Outcome | None:
        """A seed that was written without a scheme is tried over http, if https does not answer."""
        lease = visit.lease
        if lease.kind != Kind.BARE or first.reason not in NO_HTTPS or first.during_outage or first.is_local:
            return None
        plain = urls.normalise(lease.url.replace("https:", "http:", 1))
        assert plain is not None
        link = self._links.hop(lease, visit.request._replace(url=plain.with_route_of(lease.url)), visit.options)
        return Result(lease, "skipped", Reason.NO_HTTPS, first.detail), iter([link])

    def _fetch_and_render(self, visit: Visit) -> Exchange:
        exchange = Exchange()
        try:
            if visit.render_options.mode == "always" or visit.lease.reason == Reason.NO_BROWSER:
                require_browser()
            exchange = self._fetch(visit)
            if exchange.reason or exchange.response is None:
                return exchange
            page = visit.unchanged.response if visit.unchanged else exchange.response
            visit.rendered = self._renderer.render(visit.url, page, visit.render_options, visit.lease.attempts)
        except RenderFailed as failure:
            visit.is_hopeless = not failure.may_pass
            return exchange._replace(response=None, reason=failure.reason, detail=str(failure))
        if visit.rendered is None:
            return exchange
        visit.unchanged = None
        visit.hold.take(visit.rendered.size)
        return exchange._replace(response=visit.rendered.response)

    # Parse, and call the spider

    def _read(self, visit: Visit, page: Response, result: Result, fetch: Fetch) -> Iterator[Link]:
        try:
            links = self._parser.links(visit, page, result, fetch)
        except ProcessFailed as failure:
            result.state, result.reason, result.detail = "failed", Reason.CRASHED, f"the parser {failure}"
            return iter(())
        except RequestException as error:
            result.state, result.reason, result.detail = "failed", reason_for(error), str(error)
            return iter(())
        if self._callbacks and visit.is_page:
            if fetch.location and not visit.handles_http:
                result.items = b"[]"
            else:
                links = itertools.chain(self._callbacks.on_response(visit, result, page), links)
        return under_referrer_policy(links, visit.url, visit.referrer_policy, visit.options)

    def _links_of_last_page(self, visit: Visit) -> Iterator[Link]:
        """A spider's run starts from its seeds, so the pages behind one that fails would seem to be gone."""
        if (last := self._history.last_page(visit.lease, visit.hold)) is None or last.response.status_code >= 400:
            return iter(())
        visit.document = None
        essence = decoding.content_type(last.response.headers.get("content-type")).essence
        return self._read(visit, last.response, Result(visit.lease, "done"), Fetch(0, 0, {}, content_type=essence))

    # The writer's thread calls the rest.

    def apply(self, committed: list[Result], reply: Reply) -> None:
        self._links.remember([link for result in committed for link in result.links])
        if reply.access:
            self.site.credentials.load(reply.access)
        if reply.settings and reply.settings.options != self.site.limiter.options:
            self.site.configure(reply.settings.options)

    def unsaved_news(self) -> tuple[int, SpiderNews] | None:
        spider = self.spider
        return (self._run, spider.news) if spider and spider.news is not spider.saved_news else None

    def leave_out(self, refused: Link) -> None:
        """Or every page that has this link would cost another search for it."""
        self._links.remember([refused])

    def handover(self) -> Handover:
        session = self.login.to_save() if self.login else self._watch.to_save() if self._watch else None
        return Handover(self._traps.to_save(), session, self._render_stats.to_save())


def _alone(result: Result) -> Outcome:
    return result, iter(())
