"""What a run's summary counts. Each query reads the crawl's rows once, so that crawling pays for no index."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, FromClause, case, exists, func, select, true
from sqlalchemy.dialects.postgresql import distinct_on

from models.database import AnyRow
from models.queries import looked_up, same_key
from models.queries.reporting.export import IS_CHANGED_PAGE
from models.records import Kind
from models.tables.public import frontier
from models.tables.storage import fetches

_url, _fetch = frontier.c, fetches.c


def _answers(crawl: str, run: int, condition: ColumnElement[bool]) -> FromClause:
    """The run's fetches that meet the condition and were their URL's last. Only those have their URL looked up."""
    own = select(*_fetch["crawl", "domain", "digest", "id", "status", "location"]).filter_by(crawl=crawl, run=run)
    fetch = own.where(condition).offset(0).subquery()
    is_last = ~exists().where(same_key(fetches, frontier), _fetch.id > fetch.c.id).correlate(frontier, fetch)
    is_outcome = case((_url.state == "done", _url.fetch_id == fetch.c.id), (_url.state == "failed", is_last))
    url = looked_up(select(*_url["url", "seed", "depth", "hops", "kind"]).where(same_key(frontier, fetch), is_outcome))
    return select(fetch.c.status, fetch.c.location, url).join_from(fetch, url, true()).subquery()


def error_statuses(connection: Connection, crawl: str, run: int) -> dict[int, int]:
    """How many URLs ended with each status from 400 on, the commonest first."""
    status = _answers(crawl, run, _fetch.status >= 400).c.status
    query = select(status, func.count()).group_by(status).order_by(func.count().desc(), status)
    return dict(connection.execute(query).all())


def changes(connection: Connection, crawl: str, run: int) -> dict[str, int]:
    """Of the pages that `export --changed` writes."""
    query = select(_url.change, func.count()).filter_by(crawl=crawl, changed_run=run)
    query = query.where(IS_CHANGED_PAGE, _url.kind.is_distinct_from("lifecycle"))
    return dict(connection.execute(query.group_by(_url.change)).all())


def moved_seeds(connection: Connection, crawl: str, run: int, limit: int) -> Sequence[AnyRow]:
    """Each `seed` whose redirects end at a `location` on another host or port, with the `total` of such seeds."""
    hop = _answers(crawl, run, _fetch.location.is_not(None)).c
    seed = func.coalesce(hop.seed, hop.url).label("seed")
    of_seeds = select(seed, hop.location).where(hop.depth == 0, hop.kind.is_distinct_from(Kind.SITEMAP.value))
    last = of_seeds.ext(distinct_on(seed)).order_by(seed, hop.hops.desc()).subquery().c
    has_moved = func.split_part(last.seed, "/", 3) != func.split_part(last.location, "/", 3)
    query = select(last.seed, last.location, func.count().over().label("total")).where(has_moved)
    return connection.execute(query.order_by(last.seed).limit(limit)).all()


def example(connection: Connection, crawl: str, reason: str) -> AnyRow | None:
    """The `url` and `detail` of some URL that has the reason."""
    own = select(_url.url, _url.detail).filter_by(crawl=crawl, reason=reason)
    return connection.execute(own.where(_url.kind.is_distinct_from("lifecycle")).limit(1)).first()
