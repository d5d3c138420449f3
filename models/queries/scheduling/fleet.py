"""Who is running: the workers with their load, and which beat leads."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, func, select, text
from sqlalchemy.dialects.postgresql import insert

from models.database import AnyRow, is_pooled, to_json
from models.queries import ago, crawls_in
from models.queries.scheduling.caps import IS_CAPPED
from models.settings import get_settings
from models.tables.processes import beats, workers

IS_ALIVE = "w.seen_at > now() - interval '5 seconds'"
# A worker `w` has the spider of the crawl `c` by its name, or on the local stack by `registry.crawl_key`.
_CRAWL_KEY = "'crawl:' || encode(sha256(convert_to(c.name, 'UTF8')), 'hex')"
HAS_SPIDER = f"w.spiders && ARRAY[c.spider, {_CRAWL_KEY}]"
# A crawl with one process runs only on the worker that announces `registry.host_key`.
CAN_RUN = f"CASE WHEN one_process THEN {_CRAWL_KEY} || '\\:host' = ANY (w.spiders) ELSE {HAS_SPIDER} END"


class Presence(NamedTuple):
    name: str
    queues: list[str] | None  # None: every domain that is not pinned
    slots: int
    max_slots: int
    pressure: str | None
    spiders: Sequence[str] = ()
    outages: dict[str, dict[str, Any]] | None = None


class Demand(NamedTuple):
    """The turns that a worker and its peers, who serve the same queues, have between them."""

    queues: list[str]
    turns: int
    waiting: int  # not yet started
    overdue: int  # not started although there was time to
    fleet_max_slots: int
    busy: int = 0  # with which another worker could help
    waiting_queues: Sequence[str] = ()


# Whether a worker with these queues and spiders would get the turn's message.
IS_SERVED = """coalesce(queue = ANY (CAST(:queues AS text[])), NOT pinned)
    AND (NOT starts_with(queue, 'spider.') OR substr(queue, length('spider.') + 1) = ANY (CAST(:spiders AS text[])))"""

_DEMAND = text(f"""
    SELECT coalesce(array_agg(DISTINCT queue), '{{}}'), count(*), count(*) FILTER (WHERE claim IS NULL),
           count(*) FILTER (WHERE claim IS NULL AND dispatched_at < now() - interval '1 second'),
           (SELECT coalesce(sum(max_slots), 0) FROM engine.workers w
            WHERE {IS_ALIVE} AND w.queues IS NOT DISTINCT FROM CAST(:queues AS text[])),
           count(*) FILTER (WHERE busy), coalesce(array_agg(DISTINCT queue) FILTER (WHERE claim IS NULL), '{{}}')
    FROM engine.turns WHERE {IS_SERVED}
""")

_CAPACITY = text(f"""
    SELECT served.queue, sum(w.slots) AS slots,
           (SELECT count(*) FROM engine.turns t WHERE coalesce(t.queue = served.queue, NOT t.pinned)) AS turns
    FROM engine.workers w LEFT JOIN unnest(w.queues) AS served(queue) ON true
    WHERE {IS_ALIVE} GROUP BY served.queue ORDER BY served.queue
""")

_CRAWLS_WITH_DUE_DOMAINS = text(f"""
    SELECT c.name, {IS_CAPPED} AS capped, (SELECT count(*) FROM engine.turns t WHERE t.crawl = c.name) AS held,
           (SELECT count(*) FROM engine.turns t WHERE t.crawl = c.name AND claim IS NULL) AS unclaimed,
           c.spider, one_process, CASE WHEN c.spider IS NOT NULL THEN (
               SELECT json_agg(json_build_array(w.queues, {CAN_RUN})) FROM engine.workers w WHERE {IS_ALIVE}
           ) END AS workers
    FROM {crawls_in("engine.backlogs", "due_at IS NOT NULL", "due_at")} waiting
    CROSS JOIN LATERAL (SELECT * FROM engine.active_crawls WHERE name = waiting.crawl OFFSET 0) c
    CROSS JOIN LATERAL (
        SELECT one_process AND spider IS NOT NULL AS one_process FROM crawls WHERE name = c.name OFFSET 0) own
    WHERE (SELECT min(due_at) FROM engine.backlogs b WHERE b.crawl = c.name AND due_at IS NOT NULL) <= now()
""")


_LEAD_LOCK = 0x70676362  # an advisory lock's key

_BEAT_IS_ALIVE = "seen_at > now() - interval '5 seconds'"

_IS_LOCKED = f"""EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = {_LEAD_LOCK} AND granted
                         AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))"""

# The timeouts end the session of a beat that froze, even right after BEGIN, which frees the lock for another.
_LEAD = text(f"""
    SELECT set_config('idle_session_timeout', :milliseconds, false),
           set_config('idle_in_transaction_session_timeout', :milliseconds, false),
           EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = {_LEAD_LOCK}
                   AND pid = pg_backend_pid())
           OR pg_try_advisory_lock({_LEAD_LOCK}) AS leads
""")

# Behind a pooler a lock would stay with a session that others use. The longest-serving beat leads instead.
_LEAD_POOLED = text(f"""
    SELECT NOT {_IS_LOCKED} AND :name = (
        SELECT name FROM engine.beats WHERE pooled AND {_BEAT_IS_ALIVE} ORDER BY started_at, name LIMIT 1)
""")

_ANY_LEADS = text(f"SELECT {_IS_LOCKED} OR EXISTS (SELECT FROM engine.beats WHERE pooled AND {_BEAT_IS_ALIVE})")

_ANNOUNCE_BEAT = text(f"""
    WITH dead AS (
        DELETE FROM engine.beats WHERE name = ANY (ARRAY(
            SELECT name FROM engine.beats WHERE seen_at < now() - interval '1 hour' AND name <> :name
            FOR UPDATE SKIP LOCKED))
    )
    INSERT INTO engine.beats AS b (name, pooled, started_at, seen_at, broker)
    VALUES (:name, :pooled, now(), now(), CAST(:broker AS jsonb))
    ON CONFLICT (name) DO UPDATE SET (pooled, seen_at, broker) = (excluded.pooled, excluded.seen_at, excluded.broker),
        started_at = CASE WHEN b.{_BEAT_IS_ALIVE} THEN b.started_at ELSE now() END
""")


def announce(connection: Connection, presence: Presence, cpu: float = 0, memory: float = 0) -> None:
    more = {"version": get_settings().release, "spiders": list(presence.spiders), "cpu": cpu, "memory": memory}
    row = insert(workers).values(presence._asdict() | more | {"seen_at": func.now()})
    connection.execute(row.on_conflict_do_update(index_elements=["name"], set_=row.excluded))


def withdraw(connection: Connection, name: str) -> None:
    connection.execute(delete(workers).where(workers.c.name == name))


def forget_dead_workers(connection: Connection) -> None:
    connection.execute(delete(workers).where(workers.c.seen_at < ago(3600)))


def demand(connection: Connection, queues: list[str] | None, spiders: list[str]) -> Demand:
    return Demand(*connection.execute(_DEMAND, {"queues": queues, "spiders": spiders}).one())


def capacity(connection: Connection) -> Sequence[AnyRow]:
    """Slots and turns for each queue that `-Q` workers serve, and under None for all other workers."""
    return connection.execute(_CAPACITY).all()


def crawls_with_due_domains(connection: Connection) -> Sequence[AnyRow]:
    """For a crawl with a spider, `workers` has each worker's queues and whether it can run that spider."""
    return connection.execute(_CRAWLS_WITH_DUE_DOMAINS).all()


def announce_beat(connection: Connection, name: str, broker: dict[str, float]) -> None:
    connection.execute(_ANNOUNCE_BEAT, {"name": name, "pooled": is_pooled(connection), "broker": to_json(broker)})


def try_to_lead(connection: Connection, name: str, patience: float) -> bool:
    if is_pooled(connection):
        return bool(connection.scalar(_LEAD_POOLED, {"name": name}))
    return bool(connection.execute(_LEAD, {"milliseconds": str(int(patience * 1000))}).one().leads)


def any_beat_leads(connection: Connection) -> bool:
    return bool(connection.scalar(_ANY_LEADS))


def broker_load(connection: Connection) -> dict[str, Any] | None:
    """None while no beat looks at it. A beat that waits for a broker which hangs reports late."""
    latest = select(beats.c.broker).where(beats.c.seen_at > ago(30)).order_by(beats.c.seen_at.desc()).limit(1)
    seen: dict[str, Any] | None = connection.scalar(latest)
    return seen
