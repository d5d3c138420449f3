"""One URL's way from lease to result: scope, budget, robots.txt, fetch, parse."""

import hashlib
from collections.abc import Callable

from requests import Response

from models.compression import compress
from models.options import CrawlOptions
from models.reasons import Reason
from models.records import Briefing, Fetch, Lease, Result, RobotsFile
from tasks.extract import decoding
from tasks.extract.isolated import ParserCrashed
from tasks.fetch.memory import Hold
from tasks.policy import retries, urls
from tasks.policy.requests import without_secrets
from tasks.policy.scope import Scope, root_of
from tasks.turn.budget import DomainBudget
from tasks.turn.client import Client, Exchange, HostDown, prepare
from tasks.turn.gate import Gate
from tasks.turn.links import LinkMaker, resolve_links
from tasks.turn.parser import Parser
from tasks.turn.redirects import next_hop, redirect_target
from tasks.turn.robots import Robots

_CRASHES_BEFORE_ISOLATION = 2


class Visitor:
    def __init__(self, domain: str, gate: Gate, briefing: Briefing, save_robots: Callable[[RobotsFile], None]) -> None:
        self._gate = gate
        self._scope = Scope(domain, briefing.roots)
        self._budget = DomainBudget(briefing.pages, briefing.seconds)
        self.client = Client(gate, briefing.roots)
        self.parser = Parser()
        self.links = LinkMaker(gate.terms.crawl, domain, self._scope)
        self._robots = Robots(gate, self.client, briefing.robots, save_robots)

    def visit(self, lease: Lease, hold: Hold) -> Result:
        """Raises TurnOver when the URL has to wait for a later turn."""
        options, url = self._gate.terms.options, urls.split(lease.url)
        if url is None:
            return Result(lease, "skipped", Reason.INVALID_URL)
        if lease.depth == 0:
            self._scope.add(root_of(url, options.scope, trusted=False))  # it may be newer than the briefing
        if reason := self._scope.refusal(url, lease.depth, lease.hops, options) or self._budget.reserve(options):
            return Result(lease, "skipped", reason)
        result = None
        try:
            result = self._fetch(lease, url, options, hold)
        except HostDown:
            result = Result(lease, "failed", Reason.HOST_DOWN, "no answer for longer than PGCRAWL_OUTAGE_SECONDS")
        finally:
            self._budget.settle(stored=result is not None and result.state == "done")
        return result

    def _fetch(self, lease: Lease, url: urls.Url, options: CrawlOptions, hold: Hold) -> Result:
        rules = self._robots.rules_for(url)
        if isinstance(rules, Exchange):
            return _failure(lease, rules, options)
        if not rules.allows(url):
            return Result(lease, "skipped", Reason.ROBOTS_DISALLOWED)
        request = prepare(url.href, options, lease.method, lease.headers, lease.body)
        exchange = self.client.send(request, hold=hold)
        sent = without_secrets({name: str(value) for name, value in request.headers.items()})
        fetch = Fetch(exchange.started, exchange.seconds, sent)
        result = _failure(lease, exchange, options) if exchange.reason else Result(lease, "done", charged=True)
        if exchange.reason is not Reason.ADDRESS_REFUSED:
            result.fetch = fetch
        if (response := exchange.response) is not None:
            fetch.status, fetch.headers = response.status_code, dict(response.headers.lower_items())
            fetch.content_type = decoding.media_type(fetch.headers.get("content-type"))
            if result.state != "pending":
                fetch.sha256, fetch.size = hashlib.sha256(response.content).hexdigest(), len(response.content)
                result.compressed_body = compress(response.content)
            if result.state == "done":
                self._read(result, fetch, url, response, options)
        return result

    def _read(self, result: Result, fetch: Fetch, url: urls.Url, response: Response, options: CrawlOptions) -> None:
        lease, body = result.lease, response.content
        if target := redirect_target(url, response):
            fetch.location = target.href
            result.links = [self.links.hop(lease, next_hop(lease, url, response.status_code, target), target, options)]
            if lease.depth == 0 and result.links[0].reason is None:
                result.root = root_of(target, options.scope, trusted=False)
        elif decoding.is_html(fetch.content_type, body):
            fetch.charset = decoding.sniff_charset(body, response.headers.get("content-type"))
            try:
                document = self.parser.read(body, fetch.charset, isolated=lease.crashes >= _CRASHES_BEFORE_ISOLATION)
            except ParserCrashed as crash:
                result.state, result.reason, result.detail = "failed", Reason.CRASHED, str(crash)
                return
            fetch.title = document.title
            # An error page's relative links lead to more error pages, without end.
            if response.status_code < 400:
                targets = resolve_links(url, document)
                fetch.links = [target.href for target in targets]
                result.links = self.links.children(lease, targets, options)


def _failure(lease: Lease, exchange: Exchange, options: CrawlOptions) -> Result:
    reason, detail = exchange.reason, exchange.detail
    if reason is Reason.ADDRESS_REFUSED:
        return Result(lease, "skipped", reason, detail)
    if exchange.during_outage:
        return Result(lease, "pending", reason, detail, retry_in=retries.back_off(1))
    if reason is Reason.TOO_LARGE or lease.attempts >= options.retries:
        return Result(lease, "failed", reason, detail, charged=True)
    return Result(lease, "pending", reason, detail, charged=True, retry_in=retries.back_off(lease.attempts + 1))
