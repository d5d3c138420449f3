"""The dashboard's lists. Each goes on after a key, and none needs an index of its own."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import quote

from sqlalchemy import (
    ColumnElement,
    Connection,
    FromClause,
    Select,
    exists,
    func,
    literal,
    or_,
    select,
    text,
    true,
    tuple_,
)
from sqlalchemy.types import Text

from models.database import AnyRow
from models.queries import looked_up, same_key
from models.queries.reporting.report import CRAWL_STATE
from models.tables import Id
from models.tables.public import crawls, domains, frontier
from models.tables.scheduling import backlogs, controls, tallies
from models.tables.storage import fetches, items
from models.tables.views import active_crawls, current_fetches

_FETCHES_SAMPLED = 1000
_LONGEST_DETAIL = 500

_ROWS_IN_ALL = text(
    "SELECT sum(reltuples) FROM pg_class WHERE oid IN ('frontier'::regclass, 'engine.fetches'::regclass)"
)

# The best plan depends on the crawl and the filter.
_PLAN_AFRESH = text("SELECT set_config('plan_cache_mode', 'force_custom_plan', true)")

_url, _fetch = frontier.c, fetches.c
_IS_USED = (crawls.c.name != "default") | exists().where(tallies.c.crawl == "default")
_IS_OPEN = crawls.c.state.in_(["running", "paused"])
_NEVER_ENCODED = "!#$%&'()*+,/:;=?@[\\]^`{|}"

UrlKey = tuple[str, str]  # a domain and a digest


class UrlFilter(NamedTuple):
    crawl: str
    state: str | None = None
    reason: str | None = None
    statuses: range | None = None
    contains: str = ""


def crawl_keys(
    connection: Connection, contains: str, state: str | None, after: tuple[datetime, str] | None, limit: int
) -> Sequence[AnyRow]:
    """The newest first."""
    crawl = crawls.c
    query = select(crawl.started_at, crawl.name).where(_IS_USED, crawl.name.icontains(contains, autoescape=True))
    query = query.where(crawl.state == state) if state else query
    query = query.where(tuple_(crawl.started_at, crawl.name) < after) if after else query
    return connection.execute(query.order_by(crawl.started_at.desc(), crawl.name.desc()).limit(limit)).all()


def foremost_crawls(connection: Connection, prefix: str, limit: int) -> Sequence[AnyRow]:
    """Those that run, then those that could, and then the newest. Each has the `total` that have the prefix."""
    crawl = crawls.c
    query = select(crawl.name, func.count().over().label("total"))
    query = query.where(_IS_USED, crawl.name.startswith(prefix, autoescape=True))
    is_active = crawl.name.in_(select(active_crawls.c.name)) & (crawl.state == "running")
    order = (is_active.desc(), _IS_OPEN.desc(), crawl.started_at.desc(), crawl.name.desc())
    return connection.execute(query.order_by(*order).limit(limit)).all()


def crawls_by_activity(connection: Connection) -> Sequence[AnyRow]:
    """Running, paused and interrupted ones, and then the rest. Within each, the latest to start or stop comes first."""
    crawl = crawls.c
    is_active = _IS_OPEN | ((crawl.state == "finished") & crawl.recrawl_seconds.is_not(None))
    query = select(crawl.name, CRAWL_STATE, is_active.label("is_active"))
    query = query.outerjoin_from(crawls, controls, controls.c.crawl == crawl.name).where(_IS_USED)
    last_seen = func.greatest(crawl.started_at, crawl.finished_at, controls.c.attended_until)
    by_state = (CRAWL_STATE.in_([state]).desc() for state in ("running", "paused", "interrupted"))
    return connection.execute(query.order_by(*by_state, last_seen.desc(), crawl.name.desc())).all()


def open_crawls(connection: Connection) -> list[str]:
    return list(connection.scalars(select(crawls.c.name).where(_IS_OPEN)))


def names_starting(connection: Connection, stem: str) -> Sequence[str]:
    return connection.scalars(select(crawls.c.name).where(crawls.c.name.startswith(stem, autoescape=True))).all()


def got_no_page(connection: Connection, crawl: str) -> bool:
    """Whether every request ended in a failure, a redirect or an error page. False if there are too many to tell."""
    some = select(_fetch.status, _fetch.error).filter_by(crawl=crawl).limit(_FETCHES_SAMPLED).subquery()
    is_page = some.c.status.between(200, 299) & some.c.error.is_(None)
    requests, pages = connection.execute(select(func.count(), func.count().filter(is_page))).one()
    return not pages and requests < _FETCHES_SAMPLED


def _last_answer(url: FromClause) -> FromClause:
    """After a 304, it is the response that still holds."""
    newest, answer = fetches.alias(), fetches.alias()
    last = select(func.coalesce(newest.c.reuses, newest.c.id)).where(same_key(newest, url)).correlate(url)
    own = answer.c.id == last.order_by(newest.c.id.desc()).limit(1).scalar_subquery()
    return looked_up(select(*answer.c["status", "title", "location"]).where(same_key(answer, url), own))


def _has_status(status: ColumnElement[Any], statuses: range) -> ColumnElement[bool]:
    return status.between(statuses[0], statuses[-1])


def _matches(url: FromClause, wanted: UrlFilter) -> Iterator[ColumnElement[bool]]:
    yield url.c.kind.is_distinct_from("lifecycle")
    if wanted.state:
        yield url.c.state == wanted.state
    if wanted.reason:
        yield url.c.reason == wanted.reason
    if wanted.contains:
        # A URL is stored percent-encoded, unless it could not be read.
        spellings = dict.fromkeys((wanted.contains, quote(wanted.contains, safe=_NEVER_ENCODED)))
        yield or_(*(url.c.url.icontains(text, autoescape=True) for text in spellings))


def _rows_of(crawl: str) -> Select[*tuple[Any, ...]]:
    key = _url["crawl", "domain", "digest"]
    return select(*key, *_url["id", "url", "method", "kind", "state", "reason", "detail", "depth"]).filter_by(
        crawl=crawl
    )


def _answered(url: FromClause, statuses: range | None) -> Select[*tuple[Any, ...]]:
    """For rows that are sorted already, so that only those up to a limit have their answer looked up."""
    answer = _last_answer(url)
    query = select(
        *url.c["domain", "id", "url", "method", "state", "reason", "depth"],
        url.c.digest.cast(Text).label("digest"),
        func.left(url.c.detail, _LONGEST_DETAIL).label("detail"),
        answer,
    ).outerjoin_from(url, answer, true())
    return query.where(_has_status(answer.c.status, statuses)) if statuses else query


def urls_as_found(connection: Connection, wanted: UrlFilter, after: int, limit: int) -> Sequence[AnyRow]:
    """No index has this order, so it reads all the rows of the crawl."""
    rows = _rows_of(wanted.crawl).where(_url.id > after, *_matches(frontier, wanted))
    if wanted.statuses and 200 not in wanted.statuses:  # these are rare, so one pass costs less than a lookup for each
        ever = select(_fetch.domain, _fetch.digest).filter_by(crawl=wanted.crawl)
        rows = rows.where(tuple_(_url.domain, _url.digest).in_(ever.where(_has_status(_fetch.status, wanted.statuses))))
    url = rows.order_by(_url.id).offset(0).subquery()
    connection.execute(_PLAN_AFRESH)
    return connection.execute(_answered(url, wanted.statuses).order_by(url.c.id).limit(limit)).all()


def rows_in_all(connection: Connection) -> float:
    """About how many a pass over the URLs and requests of all crawls would read."""
    return float(connection.scalar(_ROWS_IN_ALL))


def urls_by_key(
    connection: Connection, wanted: UrlFilter, after: UrlKey | None, limit: int, window: int
) -> tuple[Sequence[AnyRow], UrlKey | None]:
    """The matches among the next `window` rows of the primary key, and the last of those rows unless the crawl ends."""
    rows = _rows_of(wanted.crawl).order_by(_url.domain, _url.digest)
    if after:
        rows = rows.where(tuple_(_url.domain, _url.digest) > tuple_(literal(after[0], Text), literal(after[1], Id)))
    url = rows.limit(window).subquery()
    query = _answered(url, wanted.statuses).where(*_matches(url, wanted)).order_by(url.c.domain, url.c.digest)
    connection.execute(_PLAN_AFRESH)
    found = connection.execute(query.limit(limit)).all()
    # Rows that were added meanwhile make the window end sooner, so none is passed over.
    end = connection.execute(rows.with_only_columns(_url.domain, _url.digest).offset(window - 1).limit(1)).first()
    if end is None:
        return found, None
    last = (end.domain, str(end.digest))
    return [row for row in found if (row.domain, row.digest) <= last], last


def digest_by_spelling(connection: Connection, crawl: str, domain: str, url: str) -> str | None:
    """For a spider's request, whose digest need not follow from its URL. It reads the domain's rows."""
    has_spider = exists().where(crawls.c.name == crawl, crawls.c.spider.is_not(None))
    query = select(_url.digest).filter_by(crawl=crawl, domain=domain, url=url).where(_url.fetch_id.is_not(None))
    digest: str | None = connection.scalar(query.where(has_spider).limit(1))
    return digest


def links_of(connection: Connection, crawl: str, key: UrlKey, after: int, limit: int) -> tuple[list[str], int]:
    """Some of a page's links, and the number of all."""
    links = current_fetches.c.links
    query = select(links[after + 1 : after + limit], func.cardinality(links))
    found = connection.execute(query.filter_by(crawl=crawl, domain=key[0], digest=key[1])).first()
    return (found[0] or [], found[1] or 0) if found else ([], 0)


def items_of(connection: Connection, crawl: str, key: UrlKey, start: int, limit: int, longest: int) -> Sequence[AnyRow]:
    """A page's current items from a position on, each as JSON of up to `longest` characters."""
    own = {"crawl": crawl, "domain": key[0], "digest": key[1]}
    current = select(_url.extracted_id).filter_by(**own).scalar_subquery()
    query = select(items.c.position, func.left(items.c.data.cast(Text), longest).label("data"))
    query = query.filter_by(**own, fetch_id=current).where(items.c.position >= start)
    return connection.execute(query.order_by(items.c.position).limit(limit)).all()


def saved_domains(connection: Connection, prefix: str, after: str, limit: int) -> Sequence[AnyRow]:
    domain = domains.c
    has_any = domain.rate_limit.is_not(None) | domain.concurrency.is_not(None) | domain.paused
    query = select(*domain["name", "rate_limit", "concurrency", "paused"]).where(has_any, domain.name > after)
    query = query.where(domain.name >= prefix, domain.name < prefix + "~")
    return connection.execute(query.order_by(domain.name).limit(limit)).all()


def paused_domains(connection: Connection, crawl: str | None, limit: int) -> list[str]:
    """Those on which URLs wait: of one crawl, or of any that runs."""
    whose = backlogs.c.crawl == crawl if crawl else backlogs.c.crawl.in_(select(active_crawls.c.name))
    waits = select(backlogs.c.crawl).where(backlogs.c.domain == domains.c.name, backlogs.c.due_at.is_not(None), whose)
    query = select(domains.c.name).where(domains.c.paused, waits.limit(1).scalar_subquery().is_not(None))
    return list(connection.scalars(query.order_by(domains.c.name).limit(limit)))


def has_unpaused_domain(connection: Connection, crawl: str) -> bool:
    is_paused = exists().where(domains.c.name == backlogs.c.domain, domains.c.paused)
    waiting = exists().where(backlogs.c.crawl == crawl, backlogs.c.due_at.is_not(None), ~is_paused)
    return bool(connection.scalar(select(waiting)))
