"""What a response leads to: a redirect's target, a sitemap's entries, or a page's links."""

import contextlib
import dataclasses
import itertools
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from requests import Response

from models.reasons import REL_NOFOLLOW, Reason
from models.records import Fetch, Link, Result
from models.settings import get_settings
from tasks.extract import decoding, document, sitemap
from tasks.extract.assets import css_references
from tasks.extract.relations import Target, header_links
from tasks.fetch import codings
from tasks.fetch.allowance import Allowance
from tasks.fetch.exchange import LEAST_CONTENT, HttpRequest, as_sent, redirect_target, refresh_targets, with_referrer
from tasks.page.caution import Caution
from tasks.page.links import LinkMaker, Refused, page_resolver, resolve_links
from tasks.page.visit import Visit
from tasks.policy.referrers import page_policy, referrer
from tasks.policy.rendering import keeps_routes
from tasks.policy.robots import forbids_following
from tasks.policy.scope import root_of
from tasks.policy.traps import Traps
from tasks.policy.urls import Resolver, Url, resolver_for
from tasks.render import auto
from tasks.system import clock, liveness, subprocesses

_CRASHES_BEFORE_ISOLATION = 2
_NAMING_ASSETS = ("text/css", "image/svg+xml")
_COMPARED = 64 * 1024
_BYTES_PER_LINK = 500
_LARGE_PAGE = 512 * 1024
# A tree takes many times its page's size, so a worker builds one large tree at a time.
_large_page_lock = threading.Lock()


class Watchdog:
    """Knows when the HTML parser has hung in one of a turn's threads."""

    def __init__(self) -> None:
        self._started: dict[int, float] = {}

    @contextlib.contextmanager
    def watching(self, size: int, *, can_hang: bool = True) -> Iterator[None]:
        # The timeout keeps a parser that has hung from stopping every other large page.
        is_locked = size > _LARGE_PAGE and _large_page_lock.acquire(timeout=get_settings().parse_seconds)
        liveness.note()
        try:
            if can_hang:
                self._started[threading.get_ident()] = clock.now()
            yield
        finally:
            self._started.pop(threading.get_ident(), None)
            if is_locked:
                _large_page_lock.release()

    def hung_threads(self) -> int:
        return sum(clock.now() - began > get_settings().parse_seconds for began in self._started.copy().values())

    def is_changed_by_rendering(self, url: Url, plain: str, rendered: str) -> bool:
        with self.watching(max(len(plain), len(rendered))):
            return auto.is_changed(url, plain, rendered)


class Parser:
    def __init__(self, links: LinkMaker, watchdog: Watchdog, traps: Traps, caution: Caution) -> None:
        self._links, self._watchdog, self._traps, self._caution = links, watchdog, traps, caution

    def links(self, visit: Visit, response: Response, result: Result, fetch: Fetch) -> Iterator[Link]:
        """Also fills in the result and the fetch."""
        if target := redirect_target(visit.url, response, routes=visit.may_be_rendered):
            if visit.handles_http:
                fetch.location = target.href
                return iter(())
            if visit.place:
                self._traps.facets.observe_redirect(visit.place, target)
            return self._hop(visit, visit.request.redirected(response.status_code, target), result, fetch)
        visit.referrer_policy = page_policy(response.headers.get("referrer-policy", ""))
        links = self._body(visit, response, result, fetch)
        if "link" in response.headers and response.status_code < 300 and visit.is_page and not visit.is_leaf:
            return itertools.chain(links, self._header(visit, response, fetch))
        return links

    def _body(self, visit: Visit, response: Response, result: Result, fetch: Fetch) -> Iterator[Link]:
        if response.status_code < 300 and visit.may_be_sitemap and sitemap.is_sitemap(response.content):
            return self._sitemap(visit, response.content, result, fetch)
        if 300 <= response.status_code < 400 and "location" in response.headers:
            result.detail = "its Location cannot be followed"
        if visit.options.assets and fetch.content_type in _NAMING_ASSETS and not visit.is_only_checked:
            return self._assets_of_asset(visit, response, fetch)
        if decoding.is_html(fetch.content_type, response.content):
            return self._page(visit, response, result, fetch)
        if visit.place and response.status_code < 300:  # such as a list's export
            self._traps.facets.observe(visit.place, [fetch.sha256 or visit.url.href], [])
        return iter(())

    def _assets_of_asset(self, visit: Visit, response: Response, fetch: Fetch) -> Iterator[Link]:
        if fetch.content_type == "text/css":
            references = css_references(decoding.decode_text(response.content, response.headers["content-type"]))
        else:
            references = self.document(visit, response).assets
        targets = self._resolve(visit, Resolver(visit.url), references, fetch)
        return self._links.assets(visit.lease, targets, visit.options)

    def _refresh(self, visit: Visit, target: Url, result: Result, fetch: Fetch) -> Iterator[Link]:
        """It counts as a redirect, but here the page itself is the referrer."""
        request = visit.request.redirected(303, target)
        others = {name: value for name, value in (request.headers or {}).items() if name.lower() != "referer"}
        headers = with_referrer(others or None, referrer(visit.url, target, visit.referrer_policy), visit.options)
        return self._hop(visit, request._replace(headers=headers), result, fetch)

    def _hop(self, visit: Visit, request: HttpRequest, result: Result, fetch: Fetch) -> Iterator[Link]:
        link, target = self._links.hop(visit.lease, request, visit.options), request.url
        fetch.location = target.href
        if visit.is_seed and link.reason is None:
            result.root = root_of(target, visit.options.scope, trusted=False)
        return iter([link])

    def _sitemap(self, visit: Visit, body: bytes, result: Result, fetch: Fetch) -> Iterator[Link]:
        allowance = Allowance(0, sitemap.MAX_SITEMAP_BYTES, visit.hold)
        for _ in range(sitemap.MAX_GZIP_LAYERS):
            if body.startswith(sitemap.GZIP_MAGIC):
                body = codings.decode(body, "gzip", allowance.collect)
        found: dict[Target, dict[str, None]] = defaultdict(dict)
        counts = Counter[bool]()
        for target, reference, is_listed in sitemap.read_sitemap(body, visit.url):
            if reference in found[target] or (target is Target.ASSET and not visit.options.assets):
                continue
            counts[is_listed] += 1
            if counts[is_listed] <= sitemap.MAX_SITEMAP_URLS:
                found[target][reference] = None
            elif is_listed:
                result.state, result.reason = "failed", Reason.TOO_LARGE
                result.detail = f"only the sitemap's first {sitemap.MAX_SITEMAP_URLS:,} URLs were taken"
                break
            else:
                result.detail = f"only its first {sitemap.MAX_SITEMAP_URLS:,} translations and files were taken"
        return self._related(visit, Resolver(visit.url), found, fetch, nofollow=False)

    def _header(self, visit: Visit, response: Response, fetch: Fetch) -> Iterator[Link]:
        options, found = visit.options, defaultdict[Target, list[str]](list)
        wanted = {Target.PAGE: not options.is_steered, Target.ASSET: options.assets, Target.SITEMAP: options.sitemaps}
        for target, reference in header_links(as_sent(response.headers["link"])):
            found[target] += [reference] if wanted[target] else []
        if visit.family and found[Target.PAGE] and not fetch.charset:  # an API may name a next page for ever
            onward = resolve_links(Resolver(visit.url), found[Target.PAGE])
            self._traps.observe(visit.url, visit.family, [response.content[:_COMPARED].decode("latin-1")], [], onward)
        nofollow = forbids_following(response.headers.get("x-robots-tag", "")) or visit.is_nofollow
        return self._related(visit, Resolver(visit.url), found, fetch, nofollow=nofollow and not options.ignore_robots)

    def _related(
        self, visit: Visit, resolver: Resolver, found: Mapping[Target, Iterable[str]], fetch: Fetch, *, nofollow: bool
    ) -> Iterator[Link]:
        for_pages = resolver_for(visit.url, routes=keeps_routes(visit.options))
        pages, sitemaps, assets = (
            self._resolve(visit, for_pages if one is Target.PAGE else resolver, list(found.get(one, ())), fetch)
            for one in Target
        )
        return itertools.chain(
            self._links.sitemaps(visit.lease, [] if nofollow else sitemaps, visit.options, anywhere=False),
            self._links.children(visit.lease, pages, visit.options, nofollow=nofollow, refused={}),
            self._links.assets(visit.lease, assets, visit.options),
        )

    def _page(self, visit: Visit, response: Response, result: Result, fetch: Fetch) -> Iterator[Link]:
        lease, url, options, family = visit.lease, visit.url, visit.options, visit.family
        page = visit.document or self.document(visit, response)
        fetch.charset, fetch.title = page.charset, page.title
        if page.referrer_policy:
            visit.referrer_policy = page_policy(visit.referrer_policy, page.referrer_policy)
        if response.status_code >= 400 or visit.is_leaf:
            return iter(())  # an error page's relative links lead to more error pages, without end
        resolver = page_resolver(url, page, routes=keeps_routes(options))
        onward, references = refresh_targets(url, resolver, response, page.refreshes)
        if onward and visit.rendered and visit.render_options.is_interactive:  # a hop would do the actions again
            references, onward = [*references, onward.href], None
        if visit.rendered and visit.rendered.moves_to and not onward:
            if len(document.visible_text(response.content.decode())) < LEAST_CONTENT:
                onward = visit.rendered.moves_to
            else:
                references.append(visit.rendered.moves_to.href)
        targets = self._resolve(visit, resolver, page.references + references, fetch)
        if family:
            self._traps.observe(url, family, page.texts, page.images, targets, visit.place)
        visit.is_nofollow = nofollow = page.nofollow or forbids_following(response.headers.get("x-robots-tag", ""))
        followed = [] if options.is_steered else targets
        refused = self._refused(visit, page, resolver, followed) if visit.is_logged_in or options.obey_nofollow else {}
        links = self._links.children(
            lease, followed, options, nofollow=nofollow and not options.ignore_robots, refused=refused
        )
        if visit.place and (priorities := self._traps.facets.observe(visit.place, page.texts, targets)):
            links = (dataclasses.replace(link, priority=priorities.get(link.url, 0)) for link in links)
        if page.assets:
            assets = self._resolve(visit, page_resolver(url, page), page.assets, fetch)
            links = itertools.chain(self._links.assets(lease, assets, options), links)
        if page.sitemaps and options.sitemaps:
            feeds = {Target.SITEMAP: page.sitemaps}
            nofollow = nofollow and not options.ignore_robots
            links = itertools.chain(
                self._related(visit, page_resolver(url, page), feeds, fetch, nofollow=nofollow), links
            )
        if onward is None or visit.handles_http:
            return links
        return itertools.chain(self._refresh(visit, onward, result, fetch), links)

    def _refused(self, visit: Visit, page: document.Document, resolver: Resolver, targets: list[Url]) -> Refused:
        refused: Refused = {}
        if marked := set(page.nofollow_references):
            plain = {url.href for url in resolve_links(resolver, (one for one in page.references if one not in marked))}
            hrefs = {url.href for url in resolve_links(resolver, marked)} - plain
            refused = dict.fromkeys(hrefs, (Reason.NOFOLLOW, REL_NOFOLLOW))
        unsafe = self._caution.of_links(visit, resolver, page.labelled, targets)
        return refused | {href: (Reason.UNSAFE, detail) for href, detail in unsafe.items()}

    def document(self, visit: Visit, response: Response) -> document.Document:
        """A URL that was in hand when workers died is parsed in a process of its own."""
        body, is_isolated = response.content, visit.lease.crashes >= _CRASHES_BEFORE_ISOLATION
        wanted = (visit.family is not None, visit.options.assets, visit.options.obey_nofollow, visit.is_logged_in)
        arguments = (body, response.headers.get("content-type"), *wanted)
        with self._watchdog.watching(len(body), can_hang=not is_isolated):
            if is_isolated:
                return subprocesses.call_once(document.read_document, *arguments, seconds=get_settings().parse_seconds)
            return document.read_document(*arguments)

    def _resolve(self, visit: Visit, resolver: Resolver, references: list[str], fetch: Fetch) -> list[Url]:
        visit.hold.take(len(references) * _BYTES_PER_LINK)
        targets = resolve_links(resolver, references)
        hrefs = [target.href for target in targets]
        fetch.links = list(dict.fromkeys(fetch.links + hrefs)) if fetch.links else hrefs
        return targets
