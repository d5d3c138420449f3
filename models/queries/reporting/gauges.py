"""How full and how far behind the whole system is, right now. Nothing here reads more than a sample of the frontier."""

from sqlalchemy import Connection, FromClause, Select, any_, func, literal, select, text, true
from sqlalchemy.types import ARRAY, Double, Integer, Text

from models.database import AnyRow
from models.queries import ago, looked_up, same_key, seconds_in, total
from models.tables.public import crawls, domains, frontier
from models.tables.scheduling import backlogs, hosts, tallies, turns
from models.tables.storage import fetches
from models.tables.views import active_crawls

MOST_DOMAINS_COUNTED = 10_000
_FRESHNESS_SAMPLE, _CRAWL_SAMPLE, _MOST_ROWS_SAMPLED = 5_000, 20_000, 200_000

_DATABASE = text("""
    SELECT (SELECT sum(numbackends)::int FROM pg_stat_database) AS connections,
           current_setting('max_connections')::int AS connections_limit,
           pg_database_size(current_database()) AS size_bytes,
           count(*) FILTER (WHERE wait_event_type = 'Lock') AS lock_waits,
           greatest(extract(epoch FROM now() - min(xact_start)), 0)::float AS oldest_transaction_seconds
    FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'
""")


def urls_by_state(connection: Connection) -> dict[str, int]:
    return dict(connection.execute(select(tallies.c.state, total(tallies.c.urls)).group_by(tallies.c.state)).all())


def down_hosts(most: int) -> FromClause:
    since = hosts.c.down_since
    return select(hosts.c.domain).where(since.is_not(None)).order_by(since.desc()).limit(most).subquery()


def _lag() -> Select[float]:
    """A domain that is being served, or that a pause or a crawl's total limits hold back, is not late."""
    backlog, crawl = backlogs.c, active_crawls.c
    claim = select(turns.c.claim).filter_by(domain=backlog.domain).scalar_subquery()
    is_paused = select(domains.c.paused).filter_by(name=backlog.domain).scalar_subquery()
    late = select(backlog.due_at).where(backlog.crawl == crawl.name, backlog.due_at < func.now())
    latest = late.where(claim.is_(None), is_paused.is_not(True)).order_by(backlog.due_at).limit(1).lateral()
    lag = select(func.coalesce(seconds_in(func.now() - func.min(latest.c.due_at)), 0))
    uncapped = (crawl.total_rate_limit.is_(None), crawl.total_concurrency.is_(None))
    return lag.join_from(active_crawls, latest, true()).where(*uncapped)


def frontier_load(connection: Connection) -> AnyRow:
    active, down = select(active_crawls.c.name), down_hosts(MOST_DOMAINS_COUNTED)
    is_open = tallies.c.state.in_(["pending", "leased"])
    wanted = select(backlogs.c.due_at).filter_by(domain=down.c.domain)
    wanted = wanted.where(backlogs.c.due_at.is_not(None), backlogs.c.crawl.in_(active)).limit(1)
    query = select(
        total(tallies.c.urls, is_open).label("depth"),
        total(tallies.c.urls, is_open, tallies.c.reason == "no_browser").label("awaiting_browser"),
        _lag().label("lag"),
        select(func.count()).where(turns.c.claim.is_(None)).label("queued_turns"),
        select(func.count()).select_from(down).where(wanted.scalar_subquery().is_not(None)).label("domains_down"),
    )
    return connection.execute(query.where(tallies.c.crawl.in_(active))).one()


def database(connection: Connection) -> AnyRow:
    return connection.execute(_DATABASE).one()


def _fresh_share(connection: Connection, names: list[str], seconds: float, sampled: float) -> float | None:
    url = frontier.tablesample(100 * min(1.0, sampled))
    fetch = looked_up(select(fetches.c.fetched_at).where(same_key(fetches, url), fetches.c.id == url.c.fetch_id))
    query = select(func.avg((fetch.c.fetched_at > ago(seconds)).cast(Integer)).cast(Double)).join_from(
        url, fetch, true()
    )
    is_wanted = url.c.crawl == any_(literal(names, ARRAY(Text)))
    share: float | None = connection.scalar(query.where(url.c.change != "removed", is_wanted))
    return share


def fresh_share(connection: Connection, seconds: float) -> float | None:
    """Of the pages of all crawls, or of a sample. Nobody expects one that was made once, and is over, to stay fresh."""
    crawl, tally = crawls.c, tallies.c
    is_kept_fresh = (crawl.state != "finished") | (crawl.run > 1) | (crawl.recrawl_seconds > 0)
    kept = select(crawl.name).where(crawl.state != "cancelled", is_kept_fresh)
    sizes = select(total(tally.urls), total(tally.urls, tally.state != "skipped", tally.crawl.in_(kept)))
    rows, wanted = connection.execute(sizes).one()
    if not wanted:
        return None
    sampled = min(_FRESHNESS_SAMPLE / wanted, _MOST_ROWS_SAMPLED / rows)
    return _fresh_share(connection, list(connection.scalars(kept)), seconds, sampled)


def fresh_share_of_crawl(connection: Connection, crawl: str, seconds: float, pages: int) -> float | None:
    return _fresh_share(connection, [crawl], seconds, _CRAWL_SAMPLE / max(pages, 1))


def limit_time(connection: Connection, seconds: float) -> None:
    """For each statement of this transaction."""
    limit = func.set_config("statement_timeout", str(int(seconds * 1000)), True)
    connection.execute(select(limit, func.set_config("jit", "off", True)))
