"""Finds the faults of a stored crawl, and what it leaves unchecked. It sends no request."""

import itertools
from collections.abc import Collection, Iterator
from typing import NamedTuple

from models.database import AnyRow, Database, row_dict
from models.errors import PgcrawlError
from models.faults import Fault
from models.options import CrawlOptions
from models.queries.admin import crawls
from models.queries.reporting import fault_rows, site_graph
from models.queries.storage import index, stored
from models.reasons import EXPLANATIONS, Reason
from pgcrawl import status
from pgcrawl.export.rows import Phase
from pgcrawl.export.table import Table
from tasks.extract import sitemap
from tasks.maintain.indexer import catch_up
from tasks.policy.identity import digest_of
from tasks.policy.robots import forbids_indexing
from tasks.policy.urls import split_routed
from tasks.system.bodystore import read_body

_EXAMPLES = 3
_STEPS = 35  # about, for the progress bar

_OTHER_SITE = "other_site"
_CAUSES: dict[str, str] = {
    **{reason.value: explanation for reason, explanation in EXPLANATIONS.items()},
    _OTHER_SITE: "it is on another site; --check-links requests it",
    "pending": "the run has not reached it yet",
    "not_requested": "the crawl did not request it",
    "refused": "it asks for a login, or turns crawlers away",
    "rate_limited": "the server answered 429; try a lower --rate-limit",
    "unreadable": "the page was fetched, but could not be read",
    "sitemap": "it is named as a sitemap, but could not be fetched",
}
_STOPPED = {"pending", Reason.MAX_PAGES, Reason.MAX_PAGES_PER_DOMAIN, Reason.MAX_SECONDS_PER_DOMAIN, Reason.CANCELLED}
# A crawl that keeps to its bounds and to the site's wishes is complete without these.
_OUT_OF_BOUNDS = {Reason.OUT_OF_SCOPE, Reason.EXCLUDED, Reason.NOT_INCLUDED}
_EXPECTED = {
    *_OUT_OF_BOUNDS,
    *(Reason.ROBOTS_DISALLOWED, Reason.NOFOLLOW, Reason.UNSAFE, Reason.TRAP, Reason.TOO_LARGE, Reason.URL_TOO_LONG),
    *(Reason.NOT_REACHED, Reason.NOT_SENT, "not_requested", "refused", "sitemap"),
}


class Gap(NamedTuple):
    """URLs that the audit could not judge, all for one cause."""

    cause: str
    urls: int
    example: str
    is_cut: bool  # the crawl should have had them

    @property
    def explanation(self) -> str:
        return _CAUSES.get(self.cause, self.cause)


class Findings(NamedTuple):
    crawl: AnyRow
    pages: int
    sitemaps: int
    tally: list[AnyRow]
    gaps: list[Gap]
    doubtful_orphans: int  # left out, since a page that was not read may link to them
    table: Table

    @property
    def is_partial(self) -> bool:
        return any(gap.is_cut for gap in self.gaps)


def examine(database: Database, name: str, codes: Collection[Fault], phase: Phase) -> Findings:
    """The rows of its table can be read only within the caller's `database.one_session()`."""
    with database.transaction() as connection:
        crawl, options = status.find_crawl(connection, name), crawls.stored_options(connection, name)
        if not index.is_writable(connection):
            raise PgcrawlError("an audit indexes the pages first, which a standby or a role that only reads cannot do")
        index.enqueue_new_link_headers(connection, name)
    assert options is not None
    with phase("Reading the pages") as advance:
        for share in catch_up(database, name):
            advance(share)
    with phase("Looking for faults") as advance:
        for step, _ in enumerate(_steps(database, name, options, codes), 1):
            advance(min(1, step / _STEPS))
    with database.transaction() as connection:
        found = fault_rows.gaps(connection)
        gaps = _gaps(found, options)
        is_bounded = options.is_steered or any(row.is_own and row.cause in _OUT_OF_BOUNDS for row in found)
        lacks_links = is_bounded or any(gap.is_cut for gap in gaps)
        doubtful = fault_rows.withdraw(connection, Fault.ORPHAN_PAGE) if lacks_links else 0
        extent, tally = fault_rows.extent(connection), fault_rows.tally(connection, _EXAMPLES)
    records = map(row_dict, itertools.chain.from_iterable(fault_rows.rows(database)))
    return Findings(crawl, extent.pages, extent.sitemaps, tally, gaps, doubtful, Table(records, fault_rows.FIELDS))


def _steps(database: Database, crawl: str, options: CrawlOptions, codes: Collection[Fault]) -> Iterator[None]:
    yield from site_graph.load(database, crawl)
    if options.ignore_params:
        _join_spellings(database, crawl, options.ignore_params)
    # A spider's requests need not be links.
    yield from site_graph.connect(database, crawl, only_reached=options.spider is None)
    _mark_listings(database, crawl)
    _mark_noindex(database)
    yield from fault_rows.find(database, crawl, codes)


def _join_spellings(database: Database, crawl: str, ignored: tuple[str, ...]) -> None:
    for rows in site_graph.unknown_urls(database):
        urls = ((row.id, url) for row in rows if (url := split_routed(row.url)))
        keys: list[dict[str, object]] = [
            {"id": key, "domain": url.domain, "digest": digest_of(url, ignored)} for key, url in urls
        ]
        with database.transaction() as connection:
            site_graph.add_spellings(connection, crawl, keys)


def _mark_listings(database: Database, crawl: str) -> None:
    for rows in site_graph.files_with_links(database):
        kinds = {row.id: kind for row in rows if (kind := _listing(database, crawl, row))}
        with database.transaction() as connection:
            site_graph.mark_listings(connection, kinds)


def _listing(database: Database, crawl: str, file: AnyRow) -> str | None:
    with database.transaction() as connection:
        (body,) = stored.read_bodies(connection, crawl, [file])
    if body is None or not sitemap.is_sitemap(content := read_body(*body)):
        return None
    if sitemap.is_feed(content):
        return "feed"
    # A text file that begins with a URL is the site's sitemap only if the site or the user says so.
    return "list" if file.depth > 0 and file.content_type == "text/plain" else "sitemap"


def _mark_noindex(database: Database) -> None:
    for rows in site_graph.with_robots_directives(database):
        causes = {row.id: cause for row in rows if (cause := _noindex(row))}
        with database.transaction() as connection:
            site_graph.mark_noindex(connection, causes)


def _noindex(page: AnyRow) -> str:
    sources = {"a robots meta tag": page.meta_robots, "the header X-Robots-Tag": page.robots_header}
    return "; ".join(
        f'{source} says "{line.strip()[:200]}"'
        for source, lines in sources.items()
        for line in [one for one in (lines or "").split("\n") if forbids_indexing(one)][:1]
    )


def _gaps(rows: Collection[AnyRow], options: CrawlOptions) -> list[Gap]:
    """Those that cut the crawl short come first."""
    gaps: dict[str, Gap] = {}
    for row in rows:
        is_cut = row.cause in _STOPPED or (row.is_own and row.cause not in _EXPECTED)
        is_left_alone = not (row.is_own or is_cut or options.check_links or row.cause == "sitemap")
        cause = _OTHER_SITE if is_left_alone else row.cause
        known = gaps.get(cause, Gap(cause, 0, row.example, is_cut))
        gaps[cause] = known._replace(urls=known.urls + row.urls, is_cut=known.is_cut or is_cut)
    return sorted(gaps.values(), key=lambda gap: (not gap.is_cut, -gap.urls))
