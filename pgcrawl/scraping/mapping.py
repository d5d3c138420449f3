"""Lists a site's URLs from its sitemaps and the links of a few pages. Each request goes the way of a scrape's."""

import contextlib
import mimetypes
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from requests import Response

from models.reasons import Reason
from pgcrawl.scraping import map_parsing
from pgcrawl.scraping.map_parsing import MOST_CHARACTERS, MOST_LINKS, MOST_SITEMAPS, MapOptions, Section, bare_host
from pgcrawl.scraping.page import BUSY, ScrapeError
from pgcrawl.scraping.scraper import Order, Scrape
from tasks.extract import decoding, sitemap
from tasks.fetch.allowance import ByteBudget, Hold, Larger
from tasks.fetch.exchange import Exchange, HttpRequest, redirect_target, refresh_targets
from tasks.policy.domains import is_same_site
from tasks.policy.robots import Rules, forbids_following
from tasks.policy.scope import MAX_HOPS, root_of
from tasks.policy.traps import repetition
from tasks.policy.urls import Resolver, Url
from tasks.politeness.limiter import TurnOver
from tasks.politeness.outside import Paused
from tasks.politeness.site import Site
from tasks.render import auto
from tasks.system import clock
from tasks.system.subprocesses import ProcessPool

MOST_PAGES, PAGES_BESIDE_SITEMAP = 50, 10
_MOST_REQUESTS = 200  # with redirects
_MOST_WARNINGS = 5
_SITEMAP_SIZE = Larger(sitemap.MAX_SITEMAP_BYTES, sitemap.is_sitemap)
_NOT_THERE = (Reason.HTTP_ERROR, Reason.BAD_RESPONSE, Reason.ROBOTS_DISALLOWED)
_PAGE_TYPES = ("html", "php", "asp", "jsp")
# For all maps together. Each holds only the body that it is reading, and never while it waits for a permit.
_bodies = ByteBudget(8 * 10**6)


@dataclass(slots=True)
class MapLink:
    url: str
    score: float = 0
    title: str | None = None
    description: str | None = None


class SiteMap(NamedTuple):
    links: list[MapLink]
    warning: str | None  # why it may be incomplete


def _key(url: Url) -> str:
    """The same with and without www, over http and https."""
    return f"{bare_host(url)}:{url.port}{url.target}{url.route}"


def _looks_like_a_page(url: Url) -> bool:
    guess = mimetypes.guess_type(url.path)[0]
    return guess is None or any(name in guess for name in _PAGE_TYPES)


class Mapper(Scrape):
    """It needs a browser only for a first page that has no links without one."""

    def __init__(self, order: Order, options: MapOptions, parsers: ProcessPool) -> None:
        mode = "never" if order.render_options.mode == "never" else "auto"
        super().__init__(
            order._replace(render_options=order.render_options._replace(mode=mode)), parsers, Hold(_bodies)
        )
        self._options = options
        self._links: dict[str, MapLink] = {}
        self._characters = self._requests = 0
        self._is_full = self._has_sitemap = self._is_shell = False
        self._asked: set[Url] = set()
        self._passed: set[str] = set()  # they proved to be redirects or missing
        self._in_sitemap: set[str] = set()
        self._sitemaps: deque[Url] = deque()
        self._pages: dict[str, Url] = {}  # in the order in which they were found
        self._rules: dict[str, Rules] = {}
        self._warnings: list[str] = []

    def map(self) -> SiteMap:
        """In place of `run`. Raises ScrapeError only if it has found nothing."""
        try:
            self._in_time(self._explore)
        except ScrapeError as error:
            if not self._links:
                raise
            is_late = error.reason in (Reason.TIMEOUT, Reason.RENDER_TIMEOUT, BUSY)
            cause = "the timeout left no time for more requests" if is_late else str(error)
            self._warnings.insert(0, f"the map was cut short: {cause}")
        finally:
            self._hold.release()
        links, limit = sorted(self._links.values(), key=lambda link: -link.score), self._options.limit
        if self._is_full or len(links) > limit:
            self._warnings.insert(0, f"the map was cut short: there are more than these {len(links[:limit]):,} URLs")
        return SiteMap(links[:limit], "; ".join(self._warnings[:_MOST_WARNINGS]) or None)

    def _explore(self) -> None:
        seed, failure = self._order.seed, None
        self._cover(home := seed.url.without_route)
        try:
            home = self._read_first(home)
        except ScrapeError as error:
            if not self._rules:  # not even robots.txt could be had
                raise
            self._warnings.append(f"the first page could not be read: {(failure := error)}")
        if self._options.sitemap != "skip":
            self._find_sitemaps(home)
        if self._options.sitemap != "only":
            self._follow_links(home)
        elif not self._has_sitemap:
            self._warnings.append("no sitemap lists a URL here")
        if failure and not self._links:
            raise failure

    def _cover(self, url: Url, *, whole_host: bool = False) -> None:
        folder = root_of(url, "prefix" if self._options.keeps_to_path and not whole_host else "host", trusted=False)
        sections = (*self._options.sections, Section(bare_host(url), url.port, folder.prefix))
        self._options = self._options._replace(sections=sections)

    # Requests

    def _fetch(self, request: HttpRequest) -> tuple[Site, Exchange]:
        """After the first, one that hangs may take only half of the time that is left."""
        self._hold.release()
        seconds = max(self._deadline - clock.now(), 0.1) / (2 if self._requests else 1)
        self._requests += 1
        self._asked.add(url := request.url.without_route)
        site = self._site_of(url)
        if isinstance(rules := site.robots.rules_for(url, site.send), Rules):
            self._rules[url.origin] = rules
        return site, site.fetch(request._replace(url=url), hold=self._hold, larger=_SITEMAP_SIZE, timeout=seconds)

    def _get(self, url: Url) -> Response:
        return self._respond(HttpRequest(url), is_bare=False)[2]

    @contextlib.contextmanager
    def _trying(self, url: Url, *, is_guess: bool = False) -> Iterator[None]:
        """A URL that fails costs only itself. A guess that proves wrong is not worth a warning."""
        try:
            yield
        except (ScrapeError, Paused) as error:
            if not (is_guess and isinstance(error, ScrapeError) and error.reason in _NOT_THERE):
                self._warnings.append(f"{url.href[:200]} could not be read: {error}")

    def _read_first(self, url: Url) -> Url:
        """Returns where it leads. The map also covers that place."""
        for hops in range(MAX_HOPS + 1):
            _, url, response = self._respond(HttpRequest(url), is_bare=self._order.seed.is_bare and not hops)
            if response.status_code >= 400:
                self._warnings.append(f"the first page answered HTTP {response.status_code}")
                return url
            if not (target := redirect_target(url, response)):
                self._cover(url, whole_host=(is_sitemap := sitemap.is_sitemap(response.content)))
                if is_sitemap:
                    self._read_sitemap(url, response)
                    return url
                if not (target := self._read_page(url, response)):
                    return url
            url = target
        raise ScrapeError(Reason.TOO_MANY_REDIRECTS)

    # Sitemaps

    def _find_sitemaps(self, home: Url) -> None:
        if not (self._has_sitemap or self._sitemaps):  # unless the first URL was one
            rules, resolver = self._rules.get(home.origin), Resolver(Resolver(home).resolve("/") or home)
            self._sitemaps.extend(
                filter(None, map(resolver.resolve, rules.sitemaps[: MOST_SITEMAPS + 1] if rules else ()))
            )
        self._read_sitemaps()
        folder = root_of(home, "prefix", trusted=False).prefix
        for path in (f"{folder}sitemap.xml", "/sitemap.xml", "/sitemap_index.xml"):
            if not self._has_sitemap and (guess := Resolver(home).resolve(home.origin + path)):
                self._sitemaps.append(guess)
                self._read_sitemaps(guess)

    def _read_sitemaps(self, guess: Url | None = None) -> None:
        while self._sitemaps and not self._is_full:
            if (url := self._sitemaps.popleft()) in self._asked:
                continue
            if self._requests > MOST_SITEMAPS:
                self._warnings.insert(0, f"the map was cut short: it reads at most {MOST_SITEMAPS} sitemaps")
                self._sitemaps.clear()
                self._has_sitemap = True
                return
            with self._trying(url, is_guess=url == guess):
                response = self._get(url)
                if target := redirect_target(url, response):
                    self._sitemaps.appendleft(target)
                    guess = target if url == guess else guess
                elif response.status_code >= 300:
                    raise ScrapeError(Reason.HTTP_ERROR, f"HTTP {response.status_code}")
                elif not sitemap.is_sitemap(response.content):
                    raise ScrapeError(Reason.BAD_RESPONSE, "it is no sitemap")
                else:
                    self._read_sitemap(url, response)

    def _read_sitemap(self, url: Url, response: Response) -> None:
        """robots.txt may name a sitemap on any host, but an index only those of its own site or of the map's."""
        deadline = self._deadline - self._order.options.timeout / 20  # so that what was read still arrives
        listing = self._parse(map_parsing.read_listing, url, response.content, self._options, deadline)
        if isinstance(listing, str):
            raise ScrapeError(Reason.BAD_RESPONSE, listing)
        self._has_sitemap |= listing.has_pages
        owners = (url.domain, *(own.host for own in self._options.sections))
        allowed = (one for one in listing.sitemaps if any(is_same_site(one.domain, own) for own in owners))
        self._sitemaps.extend(one for one in allowed if len(self._sitemaps) <= MOST_SITEMAPS)
        for one in listing.urls:
            if self._add(one):
                self._in_sitemap.add(_key(one))
        self._is_full |= listing.is_cut
        if listing.is_late:
            raise TurnOver

    # Pages

    def _follow_links(self, home: Url) -> None:
        """Breadth first, to the pages that no sitemap lists."""
        if self._routes and self._is_shell and not self._has_sitemap:
            with self._trying(home):
                response = self._get(home)
                self._hold.release()  # its scripts' requests need permits
                if rendered := self._render(self._site_of(home), home, response)[0]:
                    self._read_page(home, rendered.response)
        pages_left = PAGES_BESIDE_SITEMAP if self._has_sitemap else MOST_PAGES - 1
        while self._pages and not self._is_full:
            key = next((key for key in self._pages if "?" not in key), next(iter(self._pages)))
            if (url := self._pages.pop(key)).without_route in self._asked or key in self._in_sitemap:
                continue
            if not pages_left or self._requests >= _MOST_REQUESTS:
                self._warnings.append("the map was cut short: some pages' links were not read, which a crawl would do")
                return
            pages_left -= 1
            with self._trying(url):
                self._visit(url)

    def _visit(self, url: Url) -> None:
        response = self._get(url)
        target = redirect_target(url, response)
        if not target and response.status_code < 300:
            target = self._read_page(url, response)
        if target or response.status_code in (404, 410):
            self._passed.add(key := _key(url))
            self._links.pop(key, None)
        if target and self._options.covers(target):
            self._passed.discard(_key(target))  # as when it only moves to https
            self._found(target, "", may_follow=True)

    def _read_page(self, url: Url, response: Response) -> Url | None:
        """Returns the URL that it promptly moves on to, if any."""
        content_type, body = response.headers.get("content-type"), response.content
        if not decoding.is_html(decoding.content_type(content_type).essence, body):
            if self._options.sitemap != "only":
                self._add(url)
            return None
        page = self._parse(map_parsing.read_links, url, body, content_type, self._options, self._routes)
        onward, _ = refresh_targets(url, Resolver(page.base), response, page.refreshes)
        if onward or self._options.sitemap == "only":
            return onward
        self._is_shell = all(target == url for target, _ in page.links) and auto.kind_of(body) is not None
        if (link := self._add(url, f"{page.title or ''} {page.description or ''}")) and link.url == url.href:
            link.title, link.description = page.title, page.description
        may_follow = not (page.nofollow or forbids_following(response.headers.get("x-robots-tag", "")))
        for target, text in page.links:
            self._found(target, text, may_follow=may_follow)
        return None

    def _found(self, url: Url, text: str, *, may_follow: bool) -> None:
        if not self._is_allowed(url) or repetition(url):
            return
        self._add(url, text)
        is_new = url.without_route not in self._asked
        if may_follow and is_new and len(self._pages) < 20 * MOST_PAGES and _looks_like_a_page(url):
            self._pages.setdefault(_key(url), url)

    def _is_allowed(self, url: Url) -> bool:
        """As far as is known: no robots.txt is fetched only for this."""
        return url.origin not in self._rules or self._rules[url.origin].allows(url)

    def _add(self, url: Url, text: str = "") -> MapLink | None:
        options = self._options
        key, score = _key(url := options.listed_as(url)), options.score(url, text)
        if link := self._links.get(key):
            link.score = max(link.score, score)
        elif (score or not options.words) and key not in self._passed and self._is_allowed(url):
            most = MOST_LINKS if options.words else options.limit
            self._is_full = len(self._links) >= most or self._characters > MOST_CHARACTERS
            if not self._is_full:
                self._links[key] = link = MapLink(url.href, score)
                self._characters += len(url.href)
        return link
