"""Reading a crawl's results: first the keys of a selection, and then the rows of a few keys at a time."""

import itertools
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, FromClause, Select, exists, false, func, literal, null, select, true
from sqlalchemy.types import BigInteger, Integer, Text

from models.database import AnyRow, Database
from models.queries import given_rows, looked_up, same_key
from models.queries.frontier import IS_SEED
from models.queries.storage import listing
from models.tables import Id
from models.tables.public import frontier
from models.tables.storage import documents, fetches, items, omissions
from models.tables.views import copies, current_fetches

_url = frontier.c
_KEY = (_url.domain, _url.digest.cast(Text).label("digest"))
_TOTAL = func.count().over().label("total")
_ITEMS_AT_ONCE = 5000

_IS_PAGE = (fetches.c.status < 300) | fetches.c.reuses.is_not(None)
_HAS_PAGE = select(_IS_PAGE).where(same_key(fetches, frontier), fetches.c.id == _url.fetch_id).scalar_subquery()
# For a URL that has a change. It may be marked only for the items of its errback.
IS_CHANGED_PAGE = (_url.change == "removed") | _HAS_PAGE


class Filter(NamedTuple):
    crawl: str
    changed_run: int | None = None
    since: datetime | None = None
    distinct: bool = False
    fetched_run: int | None = None

    @property
    def is_about_changes(self) -> bool:
        return self.changed_run is not None or self.since is not None

    def conditions(self) -> Iterator[ColumnElement[bool]]:
        yield _url.crawl == self.crawl
        if self.changed_run is not None:
            yield _url.changed_run == self.changed_run
        if self.since is not None:
            yield _url.changed_at >= self.since
        if self.distinct:
            yield ~exists().where(same_key(copies, frontier))
        if self.fetched_run is not None:
            own = select(fetches.c.run).filter_by(id=func.coalesce(_url.extracted_id, _url.fetch_id))
            yield own.where(same_key(fetches, frontier)).scalar_subquery() == self.fetched_run


class Key(NamedTuple):
    domain: str
    digest: str


def _url_keys(database: Database, chosen: Filter, condition: ColumnElement[bool]) -> Iterator[Sequence[AnyRow]]:
    """In the order of discovery. Each key has the `total` of all."""
    query = select(*_KEY, _TOTAL).where(*chosen.conditions(), condition, _url.kind.is_distinct_from("lifecycle"))
    return listing.batches(database, query.order_by(_url.id))


def page_keys(database: Database, chosen: Filter) -> Iterator[Sequence[AnyRow]]:
    # A page stays in an export while a later run has yet to reach it.
    is_kept = _url.fetch_id.is_not(None) & ((_url.change != "removed") | (_url.state != "skipped"))
    if not chosen.is_about_changes:
        return _url_keys(database, chosen, _url.state.in_(["done", "failed"]) | is_kept)
    return _url_keys(database, chosen, IS_CHANGED_PAGE)


def chunk_keys(database: Database, chosen: Filter) -> Iterator[Sequence[AnyRow]]:
    """Chunks can change while their page's `change` does not, so changes are looked for in all that ever was a page."""
    return _url_keys(database, Filter(chosen.crawl) if chosen.is_about_changes else chosen, _url.change.is_not(None))


def seed_keys(database: Database, chosen: Filter) -> Iterator[Sequence[AnyRow]]:
    return _url_keys(database, chosen, IS_SEED & _url.reason.is_distinct_from("not_reached"))


def item_keys(database: Database, chosen: Filter, *, history: bool) -> Iterator[Sequence[AnyRow]]:
    """Among changes, a page that has lost all its items has one key, without a position."""
    item = items.c
    had_items = (_url.change != "added") & _url.items_digest.is_not(None) if chosen.is_about_changes else false()
    query = (
        select(*_KEY, item.fetch_id, item.position, func.pg_column_size(item.data).label("size"), _TOTAL)
        .outerjoin(items, same_key(items, frontier) & (true() if history else item.fetch_id == _url.extracted_id))
        .where(*chosen.conditions(), item.position.is_not(None) | had_items)
    )
    return listing.batches(
        database, query.order_by(item.fetch_id if history else _url.id, item.position), _ITEMS_AT_ONCE
    )


def _rows_at(source: FromClause, crawl: str, keys: FromClause) -> Select[*tuple[Any, ...]]:
    return select(source).where(source.c.crawl == crawl, same_key(source, keys, "domain digest"))


def read_pages(
    database: Database,
    crawl: str,
    keys: Sequence[AnyRow] | Sequence[Key],
    *,
    links: bool = False,
    request: bool = False,
    duplicates: bool = False,
) -> Sequence[AnyRow]:
    """What is not asked for is None."""
    given = given_rows(keys, domain=Text(), digest=Id)
    url, page = (looked_up(_rows_at(source, crawl, given)) for source in (frontier, current_fetches))
    optional: dict[str, tuple[bool, Any]] = {
        "links_size": (links, func.octet_length(page.c.links.cast(Text))),
        "request_headers": (request, page.c.request_headers),
        "request_body": (request, url.c.body),
        "canonical": (duplicates, select(documents.c.canonical).where(same_key(documents, url))),
        "duplicate_of": (duplicates, select(copies.c.duplicate_of).where(same_key(copies, url))),
    }
    query = select(
        *url.c["url", "method", "state", "depth", "seed", "parent", "reason", "detail", "change", "domain"],
        url.c.digest.cast(Text).label("digest"),
        *page.c["status", "title", "content_type", "charset", "fetched_at", "location", "sha256", "size", "run"],
        *page.c["headers", "rendered", "content_id"],
        func.octet_length(page.c.screenshot).label("screenshot_size"),
        *((value if is_wanted else null()).label(name) for name, (is_wanted, value) in optional.items()),
    )
    query = query.join_from(given, url, true()).outerjoin(page, true()).order_by(given.c.place)
    with database.short_transaction() as connection:
        return connection.execute(query).all()


def read_earlier(database: Database, chosen: Filter, keys: Sequence[AnyRow] | Sequence[Key]) -> Sequence[AnyRow]:
    """Each URL's page as it was before the chosen run or moment. `content_id` is None if no such fetch is stored."""
    given = given_rows(keys, domain=Text(), digest=Id)
    url, run, moment = looked_up(_rows_at(frontier, chosen.crawl, given)), chosen.changed_run, chosen.since

    def is_before(run_column: ColumnElement[Any], time_column: ColumnElement[Any]) -> ColumnElement[bool]:
        return run_column < run if moment is None else time_column < moment

    fetch, content, omitted = fetches.c, fetches.alias(), omissions.c
    last = (
        select(func.coalesce(fetch.reuses, fetch.id).label("id"), fetch.run)
        .where(same_key(fetches, url), is_before(fetch.run, fetch.fetched_at))
        .where(fetch.error.is_(None) | (fetch.id == url.c.fetch_id))  # a failure leaves the page as it was
        .order_by(fetch.id.desc())
        .limit(1)
        .lateral()
    )
    columns = content.c["status", "headers", "content_type", "charset", "location", "sha256", "size"]
    page = looked_up(
        select(content.c.id.label("content_id"), *columns).where(same_key(content, url), content.c.id == last.c.id)
    )
    is_gone = fetch.reuses.is_(None) & ((fetch.status >= 300) | fetch.location.is_not(None)) & fetch.error.is_(None)
    went_since = exists().where(same_key(fetches, url), fetch.id > last.c.id, is_gone)
    was_in_next_run = exists().where(same_key(fetches, url), fetch.run == last.c.run + 1)
    was_in_later_run = exists().where(same_key(fetches, url), fetch.run > last.c.run + 1)
    had_ended = func.coalesce(is_before(omitted.until_run, omitted.until), false())
    was_duplicate = exists().where(same_key(omissions, url), is_before(omitted.run, omitted.since), ~had_ended)
    query = select(
        *url.c["url", "domain", "change"],
        page,
        (~is_before(url.c.changed_run, url.c.changed_at)).label("is_changed"),
        (literal(run == 1) if moment is None else url.c.found_at >= moment).label("is_new"),
        went_since.label("went_since"),
        (was_in_later_run & ~was_in_next_run).label("missed_a_run"),
        (was_duplicate if chosen.distinct else false()).label("was_duplicate"),
    )
    query = query.join_from(given, url, true()).outerjoin(last, true()).outerjoin(page, true())
    with database.short_transaction() as connection:
        return connection.execute(query.order_by(given.c.place)).all()


def read_links(database: Database, crawl: str, pages: Sequence[AnyRow]) -> Sequence[list[str] | None]:
    """Apart from `read_pages`, which gives only their size, since a page may have very many."""
    given = given_rows([(page.domain, page.digest) for page in pages], domain=Text(), digest=Id)
    links = _rows_at(current_fetches, crawl, given).with_only_columns(current_fetches.c.links)
    with database.short_transaction() as connection:
        return connection.scalars(select(links.scalar_subquery()).select_from(given).order_by(given.c.place)).all()


def read_items(database: Database, crawl: str, keys: Sequence[AnyRow]) -> Sequence[AnyRow]:
    """A page's items are read as one range, since it may have very many."""
    runs = (list(run) for _, run in itertools.groupby(keys, lambda key: key[:3]))
    ranges = [(*run[0][:4], run[-1].position) for run in runs]
    given = given_rows(ranges, domain=Text(), digest=Id, fetch_id=BigInteger(), position=Integer(), last=Integer())
    url = looked_up(_rows_at(frontier, crawl, given))
    item = looked_up(
        _rows_at(items, crawl, given)
        .with_only_columns(items.c.position, items.c.data, fetches.c.run, fetches.c.fetched_at)
        .join_from(items, fetches, same_key(fetches, items) & (fetches.c.id == items.c.fetch_id))
        .where(same_key(items, given, "fetch_id"), items.c.position.between(given.c.position, given.c.last))
    )
    query = select(url.c.url, url.c.change, item).join_from(given, url, true()).outerjoin(item, true())
    query = query.where(item.c.data.is_not(None) | given.c.position.is_(None))
    query = query.order_by(given.c.place, item.c.position)
    with database.short_transaction() as connection:
        return connection.execute(query).all()
