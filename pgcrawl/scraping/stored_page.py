"""A page that a crawl has stored, in the formats of a scrape."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from models.database import AnyRow, Database
from models.options import CrawlOptions
from models.queries.admin import crawls
from models.queries.reporting import export
from models.queries.storage import stored
from models.queries.storage.stored_actions import action_results
from models.reasons import Reason
from models.settings import get_settings
from pgcrawl.export.page_records import read_sources
from pgcrawl.scraping.page import Page, ScrapeError
from pgcrawl.scraping.parsing import read_page, with_file
from tasks.extract import decoding
from tasks.extract.content import Choice
from tasks.extract.problems import TOO_COSTLY
from tasks.extract.reading import Source
from tasks.extract.sniffing import Kind
from tasks.policy import urls
from tasks.policy.identity import digest_of
from tasks.policy.rendering import keeps_routes
from tasks.policy.scope import MAX_HOPS
from tasks.policy.seeds import read_seed
from tasks.system.subprocesses import ProcessFailed, ProcessPool


def read_stored(
    database: Database, parsers: ProcessPool, crawl: str, url: str, choice: Choice | None = None
) -> Page | None:
    """The page that the URL's stored redirects lead to, or None. Raises ScrapeError if it gives no text."""
    row = find_stored(database, crawl, url)
    return None if row is None else convert_stored(database, parsers, crawl, row, choice or Choice())


def find_stored(database: Database, crawl: str, url: str) -> AnyRow | None:
    """A row of `export.read_pages`, with `fetched_at` and `request_headers`."""
    with database.short_transaction() as connection:
        options = crawls.stored_options(connection, crawl)
    if options is None or (key := _key_of(url, options)) is None:
        return None
    rows = export.read_pages(database, crawl, [key], request=True)
    last = after_redirects(database, crawl, options, rows[0]) if rows else None
    return last if last and last.status is not None and last.location is None else None


def _key_of(url: str, options: CrawlOptions) -> export.Key | None:
    if (seed := read_seed(url)) is None:
        return None
    target = seed.url if keeps_routes(options) else seed.url.without_route
    return export.Key(target.domain, digest_of(target, options.ignore_params))


def after_redirects(database: Database, crawl: str, options: CrawlOptions, row: AnyRow) -> AnyRow:
    """The row that a URL's row leads to. If that has a `location` too, they loop, or the URL there is unknown."""
    seen = {row.digest}
    for _ in range(MAX_HOPS + 1):
        onward = row.url.replace("https:", "http:", 1) if row.reason == Reason.NO_HTTPS else row.location
        key = _key_of(onward, options) if onward else None
        rows = export.read_pages(database, crawl, [key], request=True) if key else ()
        if not rows or rows[0].digest in seen:
            break
        seen.add((row := rows[0]).digest)
    return row


def convert_stored(
    database: Database,
    parsers: ProcessPool,
    crawl: str,
    row: AnyRow,
    choice: Choice,
    deadline: float = math.inf,
    source: Source | None = None,
) -> Page:
    """For a row of `export.read_pages`, whose `source` the caller may have read already.

    `deadline`, on `clock.now`, also bounds the wait for a parser.
    """
    if source is None:
        [source] = read_sources(database, crawl, [row if row.sha256 else None])
    screenshot = actions = None
    if row.rendered:
        with database.short_transaction() as connection:
            screenshot = stored.screenshot(connection, crawl, row)
            actions = action_results(connection, crawl, row.domain, row.digest, row.content_id)
    url = actions.url if actions and actions.url and urls.split_routed(actions.url) else row.url
    source = source and source._replace(url=url)

    def parse(function: Callable[..., Any], *arguments: object) -> Any:
        try:
            return parsers.call(function, *arguments, seconds=get_settings().parse_seconds, deadline=deadline)
        except ProcessFailed as failure:
            if failure.in_setup:
                raise
            raise ScrapeError(TOO_COSTLY, row.content_type) from None

    page = Page(url, row.status, row.content_type, row.rendered, "", "", "", [], {}, screenshot, actions=actions)
    if source is None:
        return page
    return _web_page(page, source, choice, parse) if source.kind is Kind.HTML else with_file(page, source, parse)


def _web_page(page: Page, source: Source, choice: Choice, parse: Callable[..., Any]) -> Page:
    if (reading := parse(read_page, urls.split_routed(page.url), source, choice, page.rendered, False)) is None:
        raise ScrapeError(Reason.TOO_LARGE, "its links and Markdown would be many times the size of the page")
    return dataclasses.replace(
        page,
        markdown=reading.markdown,
        html=decoding.decode(source.body, reading.charset),
        content_html=reading.content_html,
        links=reading.links,
        metadata=reading.metadata,
    )
