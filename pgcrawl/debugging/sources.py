"""Where a response to try comes from: the network, as for a scrape, or a crawl's stored pages."""

import contextlib
import dataclasses
from typing import NamedTuple

from models.database import Database
from models.errors import PgcrawlError, UsageError
from models.options import CrawlOptions
from models.queries.admin import crawls
from models.queries.frontier import replay
from models.queries.storage import stored
from models.queries.storage.stored_actions import action_results
from models.reasons import Reason
from pgcrawl import status
from pgcrawl.scraping import script
from pgcrawl.scraping.page import ScrapeError
from pgcrawl.scraping.scraper import Order, Scrape
from tasks.fetch.allowance import Hold
from tasks.fetch.cookies import Jar
from tasks.fetch.exchange import HttpRequest
from tasks.page.prepared import answer_of, checked
from tasks.policy import urls
from tasks.policy.identity import digest_of
from tasks.policy.rendering import keeps_routes, render_options
from tasks.policy.requests import without_secrets
from tasks.policy.scope import MAX_HOPS
from tasks.policy.seeds import Seed
from tasks.spider.messages import Answer, Prepared, SpiderRequest
from tasks.system.bodystore import read_body


class Hop(NamedTuple):
    request: SpiderRequest
    answer: Answer
    onward: SpiderRequest | None  # if it redirects


def _http_request(request: SpiderRequest | Prepared) -> HttpRequest:
    if (url := urls.split_routed(request.url)) is None:
        raise UsageError(f"{request.url!r} is not an http or https URL")
    return HttpRequest(url, request.method, request.headers, request.body)


def _redirected(request: SpiderRequest, status_code: int, target: urls.Url | None) -> SpiderRequest | None:
    if target is None:
        return None
    url, method, headers, body = _http_request(request).redirected(status_code if status_code >= 300 else 303, target)
    return request._replace(url=url.href, method=method, headers=headers, body=body)


class Network:
    def __init__(self, options: CrawlOptions) -> None:
        self._options, self._jar = options, Jar()
        self._seed: Seed | None = None
        self._own_origins: set[str] = set()  # of the first URL, which alone gets the secret headers

    def first_request(self, seed: Seed) -> SpiderRequest:
        """Only a URL that the user gave may name a private address."""
        if self._seed is None:
            self._own_origins = {seed.url.origin, seed.url.origin.replace("http:", "https:", 1)}
            self._own_origins |= {seed.url.origin.replace("https:", "http:", 1)} if seed.is_bare else set()
        self._seed = seed
        return SpiderRequest(
            seed.url.href, headers={"Authorization": seed.authorization} if seed.authorization else None
        )

    def get(self, request: SpiderRequest, prepared: Prepared | None = None, *, handles_http: bool = False) -> Hop:
        assert self._seed is not None
        try:
            options, sent = self._options, _http_request(checked(prepared)[1] if prepared else request)
        except ValueError as error:
            raise PgcrawlError(f"the spider prepared a request that cannot be sent: {error}") from None
        if self._seed.url.origin not in self._own_origins:
            public = (line for line in options.headers if without_secrets({line.partition(":")[0]: ""}))
            options = dataclasses.replace(options, headers=tuple(public))
        if prepared:
            proxies = (prepared.proxy,) if prepared.proxy else options.proxies
            options = dataclasses.replace(options, proxies=proxies, timeout=prepared.timeout or options.timeout)
        order = Order(self._seed, options, render_options(options, request.meta), trusted=True)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback((hold := Hold(script.memory)).release)
            scrape = Scrape(order, script.open_parsers(), hold, None if handles_http else self._jar)
            url, response, screenshot, target, actions = scrape.download(sent)
        if url.origin != sent.url.origin:  # it had no scheme, and https did not answer
            request = request._replace(url=url.href)
        answer = answer_of(response, screenshot, actions, handles_http=handles_http)
        return Hop(request, answer, _redirected(request, response.status_code, target))


class Stored:
    def __init__(self, database: Database, crawl: str) -> None:
        self._database, self._crawl = database, crawl
        with database.transaction() as connection:
            status.find_crawl(connection, crawl)
            options = crawls.stored_options(connection, crawl)
        assert options is not None
        self.options = options

    def first_request(self, seed: Seed) -> SpiderRequest:
        """With the callback and `meta` that the crawl has for it."""
        try:
            return self._read(SpiderRequest(seed.url.href)).request
        except PgcrawlError:
            if not seed.is_bare:
                raise
            return self._read(SpiderRequest(seed.url.href.replace("https:", "http:", 1))).request

    def get(self, request: SpiderRequest, prepared: Prepared | None = None, *, handles_http: bool = False) -> Hop:
        found = self._read(request)
        target = found.onward and _http_request(found.onward).url
        return Hop(request, found.answer, _redirected(request, found.answer.status, target or None))

    def _read(self, request: SpiderRequest) -> Hop:
        url, crawl = _http_request(request).url, self._crawl
        url = url if keeps_routes(self.options, request.meta) else url.without_route
        digest = digest_of(url, self.options.ignore_params, request.method, request.body, request.repeat)
        with self._database.transaction() as connection:
            page = replay.page_at(connection, crawl, url.domain, digest, url.href)
            body = stored.read_bodies(connection, crawl, [page])[0] if page and page.sha256 else None
            if page is None or not page.status or not (body or page.location):
                raise PgcrawlError(f"{crawl} has no stored page for {url.href}: `pgcrawl why URL` says why")
            screenshot = stored.screenshot(connection, crawl, page)
            actions = action_results(connection, crawl, page.domain, page.digest, page.content_id)
        own = SpiderRequest(**{name: getattr(page, name) for name in SpiderRequest._fields})
        answer = Answer(page.status, page.response_headers, read_body(*body) if body else b"", screenshot, actions)
        onward = own._replace(url=page.location) if page.location and urls.split_routed(page.location) else None
        return Hop(own._replace(repeat=own.repeat or ""), answer, onward)


def after_redirects(source: Network | Stored, request: SpiderRequest) -> Hop:
    for _ in range(MAX_HOPS + 1):
        if (hop := source.get(request)).onward is None:
            return hop
        request = hop.onward
    raise ScrapeError(Reason.TOO_MANY_REDIRECTS)
