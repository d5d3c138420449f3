"""What a command or a script asks to be crawled, and how its run starts."""

import dataclasses
import json
import re
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

from models.errors import PgcrawlError, UsageError
from models.options import CrawlOptions
from models.records import Cookie
from pgcrawl.export.selection import Selection
from pgcrawl.option_checks import check_combination, check_name
from pgcrawl.seeds.spool import Seeds
from tasks.policy.rendering import keeps_routes
from tasks.policy.urls import request_digest

if TYPE_CHECKING:
    from models.database import Database
    from models.queries.admin.crawls import Start
    from pgcrawl.spiders import ChosenSpider


def _require_browser(database: "Database") -> None:
    """Only on the local stack: a cluster's workers may have what this machine lacks."""
    from models.queries.scheduling import browsers
    from tasks.render.machine import why_no_local_browser

    with database.transaction() as connection:
        if not browsers.alive(connection) and (problem := why_no_local_browser()):
            raise PgcrawlError(problem)


class Job:
    """Making one checks all that can be checked without the database."""

    def __init__(
        self,
        seeds: Seeds,
        name: str | None,
        given: dict[str, Any],
        spider: "ChosenSpider | None" = None,
        cookies: Sequence[Cookie] = (),
    ) -> None:
        check_name(name)
        self.seeds, self._spider, self._cookies = seeds, spider, cookies
        self._starts_itself = spider is not None and spider.has_lifecycle
        self.has_feeds = spider is not None and spider.has_feeds
        if self._starts_itself and (seeds.count or cookies):
            taken = "URLs or seeds" if seeds.count else "--cookies"
            raise UsageError(f"a Scrapy spider makes its own requests, so it takes no {taken}: pass it arguments")
        self._given = spider.options(given) if spider else given
        self._domain_limits = spider.domain_limits() if spider else []
        self.options = CrawlOptions(**self._given)
        check_combination(self.options)
        self.name = name or self._derived_name()
        if spider and not seeds.count:
            for request in spider.stored_start_requests():
                seeds.add_request(request)
        if not (seeds.count or self._starts_itself) and name is None:
            advice = f"{spider.name} has no start_urls, so give" if spider else "give"
            raise UsageError(f"nothing to crawl: {advice} a URL, --seeds FILE, or the --name of a crawl to resume")

    def _derived_name(self) -> str:
        """Not from what start_requests yields, which may differ from day to day."""
        of_seeds = self.seeds.crawl_name(self.options.scope, routes=keeps_routes(self.options))
        if (spider := self._spider) is None:
            return of_seeds
        identity = json.dumps([spider.name, spider.arguments, spider.identity, of_seeds], sort_keys=True)
        return re.sub(r"\W+", "-", spider.name.lower())[:60] + "-" + request_digest("spider", identity)[:8]

    def remarks(self, reasons: Collection[str]) -> list[str]:
        if self._spider:
            return self._spider.remarks(reasons)
        return ["robots.txt was not obeyed."] if self.options.has_lifecycle and self.options.ignore_robots else []

    def write_feeds(self, database: "Database") -> int:
        """Once the run is over. Returns the number of files."""
        from pgcrawl.export.rows import read_table

        own = Selection.of("items", fresh=True)
        return self._spider.write_feeds(lambda: read_table(database, self.name, own).records) if self._spider else 0

    def inherit_options(self, database: "Database") -> None:
        """Without seeds, a crawl keeps the options that it has, apart from those that are given."""
        from models.queries.admin import crawls

        if self.seeds.count or self._starts_itself:
            return
        with database.transaction() as connection:
            stored = crawls.stored_options(connection, self.name)
        if stored is None:
            raise UsageError(f"there is no crawl named {self.name!r} to resume: give a URL or --seeds FILE")
        self.options = dataclasses.replace(stored, **self._given)
        check_combination(self.options)

    def start(self, database: "Database", *, attended: bool, advance: Callable[[float], None]) -> "Start":
        """A long list is loaded in many transactions, since one would hold other crawls' vacuum back."""
        from models.queries.admin import crawls
        from models.queries.frontier import admission
        from models.queries.storage import access
        from models.settings import get_settings
        from tasks.beat.admit import load_seeds

        name, options, batches = self.name, self.options, self.seeds.batches()
        first = next(batches, [])
        if options.render != "never" and get_settings().is_local:
            _require_browser(database)
        if self._spider:
            self._spider.hand_over(name)
        with database.transaction() as connection:
            start = crawls.start(connection, name, options, has_seeds=bool(first))
            if first or self._spider:
                crawls.set_domain_limits(connection, name, self._domain_limits)
            access.give_cookies(connection, name, self._cookies)
            load_seeds(connection, name, options, first)
        for number, batch in enumerate(batches, 2):
            with database.short_transaction() as connection:
                load_seeds(connection, name, options, batch)
            advance(min(1, number * len(first) / self.seeds.count))
        for invalid in self.seeds.invalid_batches():
            with database.short_transaction() as connection:
                admission.load_invalid(connection, name, invalid)
        with database.transaction() as connection:
            crawls.release(connection, name, attended=attended)
        return start
