"""One URL's way from lease to result: scope, traps, budget, robots.txt, fetch, read."""

import hashlib
import itertools
from collections.abc import Callable, Iterator

from requests import RequestException, Response

from models.compression import compress
from models.options import CrawlOptions
from models.reasons import Reason
from models.records import Briefing, Fetch, Kind, Lease, Link, Result, RobotsFile
from tasks.extract import decoding, sitemap
from tasks.extract.isolated import ParserCrashed
from tasks.fetch.allowance import Larger
from tasks.fetch.errors import reason_for
from tasks.fetch.memory import Hold
from tasks.policy import retries, traps, urls
from tasks.policy.requests import without_cookie_values, without_secrets
from tasks.policy.robots import Rules
from tasks.policy.scope import Scope, root_of
from tasks.turn.budget import DomainBudget
from tasks.turn.client import Client, Exchange, HostDown, prepare
from tasks.turn.gate import Gate
from tasks.turn.links import LinkMaker, resolve_links
from tasks.turn.parser import Parser
from tasks.turn.reader import Reader, Visit
from tasks.turn.robots import Robots

_SITEMAP_SIZE = Larger(sitemap.MAX_SITEMAP_BYTES, sitemap.is_sitemap)
_NO_HTTPS = (Reason.CONNECTION_ERROR, Reason.TLS_ERROR, Reason.TIMEOUT)
_FINAL = (Reason.TOO_LARGE, Reason.BLOCKED)

Outcome = tuple[Result, Iterator[Link]]


class Visitor:
    def __init__(self, domain: str, gate: Gate, briefing: Briefing, save_robots: Callable[[RobotsFile], None]) -> None:
        self._gate = gate
        self._scope = Scope(domain, briefing.roots)
        self._budget = DomainBudget(briefing.pages, briefing.seconds)
        self.client = Client(gate, briefing.roots)
        self.parser = Parser()
        self.links = LinkMaker(gate.terms.crawl, domain, self._scope)
        self.traps = traps.Traps(briefing.traps)
        self._reader = Reader(self.links, self.parser, self.traps)
        self._robots = Robots(gate, self.client, briefing.robots, save_robots)

    def visit(self, lease: Lease, hold: Hold) -> Outcome:
        """Raises TurnOver when the URL has to wait for a later turn."""
        options, url = self._gate.terms.options, urls.split(lease.url)
        if url is None:
            return _alone(Result(lease, "skipped", Reason.INVALID_URL))
        if lease.depth == 0 and lease.kind != Kind.SITEMAP:
            # It may be newer than the briefing.
            root = root_of(url, options.scope, trusted=lease.hops == 0)
            self._scope.add(root)
            self.client.add_root(root)
        if reason := self._scope.refusal(url, lease.depth, lease.hops, options):
            return _alone(Result(lease, "skipped", reason))
        family = None
        if lease.depth > 0 and not options.allow_traps:
            family = traps.family_of(url, lease.parent)
            if detail := traps.repetition(url) or (family and self.traps.refusal(family)):
                return _alone(Result(lease, "skipped", Reason.TRAP, detail))
        if reason := self._budget.reserve(options):
            return _alone(Result(lease, "skipped", reason))
        result = None
        try:
            result, links = self._consult_robots(Visit(lease, url, options, hold, family))
        except HostDown as down:
            result, links = _alone(Result(lease, "failed", down.reason, "for longer than PGCRAWL_OUTAGE_SECONDS"))
        finally:
            self._budget.settle(stored=result is not None and result.state == "done")
        return result, links

    def _consult_robots(self, visit: Visit) -> Outcome:
        lease, url, options, *_ = visit
        seeks_sitemaps = options.sitemaps and lease.depth == 0 and lease.kind != Kind.SITEMAP
        rules = self._robots.rules_for(url) if seeks_sitemaps or not options.ignore_robots else None
        if isinstance(rules, Exchange) and not options.ignore_robots:
            return self._fall_back(visit, rules) or _alone(_failure(lease, rules, options))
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
        if lease.kind != Kind.BARE or first.reason not in _NO_HTTPS or first.during_outage:
            return None
        plain = urls.normalise(lease.url.replace("https:", "http:", 1))
        assert plain is not None
        link = self.links.hop(lease, lease._replace(url=plain.href, hops=1), plain, visit.options)
        return Result(lease, "skipped", Reason.NO_HTTPS, first.detail), iter([link])

    def _fetch(self, visit: Visit, *, is_first_request: bool) -> Outcome:
        lease, url, options, hold, _ = visit
        request = prepare(url.href, options, lease.method, lease.headers, lease.body)
        sent = without_secrets({name: str(value) for name, value in request.headers.items()})
        exchange = self.client.send(request, hold=hold, larger=_SITEMAP_SIZE if visit.may_be_sitemap else None)
        if is_first_request and (fallback := self._fall_back(visit, exchange)):
            return fallback
        result = _failure(lease, exchange, options) if exchange.reason else Result(lease, "done")
        if exchange.reason is Reason.ADDRESS_REFUSED:
            return _alone(result)
        result.fetch = fetch = Fetch(exchange.started, exchange.seconds, sent)
        if (response := exchange.response) is None:
            return _alone(result)
        is_page = response.status_code < 300 and lease.kind == Kind.SITEMAP and not sitemap.is_sitemap(response.content)
        if is_page and (reason := self._scope.refusal(url, 1, 0, options)):
            return _alone(Result(lease, "skipped", reason, "it was named as a sitemap, but is none"))
        _record(response, result, fetch)
        if result.state == "done":
            try:
                return result, self._reader.read(visit, response, result, fetch)
            except (ParserCrashed, RequestException) as error:
                reason = reason_for(error) if isinstance(error, RequestException) else Reason.CRASHED
                result.state, result.reason, result.detail = "failed", reason, str(error)
        return _alone(result)


def _alone(result: Result) -> Outcome:
    return result, iter(())


def _record(response: Response, result: Result, fetch: Fetch) -> None:
    fetch.status, fetch.headers = response.status_code, without_cookie_values(dict(response.headers.lower_items()))
    fetch.content_type = decoding.content_type(fetch.headers.get("content-type")).essence
    if result.state != "pending" and result.reason is not Reason.BLOCKED:
        fetch.sha256, fetch.size = hashlib.sha256(response.content).hexdigest(), len(response.content)
        result.compressed_body = compress(response.content)


def _failure(lease: Lease, exchange: Exchange, options: CrawlOptions) -> Result:
    reason, detail = exchange.reason, exchange.detail
    if reason is Reason.ADDRESS_REFUSED:
        return Result(lease, "skipped", reason, detail)
    if exchange.during_outage:
        return Result(lease, "pending", reason, detail, retry_in=retries.back_off(1))
    if reason in _FINAL or lease.attempts >= options.retries:
        return Result(lease, "failed", reason, detail, charged=True)
    return Result(lease, "pending", reason, detail, charged=True, retry_in=retries.back_off(lease.attempts + 1))
