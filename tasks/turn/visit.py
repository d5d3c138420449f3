"""One URL's way from lease to result: scope, traps, budget, robots.txt, fetch, read."""

import itertools
from collections.abc import Callable, Iterator

from models.reasons import CALLBACK_FAULTS, Reason
from models.records import DomainState, Kind, Lease, Link, Result, RobotsFile
from tasks.extract import sitemap
from tasks.fetch.memory import Hold
from tasks.policy import traps, urls
from tasks.policy.budget import DomainBudget
from tasks.policy.rendering import render_options
from tasks.policy.robots import Rules
from tasks.policy.scope import Scope, root_of
from tasks.render import auto
from tasks.spider.messages import SpiderError
from tasks.spider.processes import SpiderPool
from tasks.turn.callbacks import Callbacks, printable, reason_of
from tasks.turn.client import Client, Exchange, HostDown
from tasks.turn.fetcher import Fetcher, failure
from tasks.turn.gate import Gate
from tasks.turn.guest import Site
from tasks.turn.history import History, note_outcome
from tasks.turn.links import LinkMaker, resolve_links
from tasks.turn.login import Login
from tasks.turn.parser import Parser
from tasks.turn.parts import Home
from tasks.turn.reader import Reader, Visit
from tasks.turn.renderer import Renderer
from tasks.turn.robots import Robots

NO_HTTPS = (Reason.CONNECTION_ERROR, Reason.TLS_ERROR, Reason.TIMEOUT)

Outcome = tuple[Result, Iterator[Link]]


class Visitor:
    def __init__(
        self,
        domain: str,
        gate: Gate,
        briefing: DomainState,
        save_robots: Callable[[RobotsFile], None],
        spider: SpiderPool | None,
    ) -> None:
        self._gate = gate
        self._scope = Scope(domain, briefing.roots)
        self._budget = DomainBudget(briefing.pages, briefing.seconds)
        self.client = Client(gate, briefing.roots)
        self.parser = Parser()
        self.links = LinkMaker(gate.terms.crawl, domain, self._scope)
        self.traps = traps.Traps(briefing.traps)
        self._robots = Robots(gate, self.client, briefing.robots, save_robots)
        self._callbacks = Callbacks(spider, self.links) if spider else None
        self.login = None
        if spider and spider.profile.login_domain:
            self.login = Login(domain, spider, gate, self.client, self._robots, briefing.session)
        reader = Reader(self.links, self.parser, self.traps, self._callbacks)
        history = History(gate.terms.crawl, domain, self.parser)
        self.lessons = auto.RenderStats(briefing.lessons)
        session = (gate.terms.crawl, gate.terms.began)
        home = Home(Site(gate, self.client, self._robots), session, self.login.headers_for if self.login else None)
        renderer = Renderer(home, session, self.lessons, self._is_changed_by_rendering)
        self._fetcher = Fetcher(self.client, reader, history, self.login, renderer)

    def _is_changed_by_rendering(self, url: urls.Url, plain: str, rendered: str) -> bool:
        with self.parser.watching(max(len(plain), len(rendered))):
            return auto.is_changed(url, plain, rendered)

    def visit(self, lease: Lease, hold: Hold) -> Outcome:
        """Raises TurnOver when the URL has to wait for a later turn."""
        options, url = self._gate.terms.options, urls.split(lease.url)
        if url is None:
            return _alone(Result(lease, "skipped", Reason.INVALID_URL))
        try:
            visit = Visit(lease, url, options, hold, render_options(options, lease.meta))
        except ValueError as error:
            return _alone(Result(lease, "skipped", Reason.INVALID_REQUEST, str(error)))
        previous = lease.previous
        is_revisit = previous is not None and previous.run == self._gate.terms.run and previous.status < 500
        result, links = self._refusal(visit, is_revisit) or self._within_budget(visit, is_revisit)
        result.is_revisit = is_revisit
        if self._callbacks and result.state != "done":
            if result.state == "failed" and result.reason not in CALLBACK_FAULTS:
                links = itertools.chain(links, self._fetcher.links_of_last_page(visit))
            links = itertools.chain(links, self._callbacks.on_failure(result, visit.response, options))
        note_outcome(result, options)
        return result, links

    def _refusal(self, visit: Visit, is_revisit: bool) -> Outcome | None:
        lease, url, options = visit.lease, visit.url, visit.options
        if lease.depth == 0 and lease.kind != Kind.SITEMAP:
            # It may be newer than the briefing.
            root = root_of(url, options.scope, trusted=lease.hops == 0)
            self._scope.add(root)
            self.client.add_root(root)
        if reason := self._scope.refusal(url, lease.depth, lease.hops, options):
            if self._scope.refusal(url, lease.depth, lease.hops, options, lease.kind == Kind.ASSET, as_leaf=True):
                return _alone(Result(lease, "skipped", reason))
            visit.is_leaf = True
        elif lease.depth > 0 and not (
            options.allow_traps or options.is_steered or is_revisit or lease.kind == Kind.ASSET
        ):
            visit.family = family = traps.family_of(url, lease.parent)
            if detail := traps.repetition(url) or (family and self.traps.refusal(family)):
                return _alone(Result(lease, "skipped", Reason.TRAP, detail))
        return None

    def _within_budget(self, visit: Visit, is_revisit: bool) -> Outcome:
        if not is_revisit and (reason := self._budget.reserve(visit.options)):
            return _alone(Result(visit.lease, "skipped", reason))
        result = None
        try:
            result, links = self._consult_robots(visit)
        except HostDown as down:
            result, links = _alone(Result(visit.lease, "failed", down.reason, "for longer than PGCRAWL_OUTAGE_SECONDS"))
        except SpiderError as error:
            result, links = _alone(Result(visit.lease, "failed", reason_of(error), printable(error)))
        finally:
            if not is_revisit:
                self._budget.settle(stored=result is not None and result.state == "done")
        return result, links

    def _consult_robots(self, visit: Visit) -> Outcome:
        lease, url, options = visit.lease, visit.url, visit.options
        seeks_sitemaps = options.sitemaps and lease.depth == 0 and lease.kind != Kind.SITEMAP
        rules = self._robots.rules_for(url) if seeks_sitemaps or not options.ignore_robots else None
        if isinstance(rules, Exchange) and not options.ignore_robots:
            return self._fall_back(visit, rules) or _alone(failure(lease, rules, options))
        if isinstance(rules, Rules) and not options.ignore_robots and not rules.allows(url):
            result, links = _alone(Result(lease, "skipped", Reason.ROBOTS_DISALLOWED))
        else:
            result, links = self._fetch(visit, is_first_request=not isinstance(rules, Rules))
        if seeks_sitemaps and isinstance(rules, Rules):
            home = urls.Resolver(url._replace(href=url.origin + "/", target="/"))
            named = resolve_links(home, rules.sitemaps or ["/sitemap.xml"])
            links = itertools.chain(self.links.sitemaps(lease, named, options, anywhere=True), links)
        return result, links

    def _fall_back(self, visit: Visit, first: Exchange) -> Outcome | None:
        """A seed that was written without a scheme is tried over http, if https does not answer."""
        lease = visit.lease
        if lease.kind != Kind.BARE or first.reason not in NO_HTTPS or first.during_outage:
            return None
        plain = urls.normalise(lease.url.replace("https:", "http:", 1))
        assert plain is not None
        link = self.links.hop(lease, lease._replace(url=plain.href, hops=1), plain, visit.options)
        return Result(lease, "skipped", Reason.NO_HTTPS, first.detail), iter([link])

    def _fetch(self, visit: Visit, *, is_first_request: bool) -> Outcome:
        exchange, last = self._fetcher.request(visit)
        if is_first_request and (fallback := self._fall_back(visit, exchange)):
            return fallback
        visit.response = response = exchange.response
        if visit.lease.kind == Kind.SITEMAP and response is not None and response.status_code < 300:
            reason = self._scope.refusal(visit.url, 1, 0, visit.options)
            if reason and not sitemap.is_sitemap(response.content):
                return _alone(Result(visit.lease, "skipped", reason, "it was named as a sitemap, but is none"))
        return self._fetcher.conclude(visit, exchange, last)


def _alone(result: Result) -> Outcome:
    return result, iter(())
