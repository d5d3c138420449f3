"""Runs a spider over a crawl's stored pages, from the seeds on as a run would, without a request."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from models.action_results import ActionResults
from models.database import AnyRow, Connection, Database
from models.errors import PgcrawlError
from models.options import CrawlOptions
from models.queries.frontier import commit, replay
from models.queries.storage import listing, stored
from models.queries.storage.stored_actions import action_results
from models.reasons import Reason
from models.records import Items, Kind, Lease, Link, StoredBody
from models.settings import get_settings
from pgcrawl.differences import Differences, parsed_items
from pgcrawl.spiders import ChosenSpider
from tasks.fetch.exchange import HttpRequest
from tasks.page.callbacks import call_for, printable, reason_of, stored_request
from tasks.page.links import LinkMaker
from tasks.policy import retries, urls
from tasks.policy.scope import Scope
from tasks.spider.messages import Answer, Launch, Output, SpiderError, SpiderUnavailable
from tasks.spider.runner import SpiderPool
from tasks.system.bodystore import read_body
from tasks.turn.ahead import link_pieces

_SEEDS_AT_ONCE = 2000


@dataclass
class Tally:
    pages: int = 0
    items: int = 0
    dropped: int = 0  # pages that the spider no longer asks for
    incomplete: int = 0  # pages for which it needs a response that is not stored
    failures: int = 0
    first_failure: str | None = None


def lease_of(page: AnyRow) -> Lease:
    return Lease(**{name: value for name, value in page._asdict().items() if name in Lease._fields})


def _is_for_spider(page: AnyRow) -> bool:
    return bool(page.sha256) and page.kind not in (Kind.ASSET, Kind.SITEMAP) and not retries.is_retryable(page.status)


class Replay:
    _follows_redirects = True

    def __init__(
        self, database: Database, crawl: str, options: CrawlOptions, spider: ChosenSpider, queue: bool, is_dry_run: bool
    ) -> None:
        self.differences, self._is_dry_run = Differences(), is_dry_run
        self.tally, self._has_gaps = Tally(), False
        self._database, self._crawl, self._spider, self._queue = database, crawl, spider, queue
        self._options = dataclasses.replace(options, allowed_domains=spider.options()["allowed_domains"])
        self._links = LinkMaker(crawl, "", Scope("", ()))  # a turn judges a queued URL against the roots

    def run(self, advance: Callable[[int], None]) -> None:
        """Pages that the spider does not ask for come last. It needs `Database.one_session`."""
        spider, after = self._spider, 0
        assert spider.source is not None
        seconds = get_settings().callback_seconds

        def follow(handle: Callable[[Sequence[AnyRow]], None] | None = None) -> bool:
            """Goes through the requests that are waiting. Returns whether the crawl has any of them."""
            nonlocal after
            has_any = False
            while rows := self._next(after):
                handle(rows) if handle else self._extract(rows, threads)
                after, has_any = rows[-1].place, has_any or any(row.url for row in rows)
                advance(self.tally.pages + self.tally.failures)
            return has_any

        try:
            launch = Launch(spider.source, spider.name, spider.arguments, seconds, dict(spider.settings))
            self._pool, at_once = self._open(launch)
            with contextlib.closing(self._pool.processes), ThreadPoolExecutor(at_once) as threads:
                self._begin()
                self._follow_from_seeds(follow)
                with self._database.transaction() as connection:
                    replay.add_stored(connection, self._crawl, only_seeds=False)
                follow(self._drop if self._has_reached_all() else None)
                self._end()
        except SpiderUnavailable as error:
            raise PgcrawlError(str(error)) from None

    def _open(self, launch: Launch) -> tuple[SpiderPool, int]:
        """And the number of calls that it takes at once."""
        return SpiderPool(launch, most := get_settings().spider_processes), most

    def _begin(self) -> None:
        spider = self._spider
        requests, nowhere = spider.stored_start_requests(), Lease("", "")
        with self._database.transaction() as connection:
            replay.begin(connection)
            if not self._is_dry_run:
                replay.set_spider(connection, self._crawl, spider.name, spider.arguments, dict(spider.settings))
            while some := list(itertools.islice(requests, _SEEDS_AT_ONCE)):
                seeds = list(self._links.requests(nowhere, [(one, [one.url]) for one in some], self._options))
                replay.claim(connection, self._crawl, seeds, is_dry_run=self._is_dry_run, only_known=True)
        if not self._is_dry_run:
            spider.hand_over(self._crawl)

    def _follow_from_seeds(self, follow: Callable[[], bool]) -> None:
        with self._database.transaction() as connection:
            replay.add_stored(connection, self._crawl, only_seeds=True)
        follow()

    def _end(self) -> None:
        """pgcrawl's own spiders are not told."""

    def _has_reached_all(self) -> bool:
        """If not, a page may be missing only because the way to it is, and it keeps the callback that it had."""
        return self._options.is_steered and not (self._options.sitemaps or self.tally.failures or self._has_gaps)

    def _drop(self, rows: Sequence[AnyRow]) -> None:
        with self._database.short_transaction() as connection:
            for page in filter(_is_for_spider, rows):
                self._replace_items(connection, page, b"[]")
                self.tally.dropped += 1

    def _next(self, after: int) -> Sequence[AnyRow]:
        with self._database.short_transaction() as connection:
            return replay.next_pages(connection, self._crawl, after)

    def _call(
        self, page: AnyRow, body: StoredBody | None, screenshot: bytes | None, actions: ActionResults | None
    ) -> Output | SpiderError | None:
        if page.location or body is None:
            return None
        answer = Answer(page.status, page.response_headers, read_body(*body), screenshot, actions)
        wanted = call_for(stored_request(lease_of(page)), answer, self._pool.profile.handled_statuses)
        try:
            return self._pool.call(wanted) if wanted else Output()
        except SpiderError as error:
            return error

    def _without_page(self, rows: Sequence[AnyRow]) -> None:
        """Their items stay."""

    def _extract(self, rows: Sequence[AnyRow], threads: ThreadPoolExecutor) -> None:
        self._has_gaps |= any(row.is_gap for row in rows)
        self._without_page([row for row in rows if not _is_for_spider(row)])
        for group in listing.by_size(
            filter(_is_for_spider, rows), lambda page: (page.size or 0) + page.screenshot_size + page.actions_size
        ):
            with self._database.short_transaction() as connection:
                bodies = stored.read_bodies(connection, self._crawl, group)
                screenshots = [stored.screenshot(connection, self._crawl, page) for page in group]
                actions = [
                    action_results(connection, self._crawl, page.domain, page.digest, page.content_id)
                    if page.actions_size
                    else None
                    for page in group
                ]
            for page, outcome in zip(group, threads.map(self._call, group, bodies, screenshots, actions), strict=True):
                with self._database.short_transaction() as connection:
                    self._store(connection, page, outcome)

    def _store(self, connection: Connection, page: AnyRow, outcome: Output | SpiderError | None) -> None:
        lease = lease_of(page)
        links: Iterable[Link] = ()
        if isinstance(outcome, SpiderError):
            if not self._is_dry_run:
                replay.mark_failed(connection, self._crawl, page, reason_of(outcome).value, printable(outcome))
            self.tally.failures += 1
            self.tally.first_failure = self.tally.first_failure or f"{page.url}\n{printable(outcome)}"
        elif outcome is not None:
            links = self._links.requests(lease, outcome.request_groups, self._options)
        elif (
            self._follows_redirects
            and page.location
            and (url := urls.split(page.url))
            and (target := urls.split_routed(page.location))
        ):
            hop = HttpRequest(url, lease.method, lease.headers, lease.body).redirected(
                page.status if page.status >= 300 else 303, target
            )
            links = [link := self._links.hop(lease, hop, self._options)]
            link.redirected = False  # it is not followed again
        self._claim(connection, links)
        if isinstance(outcome, Output):
            self.tally.pages += 1
            self.tally.items += self._replace_items(connection, page, outcome.items)

    def _claim(self, connection: Connection, links: Iterable[Link]) -> None:
        for piece in link_pieces(link for link in links if link.reason in (None, Reason.DEFERRED)):
            replay.claim(connection, self._crawl, piece, is_dry_run=self._is_dry_run)
            if self._queue:
                commit.add_links(connection, piece, set(), {self._crawl})

    def _replace_items(self, connection: Connection, page: AnyRow, items: Items) -> int:
        if not self._is_dry_run:
            return replay.replace_items(connection, self._crawl, page, items)
        new = list(parsed_items(items))
        self.differences.compare(page.url, replay.current_items(connection, self._crawl, page), new)
        return len(new)
