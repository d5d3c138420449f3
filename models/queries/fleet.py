"""Who is running: the workers, and their load."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, text

from models.database import AnyRow
from models.queries.caps import IS_CAPPED
from models.settings import get_settings

IS_ALIVE = "w.seen_at > now() - interval '5 seconds'"
# A worker `w` has the spider of the crawl `c` by its name, or on the local stack by `registry.crawl_key`.
HAS_SPIDER = "w.spiders && ARRAY[c.spider, 'crawl:' || encode(sha256(convert_to(c.name, 'UTF8')), 'hex')]"


class Presence(NamedTuple):
    name: str
    queues: list[str] | None  # None: every domain that is not pinned
    slots: int
    max_slots: int
    pressure: str | None
    spiders: Sequence[str] = ()


class Demand(NamedTuple):
    """The turns that a worker and its peers, who serve the same queues, have between them."""

    queues: list[str]
    turns: int
    waiting: int  # not yet started
    overdue: int  # not started although there was time to
    fleet_max_slots: int


_ANNOUNCE = text("""
    INSERT INTO engine.workers (name, version, queues, slots, max_slots, pressure, seen_at, spiders, cpu, memory)
    VALUES (:name, :version, :queues, :slots, :max_slots, :pressure, now(), :spiders, :cpu, :memory)
    ON CONFLICT (name) DO UPDATE SET (version, queues, slots, max_slots, pressure, seen_at, spiders, cpu, memory)
        = (excluded.version, excluded.queues, excluded.slots, excluded.max_slots, excluded.pressure, excluded.seen_at,
           excluded.spiders, excluded.cpu, excluded.memory)
""")

_DEMAND = text(f"""
    SELECT coalesce(array_agg(DISTINCT queue), '{{}}'), count(*), count(*) FILTER (WHERE claim IS NULL),
           count(*) FILTER (WHERE claim IS NULL AND dispatched_at < now() - interval '1 second'),
           (SELECT coalesce(sum(max_slots), 0) FROM engine.workers w
            WHERE {IS_ALIVE} AND w.queues IS NOT DISTINCT FROM CAST(:queues AS text[]))
    FROM engine.turns WHERE coalesce(queue = ANY (CAST(:queues AS text[])), NOT pinned)
      AND (NOT starts_with(queue, 'spider.') OR substr(queue, length('spider.') + 1) = ANY (CAST(:spiders AS text[])))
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
           c.spider, CASE WHEN c.spider IS NOT NULL THEN (
               SELECT json_agg(json_build_array(w.queues, {HAS_SPIDER})) FROM engine.workers w WHERE {IS_ALIVE}
           ) END AS workers
    FROM engine.active_crawls c
    WHERE (SELECT min(due_at) FROM engine.backlogs b WHERE b.crawl = c.name AND due_at IS NOT NULL) <= now()
""")

_WITHDRAW = text("DELETE FROM engine.workers WHERE name = :name")
_FORGET_DEAD = text("DELETE FROM engine.workers WHERE seen_at < now() - interval '1 hour'")


def announce(connection: Connection, presence: Presence, cpu: float = 0, memory: float = 0) -> None:
    more = {"version": get_settings().release, "spiders": list(presence.spiders), "cpu": cpu, "memory": memory}
    connection.execute(_ANNOUNCE, presence._asdict() | more)


def withdraw(connection: Connection, name: str) -> None:
    connection.execute(_WITHDRAW, {"name": name})


def forget_dead_workers(connection: Connection) -> None:
    connection.execute(_FORGET_DEAD)


def demand(connection: Connection, queues: list[str] | None, spiders: list[str]) -> Demand:
    return Demand(*connection.execute(_DEMAND, {"queues": queues, "spiders": spiders}).one())


def capacity(connection: Connection) -> Sequence[AnyRow]:
    """Slots and turns for each queue that `-Q` workers serve, and under None for all other workers."""
    return connection.execute(_CAPACITY).all()


def crawls_with_due_domains(connection: Connection) -> Sequence[AnyRow]:
    """For a crawl with a spider, `workers` has each worker's queues and whether it has that spider."""
    return connection.execute(_CRAWLS_WITH_DUE_DOMAINS).all()
