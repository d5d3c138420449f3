"""What `status`, `why` and the progress line read. Only the summary of a spider's run scans the frontier."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, any_, case, exists, func, literal, select, text, true, union_all
from sqlalchemy.dialects.postgresql import aggregate_order_by
from sqlalchemy.sql import ColumnElement, FromClause, Select
from sqlalchemy.types import ARRAY, Text

from models.database import AnyRow
from models.queries import ago, constant, given_rows, same_key, seconds_in
from models.queries.frontier import IS_PENDING
from models.queries.reporting.gauges import down_hosts
from models.queries.scheduling.crawl_settings import CRAWL_LIMITS
from models.queries.scheduling.fleet import CAN_RUN, HAS_SPIDER, IS_ALIVE
from models.reasons import SPIDER_FAULTS, Reason
from models.tables import Id
from models.tables.processes import workers
from models.tables.public import crawls, domains, frontier
from models.tables.scheduling import addresses, backlogs, controls, hosts, spider_runs, tallies, turns
from models.tables.storage import fetches, items
from models.tables.views import active_crawls, copies

MOST_BACKLOG = 10_000
_MOST_REPEATS = 20

_worker = workers.alias("w")  # as IS_ALIVE and HAS_SPIDER name it
_IS_OPEN = backlogs.c.due_at.is_not(None)
_IS_DESERTED = (crawls.c.state == "running") & (controls.c.attended_until <= func.now())
CRAWL_STATE = case((_IS_DESERTED, "interrupted"), else_=crawls.c.state).label("state")  # with `controls` joined


def _as_json(rows: FromClause, value: ColumnElement[Any], order: ColumnElement[Any]) -> ColumnElement[Any]:
    listed = func.coalesce(func.json_agg(aggregate_order_by(value, order)), constant("[]"))
    return select(listed).select_from(rows).scalar_subquery()


def list_crawls(connection: Connection, name: str | list[str] | None = None) -> Sequence[AnyRow]:
    """One, some or all."""
    crawl, until, urls = crawls.c, controls.c.attended_until, func.sum(tallies.c.urls).label("urls")
    own = select(tallies.c.state, tallies.c.reason, urls).where(tallies.c.crawl == crawl.name).correlate(crawls)
    sums = own.group_by(tallies.c.state, tallies.c.reason).having(urls != 0).subquery()
    query = select(
        *crawl["name", "run", "detail", "started_at", "finished_at", "spider", "recrawl_seconds", "render"],
        *crawl["total_rate_limit", "total_concurrency", "one_process", "max_pages"],
        CRAWL_STATE,
        (until > func.now()).label("attended"),
        _as_json(sums, func.json_build_array(*sums.c), sums.c.urls.desc()).label("tallies"),
    ).outerjoin(controls, controls.c.crawl == crawl.name)
    if name is not None:
        query = query.where(crawl.name.in_(name) if isinstance(name, list) else crawl.name == name)
    return connection.execute(query.order_by(crawl.started_at, crawl.name)).all()


def list_workers(connection: Connection) -> Sequence[AnyRow]:
    spider = func.unnest(_worker.c.spiders).column_valued()
    query = select(
        *_worker.c["name", "version", "queues", "slots", "max_slots", "pressure", "cpu", "memory", "outages"],
        func.array(select(spider).where(~func.starts_with(spider, "crawl:")).scalar_subquery()).label("spiders"),
        select(func.count()).where(turns.c.worker == _worker.c.name).label("turns"),
    )
    return connection.execute(query.where(text(IS_ALIVE)).order_by(_worker.c.name)).all()


def _full_address(domain: ColumnElement[Any], crawl: ColumnElement[Any]) -> ColumnElement[Any]:
    """The domain's address, while its limits hold requests back."""
    turn, backlog = turns.alias(), backlogs.alias()
    running = select(turn.c.address).where(turn.c.domain == domain).correlate_except(turn)
    last = (
        select(backlog.c.address).where(backlog.c.domain == domain, backlog.c.crawl == crawl).correlate_except(backlog)
    )
    own = addresses.c.address == func.coalesce(running.scalar_subquery(), last.scalar_subquery())
    is_full = (addresses.c.next_turn_at > func.now()) | (addresses.c.next_slot_at > ago(-0.1))
    return select(addresses.c.address).where(own, is_full).label("full_address")


def _described(shown: FromClause) -> Select[*tuple[Any, ...]]:
    """For rows with a crawl, a domain and a due time: the domain's limits, and what it is doing."""
    b, c, now = backlogs.alias("b"), crawls.alias("c"), func.now()  # as CRAWL_LIMITS names them
    is_running = (b.c.crawl == shown.c.crawl) | b.c.crawl.in_(select(active_crawls.c.name))
    limits = select(func.json_agg(text(CRAWL_LIMITS))).join_from(b, c, c.c.name == b.c.crawl)
    return (
        select(
            *shown.c["domain", "crawl"],
            *domains.c["rate_limit", "concurrency", "queue"],
            func.coalesce(domains.c.paused, False).label("paused"),
            turns.c.worker,
            turns.c.crawl.label("turn_crawl"),
            seconds_in(shown.c.due_at - now).label("due_in"),
            func.coalesce(hosts.c.crawl_delay, 0).label("crawl_delay"),
            func.coalesce(hosts.c.slowdown, 0).label("slowdown"),
            seconds_in(hosts.c.blocked_until - now).label("blocked_for"),
            seconds_in(now - hosts.c.down_since).label("down_for"),
            _full_address(shown.c.domain, shown.c.crawl),
            limits.where(b.c.domain == shown.c.domain, b.c.due_at.is_not(None), is_running).label("crawls"),
        )
        .outerjoin_from(shown, domains, domains.c.name == shown.c.domain)
        .outerjoin(turns, turns.c.domain == shown.c.domain)
        .outerjoin(hosts, hosts.c.domain == shown.c.domain)
    )


def _soonest(crawl: Any, limit: int | None) -> Select[*tuple[Any, ...]]:
    own = select(*backlogs.c["crawl", "domain", "due_at"]).where(backlogs.c.crawl == crawl, _IS_OPEN)
    return own.order_by(backlogs.c.due_at).limit(limit)


def _pending(crawl: Any, domain: Any) -> Select[*tuple[Any, ...]]:
    return select(frontier.c.reason, frontier.c.detail).filter_by(crawl=crawl, domain=domain).where(IS_PENDING)


def open_domains(connection: Connection, crawl: str, limit: int | None) -> Sequence[AnyRow]:
    """The crawl's domains that have URLs left, soonest first."""
    shown = _soonest(crawl, limit).subquery()
    return connection.execute(_described(shown).order_by(shown.c.due_at)).all()


def count_open_domains(connection: Connection, crawl: str) -> int:
    return connection.execute(select(func.count()).where(backlogs.c.crawl == crawl, _IS_OPEN)).scalar_one()


def _notable(names: list[str], prefix: str, limit: int) -> FromClause:
    """Each list comes from an index."""

    def listed(rank: int) -> Select[*tuple[Any, ...]]:
        ranked = select(literal(rank).label("rank"), *backlogs.c["crawl", "domain", "due_at"])
        return ranked.where(_IS_OPEN, backlogs.c.crawl == any_(literal(names, ARRAY(Text))))

    if prefix:
        named = listed(1).where(backlogs.c.domain >= prefix, backlogs.c.domain < prefix + "~")
        return named.order_by(backlogs.c.domain).limit(limit).subquery()
    down, wanted = down_hosts(1000), given_rows([[name] for name in names], name=Text())
    due = _soonest(wanted.c.name, limit).lateral()
    return union_all(
        listed(1).join(down, down.c.domain == backlogs.c.domain).limit(limit // 2),
        listed(2).join(turns, same_key(turns, backlogs, "domain crawl")).order_by(turns.c.claimed_at).limit(limit),
        select(literal(3), due).join_from(wanted, due, true()),
    ).subquery()


def notable_domains(connection: Connection, names: list[str], prefix: str, limit: int) -> Sequence[AnyRow]:
    """Of these crawls' domains, those that begin with the prefix; without one, those that are down, served or next."""
    found, url = _notable(names, prefix, limit), frontier.c
    key = found.c["crawl", "domain", "due_at"]
    shown = select(*key).group_by(*key).order_by(func.min(found.c.rank), found.c.due_at).limit(limit).subquery()
    pending = _pending(shown.c.crawl, shown.c.domain).correlate(shown).limit(MOST_BACKLOG)
    leased = select(url.reason, url.detail).filter_by(state=constant("leased"), token=turns.c.token)
    urls = union_all(
        pending.where(url.due_at.is_(None)).order_by(url.priority.desc(), url.depth, url.id),
        pending.where(url.due_at.is_not(None)).order_by(url.due_at),
        leased.where(turns.c.crawl == shown.c.crawl).correlate(turns, shown),
    )
    query = _described(shown).add_columns(select(func.count()).select_from(urls.subquery()).label("backlog"))
    return connection.execute(query.order_by(hosts.c.down_since.is_(None), shown.c.domain, shown.c.crawl)).all()


def waits_for_worker(connection: Connection, crawl: str) -> bool:
    """Whether a domain has been due for a while that a worker could serve, and whose turn has not begun."""
    is_served = exists().where(turns.c.domain == backlogs.c.domain, turns.c.claim.is_not(None))
    is_paused = exists().where(domains.c.name == backlogs.c.domain, domains.c.paused)
    waiting = exists().where(backlogs.c.crawl == crawl, backlogs.c.due_at < ago(1), ~is_served, ~is_paused)
    return bool(connection.scalar(select(waiting)))


def why_no_browser(connection: Connection, crawl: str) -> str | None:
    """As a worker put it."""
    due, due_at = _soonest(crawl, 100).subquery(), frontier.c.due_at
    urls = _pending(crawl, due.c.domain).where(due_at.is_not(None)).order_by(due_at).limit(10).lateral()
    query = select(urls.c.detail).join_from(due, urls, true()).where(urls.c.reason == Reason.NO_BROWSER.value)
    detail: str | None = connection.scalar(query.limit(1))
    return detail


def at_total_cap(connection: Connection, name: str) -> bool:
    crawl, in_use = active_crawls.c, select(func.sum(turns.c.lanes)).filter_by(crawl=name).scalar_subquery()
    is_booked = crawl.total_rate_limit.is_not(None) & (crawl.next_ticket_at > func.now())
    return bool(connection.scalar(select((crawl.total_concurrency <= in_use) | is_booked).where(crawl.name == name)))


def any_worker_has_spider(connection: Connection, name: str) -> bool:
    crawl = crawls.alias("c")
    able = select(_worker.c.name).join(crawl, text(HAS_SPIDER)).where(crawl.c.name == name, text(IS_ALIVE))
    return bool(connection.scalar(select(able.exists())))


def queues_with_spider(connection: Connection, name: str) -> set[str | None]:
    """Of the workers that can run the crawl's spider now. None stands for every domain that is not pinned."""
    crawl = crawls.alias("c")
    able = select(_worker.c.queues).join(crawl, text(CAN_RUN)).where(crawl.c.name == name, text(IS_ALIVE))
    return {queue for queues in connection.scalars(able) for queue in queues or [None]}


def lifecycle_fault(connection: Connection, crawl: str) -> str | None:
    """The run's first, in a call that is about no URL."""
    fault: str | None = connection.scalar(select(spider_runs.c.fault).filter_by(crawl=crawl))
    return fault


def item_count(connection: Connection, crawl: str) -> AnyRow:
    run = select(crawls.c.run).filter_by(name=crawl).scalar_subquery()
    current = frontier.join(fetches, same_key(fetches, frontier) & (fetches.c.id == frontier.c.extracted_id))
    query = select(func.count().label("total"), func.count().filter(fetches.c.run < run).label("older"))
    query = query.join_from(current, items, same_key(items, fetches) & (items.c.fetch_id == fetches.c.id))
    return connection.execute(query.where(frontier.c.crawl == crawl)).one()


def any_callback_succeeded(connection: Connection, crawl: str) -> bool:
    """A redirect, an error page or a sitemap is done too, although no callback of the spider need have seen it."""
    url, fetch = frontier.c, fetches.c
    is_page = (fetch.status.between(200, 299) | (fetch.status == 304)) & fetch.location.is_(None) & url.kind.is_(None)
    has_items = exists().where(same_key(items, fetches), items.c.fetch_id == fetch.id)
    run = select(crawls.c.run).filter_by(name=crawl).scalar_subquery()
    is_sound = url.reason.not_in(SPIDER_FAULTS) & (fetch.run == run)  # such as an errback, or a middleware's answer
    is_current = fetch.id == case((url.state == "done", url.fetch_id), else_=url.extracted_id)
    found = select(url.id).join(fetches, same_key(fetches, frontier) & is_current).where(url.crawl == crawl)
    has_succeeded = case((url.state == "done", is_page | has_items), else_=is_sound & has_items)
    return bool(connection.scalar(select(found.where(has_succeeded).exists())))


def commonest_spider_failure(connection: Connection, crawl: str) -> AnyRow | None:
    """The first of the most `urls` that failed on one line of code. Their messages often differ."""
    url = frontier.c
    place = func.split_part(func.split_part(url.detail, '\n  File "', -1), "\n", 1)
    alike = select(func.count().label("urls"), func.min(url.id).label("first")).where(
        url.crawl == crawl, url.state == "failed", url.reason.in_(SPIDER_FAULTS)
    )
    most = alike.group_by(url.reason, place).order_by(text("urls DESC, first")).limit(1).subquery()
    example = select(url.url, url.detail, most.c.urls).join(most, url.id == most.c.first)
    return connection.execute(example.where(url.crawl == crawl, url.state == "failed")).first()


def url_rows(connection: Connection, domain: str, digests: dict[str, str], spellings: list[str]) -> Sequence[AnyRow]:
    """A URL's row in every crawl, by its digest there. Seeds that were not admitted are found by their spelling.

    So are requests with another method or a body, but only as a last resort, since that reads all the domain's rows.
    The first few of a spider's repeated requests are found in the same way.
    """
    keys = given_rows(list(digests.items()), crawl=Text(), digest=Id)
    by_digest = select(frontier).filter_by(domain=domain).join(keys, same_key(frontier, keys, "crawl digest"))
    by_spelling = select(frontier).join(crawls, crawls.c.name == frontier.c.crawl).where(frontier.c.url.in_(spellings))
    is_repeat = crawls.c.spider.is_not(None) & frontier.c.repeat.is_not(None) & (frontier.c.domain == domain)
    repeats = by_spelling.where(is_repeat).order_by(frontier.c.id).limit(_MOST_REPEATS)

    def rows(spelled_on: str) -> Sequence[AnyRow]:
        url = union_all(by_digest, repeats, by_spelling.where(frontier.c.domain == spelled_on)).subquery()
        shown = fetches.c["id", "run", "fetched_at", "seconds", "worker", "status", "error", "location", "rendered"]
        last = select(*shown).where(same_key(fetches, url)).order_by(fetches.c.id.desc()).limit(10)
        history = last.correlate(url).subquery()
        query = select(
            *url.c["crawl", "url", "state", "reason", "detail", "depth", "parent", "attempts", "crashes", "due_at"],
            *url.c["domain", "method", "callback", "change", "changed_run", "revisit_at", "repeat"],
            select(copies.c.duplicate_of).where(same_key(copies, url)).label("duplicate_of"),
            exists().where(domains.c.name == url.c.domain, domains.c.paused).label("domain_paused"),
            _full_address(url.c.domain, url.c.crawl),
            select(turns.c.worker).where(turns.c.token == url.c.token).label("worker"),
            _as_json(history, history.table_valued(), history.c.id).label("fetches"),
        )
        return connection.execute(query.order_by(url.c.crawl, url.c.id)).all()

    return rows("") or rows(domain)
