"""Turns the URLs that a page points to into rows for the frontier."""

from models.options import CrawlOptions
from models.reasons import Reason
from models.records import Lease, Link
from tasks.extract.document import Document
from tasks.policy.scope import Scope, covering_domains
from tasks.policy.urls import MAX_URL_LENGTH, Resolver, Url, request_digest

_REMEMBERED = 2000
_MAX_STORED_URL = 4 * MAX_URL_LENGTH


def resolve_links(url: Url, document: Document) -> list[Url]:
    resolver = Resolver(url)
    if document.base and (base := resolver.resolve(document.base)):
        resolver = Resolver(base)
    found = dict.fromkeys(map(resolver.resolve, document.references))
    return [target for target in found if target and len(target.href) <= _MAX_STORED_URL]


class LinkMaker:
    def __init__(self, crawl: str, domain: str, scope: Scope) -> None:
        self._crawl, self._domain, self._scope = crawl, domain, scope
        self._committed: dict[str, int] = {}  # URL to depth; most of a page's links were on the page before

    def remember(self, links: list[Link]) -> None:
        """Only once they are committed: a link in a result that is refused must be sent again by the next page."""
        if len(self._committed) > _REMEMBERED:
            self._committed = {}
        self._committed.update((link.url, link.depth) for link in links[:_REMEMBERED] if link.method == "GET")

    def children(self, page: Lease, targets: list[Url], options: CrawlOptions) -> list[Link]:
        depth, committed = page.depth + 1, self._committed
        return [
            self._link(target, request_digest("GET", target.href), depth, 0, page, options)
            for target in targets
            if committed.get(target.href, depth + 1) > depth
        ]

    def hop(self, page: Lease, hop: Lease, target: Url, options: CrawlOptions) -> Link:
        link = self._link(target, request_digest(hop.method, hop.url, hop.body), hop.depth, hop.hops, page, options)
        link.priority, link.callback, link.meta = hop.priority, hop.callback, hop.meta
        link.method, link.headers, link.body = hop.method, hop.headers, hop.body.hex() if hop.body else None
        return link

    def _link(self, target: Url, digest: str, depth: int, hops: int, page: Lease, options: CrawlOptions) -> Link:
        reason = self._scope.refusal(target, depth, hops, options)
        link = Link(self._crawl, target.domain, digest, target.href, depth, page.seed, page.url, reason, hops=hops)
        if link.domain != self._domain and options.scope != "any" and depth > 0 and reason is not Reason.URL_TOO_LONG:
            link.needs_root = covering_domains(link.domain, options.scope)
        return link
