"""Requests to a domain from outside its turn: a scrape, a sub-request of another domain's page, or an extra turn.

Such a request marks the domain as shared. Its turn, if it has one, sees that and commits `unshared`. From then on each
request, the turn's too, needs a permit, which is a row in `engine.passes`. Locks go in the order of a commit's: the
turn, and then the host.
"""

import zlib
from typing import NamedTuple

from sqlalchemy import Connection, text

from models.database import AnyRow, to_json
from models.options import CrawlOptions, Limits, domain_limits
from models.queries.scheduling.crawl_settings import CRAWL_LIMITS
from models.queries.scheduling.domain_state import ROBOTS_FILES, ROOTS
from models.queries.scheduling.fleet import HAS_SPIDER, IS_SERVED, Presence
from models.records import HostState, RobotsFile, Root


class SharedDomain(NamedTuple):
    limits: Limits
    paused: bool
    robots: list[RobotsFile]
    roots: list[Root]


class Place(NamedTuple):
    id: int
    ahead: int  # requests in flight or in line
    is_open: bool  # false while a turn still paces the domain alone
    host: HostState  # with its times in seconds from now


_SHARED_UNTIL = "clock_timestamp() + make_interval(secs => 2 * :seconds)"

_SHARE = text(f"""
    WITH marked AS (
        INSERT INTO engine.hosts (domain, shared_until) VALUES (:domain, {_SHARED_UNTIL})
        ON CONFLICT (domain) DO UPDATE SET shared_until = excluded.shared_until
        RETURNING domain, CAST(:crawl AS text) AS crawl
    )
    SELECT d.rate_limit, d.concurrency, coalesce(d.paused, false),
           (SELECT json_agg({CRAWL_LIMITS}) FROM engine.backlogs b JOIN engine.active_crawls c ON c.name = b.crawl
            WHERE b.domain = t.domain AND b.due_at IS NOT NULL),
           {ROBOTS_FILES}, (SELECT {ROOTS} FROM engine.roots o WHERE (o.crawl, o.domain) = (t.crawl, t.domain))
    FROM marked t LEFT JOIN domains d ON d.name = t.domain
""")

# A claim that is being committed now may have missed the mark, so wait for it. A later one sees the mark.
_AWAIT_CLAIM = text("SELECT FROM engine.turns WHERE domain = :domain AND claim IS NULL FOR SHARE")
_LOCK_HOST = text("""
    SELECT coalesce(shared_until > clock_timestamp() + interval '1 second', false)
    FROM engine.hosts WHERE domain = :domain FOR UPDATE
""")

# Under the host's lock, so that a domain's ids commit in order. A dead turn sent nothing after its lease ran out.
_QUEUE = text("""
    WITH known AS (
        SELECT id FROM engine.passes WHERE domain = :domain AND id = :id AND expires_at > now()
    ), added AS (
        INSERT INTO engine.passes (domain, expires_at)
        SELECT :domain, clock_timestamp() + make_interval(secs => :seconds) WHERE NOT EXISTS (TABLE known)
        RETURNING id
    )
    SELECT own.id,
           (SELECT count(*) FROM engine.passes WHERE domain = :domain AND id < own.id AND expires_at > now())
               + CASE WHEN t.expires_at > now() THEN coalesce(t.unshared, 0) ELSE 0 END,
           NOT coalesce(t.expires_at > now() AND t.unshared IS NULL, false),
           extract(epoch FROM greatest(h.last_request_at, CASE WHEN t.expires_at <= now() THEN t.expires_at END)
                              - clock_timestamp())::float,
           extract(epoch FROM h.blocked_until - clock_timestamp())::float, coalesce(h.slowdown, 0)
    FROM (TABLE known UNION ALL TABLE added) own
    LEFT JOIN engine.hosts h ON h.domain = :domain
    LEFT JOIN engine.turns t ON t.domain = :domain AND t.claim IS NOT NULL
""")

_RESERVE = text("""
    UPDATE engine.hosts SET last_request_at = clock_timestamp() + make_interval(secs => :wait) WHERE domain = :domain
""")
_IS_BLOCKED = text("SELECT blocked_until > clock_timestamp() FROM engine.hosts WHERE domain = :domain")
_MARK = text(f"""
    INSERT INTO engine.hosts (domain, shared_until) VALUES (:domain, {_SHARED_UNTIL})
    ON CONFLICT (domain) DO UPDATE SET shared_until = excluded.shared_until
""")
_SAVE_STRAIN = text("""
    UPDATE engine.hosts
    SET blocked_until = greatest(blocked_until, clock_timestamp() + make_interval(secs => :blocked_for)),
        slowdown = CASE WHEN slowdown > :seen THEN greatest(slowdown, :slowdown) ELSE :slowdown END
    WHERE domain = :domain
""")
_HAND_BACK = text("""
    WITH gone AS MATERIALIZED (
        SELECT id FROM engine.passes WHERE domain = :domain AND (id = :id OR expires_at < now()) FOR UPDATE SKIP LOCKED
    )
    DELETE FROM engine.passes p USING gone WHERE (p.domain, p.id) = (:domain, gone.id)
""")
_RENEW = text("""
    UPDATE engine.passes p SET expires_at = clock_timestamp() + make_interval(secs => :seconds)
    FROM json_to_recordset(:permits) AS r(domain text, id bigint)
    WHERE (p.domain, p.id) = (r.domain, r.id) AND p.expires_at > now()
""")

_LEAST_BACKLOG, _MOST_TURNS = 32, 16
# The key gives each worker at most one extra turn on a domain. Limits that one turn counts in memory rule it out.
_ADD_TURN = text(f"""
    INSERT INTO engine.turns (crawl, domain, token, queue, pinned, expires_at)
    SELECT t.crawl, t.domain || :suffix, gen_random_uuid(), t.queue, t.pinned,
           clock_timestamp() + make_interval(secs => :seconds)
    FROM engine.turns t JOIN crawls c ON c.name = t.crawl JOIN engine.workers w ON w.name = :worker
    WHERE t.busy AND t.worker <> :worker AND t.expires_at > now() AND {IS_SERVED}
      AND c.name IN (SELECT name FROM engine.active_crawls) AND (c.spider IS NULL OR {HAS_SPIDER} AND NOT c.one_process)
      AND num_nonnulls(c.max_pages_per_domain, c.max_seconds_per_domain, c.total_concurrency, c.total_rate_limit) = 0
      AND (SELECT count(*) < {_MOST_TURNS - 1} AND bool_and(domain <> t.domain || :suffix) IS NOT FALSE
           FROM engine.turns WHERE starts_with(domain, t.domain || '#'))
      AND (SELECT 1 FROM frontier f WHERE f.crawl = t.crawl AND f.domain = t.domain AND f.state = 'pending'
           AND f.admitted AND f.due_at IS NULL ORDER BY priority DESC, depth, id OFFSET {_LEAST_BACKLOG} LIMIT 1) = 1
    ORDER BY random() LIMIT 1
    ON CONFLICT DO NOTHING
    RETURNING domain AS name, token::text, queue
""")


def add_extra_turn(connection: Connection, worker: Presence, seconds: float) -> AnyRow | None:
    """On some domain whose turn is busy and has many URLs waiting."""
    own = {"worker": worker.name, "suffix": f"#{zlib.crc32(worker.name.encode())}", "seconds": seconds}
    return connection.execute(_ADD_TURN, own | {"queues": worker.queues, "spiders": list(worker.spiders)}).first()


def share(connection: Connection, domain: str, crawl: str | None, own: CrawlOptions, seconds: float) -> SharedDomain:
    """Marks the domain as shared. The caller's `own` limits count beside those of the crawls that are running there."""
    values = {"domain": domain, "crawl": crawl, "seconds": seconds}
    rate, most, paused, crawls, robots, roots = connection.execute(_SHARE, values).one()
    limits = domain_limits(rate, most, [*(crawls or ()), (crawl, own.rate_limit, own.concurrency)])
    files = [RobotsFile(*file) for file in robots or ()]
    return SharedDomain(limits, paused, files, [Root(*root) for root in roots or ()])


def queue(connection: Connection, domain: str, permit_id: int | None, seconds: float, *, outside: bool) -> Place:
    """Joins the line, or looks how far it has moved. The host stays locked for `reserve`."""
    values = {"domain": domain, "id": permit_id, "seconds": seconds}
    if outside:
        connection.execute(_AWAIT_CLAIM, values)
    is_marked = connection.scalar(_LOCK_HOST, values)
    own_id, ahead, is_open, last, blocked, slowdown = connection.execute(_QUEUE, values).one()
    if outside and not is_marked:
        mark(connection, domain, seconds)
        is_open = False  # no turn can see the mark before it is committed
    return Place(own_id, ahead, is_open, HostState(last, blocked, slowdown=slowdown))


def reserve(connection: Connection, domain: str, wait: float) -> None:
    connection.execute(_RESERVE, {"domain": domain, "wait": wait})


def is_blocked(connection: Connection, domain: str) -> bool:
    return bool(connection.scalar(_IS_BLOCKED, {"domain": domain}))


def mark(connection: Connection, domain: str, seconds: float) -> None:
    connection.execute(_MARK, {"domain": domain, "seconds": seconds})


def save_strain(connection: Connection, domain: str, blocked_for: float | None, slowdown: float, seen: float) -> None:
    """What a response said about the host's strain. It lowers no slowdown that has risen since it was `seen`."""
    connection.execute(_SAVE_STRAIN, {"domain": domain, "blocked_for": blocked_for, "slowdown": slowdown, "seen": seen})


def hand_back(connection: Connection, domain: str, permit_id: int) -> None:
    connection.execute(_HAND_BACK, {"domain": domain, "id": permit_id})


def renew(connection: Connection, held: list[tuple[str, int]], seconds: float) -> None:
    rows = [{"domain": domain, "id": permit_id} for domain, permit_id in held]
    connection.execute(_RENEW, {"permits": to_json(rows), "seconds": seconds})
