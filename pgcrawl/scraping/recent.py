"""Answers a scrape from a page that a crawl has stored lately, if the client could have fetched the same itself."""

import contextlib
from datetime import datetime
from typing import NamedTuple

from models.database import DATABASE_ERRORS, AnyRow, Connection, Lender, shared_transaction
from models.per_process import per_process
from models.queries.reporting import export
from models.queries.storage import recent_fetches
from pgcrawl.scraping.page import Page, ScrapeError
from pgcrawl.scraping.scraper import Order
from pgcrawl.scraping.stored_page import convert_stored
from tasks.extract import decoding
from tasks.fetch.allowance import Hold
from tasks.fetch.guard import Guard
from tasks.policy import urls
from tasks.policy.domains import with_parents
from tasks.policy.identity import digest_of
from tasks.policy.scope import MAX_HOPS
from tasks.render import auto
from tasks.system import clock
from tasks.system.bodystore import BodyStoreError
from tasks.system.subprocesses import ProcessPool

_MOST_CANDIDATES, _MOST_ADDRESSES = 20, 1000
_LONGEST_AGE = 100 * 365 * 86_400_000
# Apart, so that no lookup waits while a page is converted.
_lookups, _conversions = per_process(lambda: Lender(2)), per_process(lambda: Lender(2))


class Recent(NamedTuple):
    page: Page
    fetched_at: datetime


def recent_page(order: Order, milliseconds: int, parsers: ProcessPool, hold: Hold) -> Recent | None:
    """None if it has to be fetched, as it also has when the store fails. It takes at most half the order's time."""
    if milliseconds <= 0 or order.options.headers or order.render_options.steps:
        return None
    deadline = clock.now() + order.options.timeout / 2
    with contextlib.suppress(ScrapeError, BodyStoreError, *DATABASE_ERRORS):
        with shared_transaction(_lookups()) as connection:
            found = _follow(connection, order, min(milliseconds, _LONGEST_AGE) / 1000)
        has_room = found and hold.take(found[1].size, deadline - clock.now())
        if found and has_room and (recent := _convert(order, *found, parsers, deadline)):
            return recent
    hold.release()
    return None


def _follow(connection: Connection, order: Order, seconds: float) -> tuple[urls.Url, AnyRow] | None:
    """Each redirect must pass the same tests as the page."""
    url: urls.Url | None = order.seed.url
    for _ in range(MAX_HOPS + 1):
        if url is None:
            break
        candidates = recent_fetches.anonymous_fetches(
            connection, url.href, digest_of(url, ()), with_parents(url.domain), seconds, order.options, _MOST_CANDIDATES
        )
        fetch = next((one for one in candidates if _suits(one, order) and _is_open(connection, one, order)), None)
        if fetch is None or fetch.status >= 400:
            break
        if fetch.location is None:
            return url, fetch
        url = urls.split_routed(fetch.location)
    return None


def _suits(fetch: AnyRow, order: Order) -> bool:
    if fetch.location or fetch.status >= 400:  # a newer error outdates an older page
        return True
    wanted = order.render_options
    if wanted.screenshot and not (wanted.screenshot == "page" and fetch.has_screenshot):
        return False
    is_whole = fetch.detail is None and fetch.size <= order.options.max_bytes
    return is_whole and wanted.mode in ("auto", "always" if fetch.rendered else "never")


def _is_open(connection: Connection, fetch: AnyRow, order: Order) -> bool:
    """Whether the request had no headers of its own, and no seed gave its crawl an address that the client lacks."""
    if any(name.lower() != "referer" for name in fetch.headers or ()):
        return False
    guard = Guard(order.options.allow_networks)
    seeded = recent_fetches.seeded_addresses(connection, fetch.crawl, _MOST_ADDRESSES)
    addresses = (urls.literal_address("127.0.0.1" if domain == "localhost" else domain) for domain in seeded)
    return len(seeded) < _MOST_ADDRESSES and all(guard.allows(str(address)) for address in addresses if address)


def _convert(order: Order, url: urls.Url, fetch: AnyRow, parsers: ProcessPool, deadline: float) -> Recent | None:
    with _conversions().lend() as database:
        rows = export.read_pages(database, fetch.crawl, [export.Key(url.domain, digest_of(url, ()))])
        if not rows or rows[0].fetched_at != fetch.fetched_at:  # it was fetched again meanwhile
            return None
        page = convert_stored(database, parsers, fetch.crawl, rows[0], order.choice, deadline)
    if order.render_options.mode == "auto" and fetch.render == "never":
        body = page.html.encode(errors="replace")
        if decoding.is_html(page.content_type, body) and auto.kind_of(body):
            return None  # no browser has seen what its scripts do
    return Recent(page, fetch.fetched_at)
