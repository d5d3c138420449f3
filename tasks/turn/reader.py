"""What a response leads to: a redirect's target, a sitemap's entries, or a page's links."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from requests import Response

from models.options import CrawlOptions
from models.reasons import Reason
from models.records import Fetch, Kind, Lease, Link, Result
from tasks.extract import decoding, sitemap
from tasks.extract.assets import css_references
from tasks.fetch import codings
from tasks.fetch.allowance import Allowance
from tasks.fetch.memory import Hold
from tasks.policy.rendering import RenderOptions
from tasks.policy.robots import forbids_following
from tasks.policy.scope import root_of
from tasks.policy.traps import Family, Traps
from tasks.policy.urls import Resolver, Url
from tasks.turn import redirects
from tasks.turn.callbacks import Callbacks
from tasks.turn.links import LinkMaker, page_resolver, resolve_links
from tasks.turn.parser import Parser
from tasks.turn.renderer import Rendered

_CRASHES_BEFORE_ISOLATION = 2
_BYTES_PER_LINK = 500


@dataclass(slots=True)
class Visit:
    lease: Lease
    url: Url
    options: CrawlOptions
    hold: Hold
    render_options: RenderOptions
    family: Family | None = None  # set if the URL may be part of a trap
    is_leaf: bool = False  # outside the crawl's bounds, so its links are not followed
    sent_headers: dict[str, str] = field(default_factory=dict)
    response: Response | None = None
    rendered: Rendered | None = None

    @property
    def may_be_sitemap(self) -> bool:
        if self.options.is_steered:
            return self.lease.kind == Kind.SITEMAP
        return (self.lease.depth == 0 or self.options.sitemaps) and not self.is_leaf

    @property
    def is_only_checked(self) -> bool:
        return self.is_leaf and self.lease.kind != Kind.ASSET

    @property
    def may_be_rendered(self) -> bool:
        return (
            self.render_options.mode != "never"
            and not self.is_leaf
            and self.lease.kind not in (Kind.ASSET, Kind.SITEMAP)
        )


class Reader:
    def __init__(self, links: LinkMaker, parser: Parser, traps: Traps, callbacks: Callbacks | None) -> None:
        self._links, self._parser, self._traps, self._callbacks = links, parser, traps, callbacks

    def read(self, visit: Visit, response: Response, result: Result, fetch: Fetch) -> Iterator[Link]:
        """Fills in the result and the fetch. The links are made only as they are taken, since they may be very many."""
        links = self._follow(visit, response, result, fetch)
        if self._callbacks is None or visit.lease.kind in (Kind.ASSET, Kind.SITEMAP):
            return links
        if fetch.location:
            result.items = b"[]"
            return links
        return itertools.chain(self._callbacks.on_response(result, response, visit.options), links)

    def handles(self, status: int) -> bool:
        return self._callbacks is not None and status in self._callbacks.handled_statuses

    def _follow(self, visit: Visit, response: Response, result: Result, fetch: Fetch) -> Iterator[Link]:
        if target := redirects.redirect_target(visit.url, response):
            return self._hop(visit, response.status_code, target, result, fetch)
        if response.status_code < 300 and visit.may_be_sitemap and sitemap.is_sitemap(response.content):
            return self._sitemap(visit, response.content, result, fetch)
        if 300 <= response.status_code < 400 and "location" in response.headers:
            result.detail = "its Location cannot be followed"
        if visit.options.assets and fetch.content_type == "text/css" and not visit.is_only_checked:
            return self._style_sheet(visit, response, fetch)
        if decoding.is_html(fetch.content_type, response.content):
            return self._page(visit, response, result, fetch)
        return iter(())

    def _style_sheet(self, visit: Visit, response: Response, fetch: Fetch) -> Iterator[Link]:
        css = decoding.decode_text(response.content, response.headers["content-type"])
        targets = self._resolve(visit, Resolver(visit.url), css_references(css), fetch)
        return self._links.assets(visit.lease, targets, visit.options)

    def _hop(self, visit: Visit, status: int, target: Url, result: Result, fetch: Fetch) -> Iterator[Link]:
        lease = visit.lease
        link = self._links.hop(lease, redirects.next_hop(lease, visit.url, status, target), target, visit.options)
        fetch.location = target.href
        if lease.depth == 0 and lease.kind != Kind.SITEMAP and link.reason is None:
            result.root = root_of(target, visit.options.scope, trusted=False)
        return iter([link])

    def _sitemap(self, visit: Visit, body: bytes, result: Result, fetch: Fetch) -> Iterator[Link]:
        allowance = Allowance(0, sitemap.MAX_SITEMAP_BYTES, visit.hold)
        for _ in range(sitemap.MAX_GZIP_LAYERS):
            if body.startswith(sitemap.GZIP_MAGIC):
                body = codings.decode(body, "gzip", allowance.collect)
        found = sitemap.read_sitemap(body)
        references = list(itertools.islice(found.references, sitemap.MAX_SITEMAP_URLS))
        if next(found.references, None) is not None:
            result.state, result.reason = "failed", Reason.TOO_LARGE
            result.detail = f"only the sitemap's first {len(references):,} URLs were taken"
        base = Resolver(visit.url).resolve(found.base or "") or visit.url
        targets = self._resolve(visit, Resolver(base), references, fetch)
        if found.is_index:
            return self._links.sitemaps(visit.lease, targets, visit.options, anywhere=False)
        return self._links.children(visit.lease, targets, visit.options, nofollow=False)

    def _page(self, visit: Visit, response: Response, result: Result, fetch: Fetch) -> Iterator[Link]:
        lease, url, options, family = visit.lease, visit.url, visit.options, visit.family
        document = self._parser.read(
            response.content,
            response.headers.get("content-type"),
            with_content=family is not None,
            with_assets=options.assets,
            isolated=lease.crashes >= _CRASHES_BEFORE_ISOLATION,
        )
        fetch.charset, fetch.title = document.charset, document.title
        if response.status_code >= 400 or visit.is_leaf:
            return iter(())  # an error page's relative links lead to more error pages, without end
        resolver = page_resolver(url, document)
        onward, references = redirects.refresh_targets(url, resolver, response, document.refreshes)
        if visit.rendered and visit.rendered.moves_to and not onward:
            if redirects.is_only_a_stop(response):
                onward = visit.rendered.moves_to
            else:
                references.append(visit.rendered.moves_to.href)
        targets = self._resolve(visit, resolver, document.references + references, fetch)
        if family:
            self._traps.observe(url, family, document.texts, document.images, targets)
        nofollow = document.nofollow or forbids_following(response.headers.get("x-robots-tag", ""))
        followed = [] if options.is_steered else targets
        links = self._links.children(lease, followed, options, nofollow=nofollow and not options.ignore_robots)
        if document.assets:
            assets = self._resolve(visit, resolver, document.assets, fetch)
            links = itertools.chain(self._links.assets(lease, assets, options), links)
        return itertools.chain(self._hop(visit, 303, onward, result, fetch), links) if onward else links

    def _resolve(self, visit: Visit, resolver: Resolver, references: list[str], fetch: Fetch) -> list[Url]:
        visit.hold.take(len(references) * _BYTES_PER_LINK)
        targets = resolve_links(resolver, references)
        hrefs = [target.href for target in targets]
        fetch.links = list(dict.fromkeys(fetch.links + hrefs)) if fetch.links else hrefs
        return targets
