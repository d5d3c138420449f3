"""Turns the URLs that a page points to into rows for the frontier."""

from collections.abc import Iterable, Iterator

from models.options import CrawlOptions
from models.reasons import Reason
from models.records import Kind, Lease, Link
from tasks.extract import decoding
from tasks.extract.document import Document
from tasks.fetch.exchange import HttpRequest, with_referrer
from tasks.policy.identity import digest_of
from tasks.policy.referrers import DEFAULT_POLICY, referrer
from tasks.policy.rendering import keeps_routes
from tasks.policy.scope import Scope, covering_domains
from tasks.policy.urls import MAX_URL_LENGTH, Resolver, Url, resolver_for, split, split_routed
from tasks.spider.messages import DEFAULT_CALLBACK, RequestGroup, SpiderRequest

_REMEMBERED = 2000
_MAX_STORED_URL = 4 * MAX_URL_LENGTH
_FOR_ONE_LINK = (Reason.NOFOLLOW, Reason.UNSAFE)  # another link to the URL may change its fate

Refused = dict[str, tuple[Reason, str]]  # by URL, with the detail


def page_resolver(url: Url, document: Document, *, routes: bool = False) -> Resolver:
    return resolver_for(url, document.base, decoding.query_encoding(document.charset), routes=routes)


def resolve_links(resolver: Resolver, references: Iterable[str]) -> list[Url]:
    found = {target.href: target for target in resolver.resolve_all(references) if target}
    return [target for href, target in found.items() if len(href) <= _MAX_STORED_URL]


def under_referrer_policy(links: Iterator[Link], page: Url, policy: str, options: CrawlOptions) -> Iterator[Link]:
    """A link's row holds its Referer only where the page's own policy differs from the default."""

    def marked(link: Link) -> Link:
        if (target := split(link.url)) and (value := referrer(page, target, policy)) != referrer(page, target):
            link.headers = with_referrer(link.headers, value, options)
        return link

    return links if policy == DEFAULT_POLICY else map(marked, links)


def _carrying(link: Link, request: Lease | SpiderRequest) -> Link:
    link.priority, link.callback, link.errback = request.priority, request.callback, request.errback
    link.method, link.headers, link.meta = request.method, request.headers, request.meta
    link.body, link.repeat = request.body.hex() if request.body else None, request.repeat or None
    return link


class LinkMaker:
    def __init__(self, crawl: str, domain: str, scope: Scope) -> None:
        self._crawl, self._domain, self._scope = crawl, domain, scope
        self._committed: dict[str, int] = {}  # URL to depth; most of a page's links were on the page before
        self._committed_assets: set[str] = set()

    def remember(self, links: list[Link]) -> None:
        """Only once they are committed: a link in a result that is refused must be sent again by the next page."""
        if len(self._committed) > _REMEMBERED:
            self._committed, self._committed_assets = {}, set()
        self._committed_assets.update(link.url for link in links[:_REMEMBERED] if link.kind == Kind.ASSET)
        plain = (link for link in links[:_REMEMBERED] if link.method == "GET" and not (link.body or link.repeat))
        self._committed.update((link.url, link.depth) for link in plain if link.reason not in _FOR_ONE_LINK)

    def children(
        self, page: Lease, targets: list[Url], options: CrawlOptions, *, nofollow: bool, refused: Refused
    ) -> Iterator[Link]:
        depth, committed = page.depth + 1, self._committed
        for target in targets if self._is_followed(page, options) else ():
            if committed.get(target.href, depth + 1) > depth or target.href in refused:
                link = self._link(target, digest_of(target, options.ignore_params), depth, 0, page, options)
                # These go before any other reason, or a change of the scope or the depth would reopen it.
                if refusal := refused.get(target.href):
                    (link.reason, link.detail), link.needs_root = refusal, None
                elif nofollow:
                    link.reason, link.needs_root = Reason.NOFOLLOW, None
                yield link

    def _is_followed(self, page: Lease, options: CrawlOptions) -> bool:
        if page.kind == Kind.SITEMAP:
            return True
        is_external = options.external_links and (url := split(page.url)) and self._scope.is_external(url, options)
        return not (options.skip_links or is_external)

    def sitemaps(self, page: Lease, targets: list[Url], options: CrawlOptions, *, anywhere: bool) -> Iterator[Link]:
        """robots.txt may name a sitemap on any host, but an index only those within the crawl's scope."""
        if not (self._is_followed(page, options) or (anywhere and options.sitemaps)):
            return
        for target in targets:
            if self._committed.get(target.href) != 0:
                link = self._link(target, digest_of(target, options.ignore_params), 0, page.hops + 1, page, options)
                link.kind, link.priority = Kind.SITEMAP, -options.pages_first
                if not anywhere and target.domain != self._domain and options.scope != "any":
                    link.needs_root = covering_domains(target.domain, options.scope)
                yield link

    def hop(self, page: Lease, request: HttpRequest, options: CrawlOptions) -> Link:
        """The page's redirect."""
        target, method, headers, body = request
        digest = digest_of(target, options.ignore_params, method, body, page.repeat)
        link = self._link(target, digest, page.depth, page.hops + 1, page, options, page.kind == Kind.ASSET)
        link.kind, link.redirected = None if page.kind == Kind.BARE else page.kind, True
        priority = page.priority + options.pages_first
        return _carrying(link, page._replace(method=method, headers=headers, body=body, priority=priority))

    def assets(self, page: Lease, targets: list[Url], options: CrawlOptions) -> Iterator[Link]:
        for target in targets:
            if target.href not in self._committed_assets:
                link = self._link(
                    target, digest_of(target, options.ignore_params), page.depth + 1, 0, page, options, True
                )
                link.kind = Kind.ASSET
                yield link

    def requests(self, page: Lease, groups: Iterable[RequestGroup], options: CrawlOptions) -> Iterator[Link]:
        """A spider's requests."""
        depth, deferred = page.depth + 1, options.deferred_callbacks
        may_defer = (page.callback or DEFAULT_CALLBACK) not in deferred
        for request, hrefs in groups:
            # On a revisit, a known request may get another callback or meta.
            is_plain = request.method == "GET" and not (request.body or request.repeat or options.recrawl_seconds)
            committed = self._committed if is_plain else {}
            read = split_routed if keeps_routes(options, request.meta) else split
            for href in dict.fromkeys(hrefs):
                if committed.get(href, depth + 1) > depth and len(href) <= _MAX_STORED_URL and (target := read(href)):
                    digest = digest_of(target, options.ignore_params, request.method, request.body, request.repeat)
                    link = _carrying(self._link(target, digest, depth, 0, page, options), request)
                    if link.reason is None and may_defer and (request.callback or DEFAULT_CALLBACK) in deferred:
                        link.reason = Reason.DEFERRED
                    yield link

    def without_page(self, groups: Iterable[RequestGroup], depth: int, options: CrawlOptions) -> Iterator[Link]:
        """A spider's requests that no page led to. At depth 0 they are seeds."""
        for link in self.requests(Lease("", "", depth=depth - 1), groups, options):
            link.seed, link.parent = link.url, None
            yield link

    def _link(
        self,
        target: Url,
        digest: str,
        depth: int,
        hops: int,
        page: Lease,
        options: CrawlOptions,
        is_asset: bool = False,
    ) -> Link:
        reason = self._scope.refusal(target, depth, hops, options, is_asset, as_leaf=True)
        link = Link(self._crawl, target.domain, digest, target.href, depth, page.seed, page.url, reason, hops=hops)
        may_leave = is_asset or options.check_links or options.external_links
        is_bound = options.scope != "any" and depth > 0 and not may_leave
        if link.domain != self._domain and is_bound and reason is not Reason.URL_TOO_LONG:
            link.needs_root = covering_domains(link.domain, options.scope)
        return link
