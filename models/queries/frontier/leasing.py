"""Leasing: a domain first, then its URLs."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, text

from models.database import AnyRow, to_json
from models.pipeline import Executor
from models.queries import domain_of
from models.queries.frontier import same_url
from models.queries.scheduling.caps import IS_CAPPED
from models.records import Lease, Previous
from models.turn_messages import Claim, Message, Progress


class Want(NamedTuple):
    crawl: str
    domain: str
    token: str
    urls: int


class NewTurn(NamedTuple):
    crawl: str
    domain: str
    token: str
    queue: str
    per_message: int = 1  # the most turns that its message may carry


_DUE_DOMAINS = """
    WITH due AS (
        SELECT b.*, c.held + row_number() OVER (PARTITION BY b.crawl ORDER BY b.due_at) AS place
        FROM json_to_recordset(:crawls) AS c(name text, held int, room int)
        CROSS JOIN LATERAL (
            SELECT b.crawl, b.domain, b.due_at, b.pages FROM engine.backlogs b
            WHERE b.crawl = c.name AND b.due_at <= now() AND {served}
              AND (SELECT 1 FROM engine.turns t WHERE t.domain = b.domain) IS NULL
            ORDER BY b.due_at LIMIT c.room
            FOR UPDATE OF b SKIP LOCKED
        ) b
    )
    SELECT crawl, domain, pages FROM (SELECT DISTINCT ON (domain) * FROM due ORDER BY domain, due_at) longest_waiting
    ORDER BY place, due_at LIMIT :room
"""
_UNPINNED = "NOT coalesce((SELECT d.paused OR d.queue IS NOT NULL FROM domains d WHERE d.name = b.domain), false)"
_DUE_UNPINNED = text(_DUE_DOMAINS.format(served=_UNPINNED))
_DUE_PINNED = text(
    _DUE_DOMAINS.format(served="b.domain IN (SELECT name FROM domains WHERE queue = :queue AND NOT paused)")
)
_DUE_NAMED = text(_DUE_DOMAINS.format(served=f"b.domain = substr(:queue, length('domain.') + 1) AND {_UNPINNED}"))

# The primary key on the domain is what keeps two turns, of any crawls, from fetching from one site.
_START_TURNS = text("""
    INSERT INTO engine.turns (crawl, domain, token, queue, pinned, expires_at)
    SELECT crawl, domain, token, queue, :pinned, clock_timestamp() + make_interval(secs => :seconds)
    FROM json_to_recordset(:turns) AS r(crawl text, domain text, token uuid, queue text)
    ORDER BY domain
    ON CONFLICT DO NOTHING
    RETURNING domain
""")

# Ready and delayed URLs have an index each, so that neither kind is scanned for the other.
_RELEASE_DUE_URLS = text(f"""
    WITH due AS MATERIALIZED (
        SELECT f.* FROM json_to_recordset(:wants) AS w(crawl text, domain text)
        CROSS JOIN LATERAL (
            SELECT crawl, domain, digest FROM frontier
            WHERE crawl = w.crawl AND domain = w.domain AND state = 'pending' AND admitted AND due_at <= now()
            ORDER BY due_at LIMIT 1000
            FOR UPDATE SKIP LOCKED
        ) f
    )
    UPDATE frontier f SET due_at = NULL FROM due
    WHERE {same_url("f", "due")}
""")

# A page that was modified within the second of its fetch may change again under the same Last-Modified.
_LEASE_COLUMNS = """f.token::text, f.digest::text, f.url, f.method, f.headers, f.body, f.callback, f.meta::text,
                    f.priority, f.depth, f.hops, f.attempts, f.crashes, f.seed, f.parent, f.kind, f.trials,
    f.errback, f.reason, f.id, f.repeat, CASE WHEN f.fetch_id IS NOT NULL THEN (
        SELECT json_build_array(
            c.id, x.run, c.status, encode(c.sha256, 'hex'), c.headers->>'etag',
            nullif(c.headers->>'last-modified', c.headers->>'date'), f.change <> 'removed' AND c.status < 300,
            replace(f.items_digest::text, '-', ''), f.revisit_seconds, c.rendered)
        FROM engine.fetches x CROSS JOIN LATERAL (
            SELECT * FROM engine.fetches
            WHERE (crawl, domain, digest, id) = (x.crawl, x.domain, x.digest, coalesce(x.reuses, x.id)) OFFSET 0
        ) c
        WHERE (x.crawl, x.domain, x.digest, x.id) = (f.crawl, f.domain, f.digest, f.fetch_id)) END"""

# A CTE, because a locking subquery under IN can run twice and pass its LIMIT.
_LEASE_URLS = text(f"""
    WITH picked AS MATERIALIZED (
        SELECT f.*, w.token FROM json_to_recordset(:wants) AS w(crawl text, domain text, token uuid, urls int)
        CROSS JOIN LATERAL (
            SELECT crawl, domain, digest FROM frontier
            WHERE crawl = w.crawl AND domain = w.domain AND state = 'pending' AND admitted AND due_at IS NULL
            ORDER BY priority DESC, depth, id LIMIT w.urls
            FOR UPDATE SKIP LOCKED
        ) f
    ), leased AS (
        UPDATE frontier f SET state = 'leased', token = picked.token FROM picked
        WHERE {same_url("f", "picked")}
        RETURNING f.*
    )
    SELECT {_LEASE_COLUMNS} FROM leased f ORDER BY priority DESC, depth, id
""")

# It changes nothing unless Postgres has lost the first lease. A URL that was put back for a retry has a time.
_LEASE_AGAIN = text(f"""
    WITH lost AS MATERIALIZED (
        SELECT r.* FROM json_to_recordset(:urls) AS r(crawl text, domain text, digest uuid, token uuid)
        WHERE CASE WHEN (SELECT state = 'pending' AND due_at IS NULL FROM frontier
                         WHERE (crawl, domain, digest) = (r.crawl, r.domain, r.digest))
                   THEN (SELECT state = 'pending' FROM frontier
                         WHERE (crawl, domain, digest) = (r.crawl, r.domain, r.digest) FOR UPDATE SKIP LOCKED) END
    )
    UPDATE frontier f SET state = 'leased', token = lost.token FROM lost WHERE {same_url("f", "lost")}
""")

_HELD_URLS = text(f"""
    SELECT {_LEASE_COLUMNS} FROM json_array_elements_text(:tokens) AS t(token)
    CROSS JOIN LATERAL (SELECT * FROM frontier WHERE state = 'leased' AND token = t.token::uuid OFFSET 0) f
    ORDER BY priority DESC, depth, id
""")


# The first delivery of a message writes its own random claim, so a doubled message matches nothing.
# A message that outlived its turn stands for the next one on its queue. Workers take one message from each queue
# in rotation, so otherwise a domain whose turns expire faster than that would never get past its stale messages.
# A lease that ends sooner than its turn was told shows that commits are lost, as on a replica that lagged. The turn
# would not send their links again, so it must give up.
# No indexed column changes, so the update stays within its page.
_RENEW = text(f"""
    UPDATE engine.turns t
    SET claim = r.claim, worker = :worker, suspect = r.suspect, claimed_at = coalesce(t.claimed_at, now()),
        busy = r.busy IS TRUE, unshared = coalesce(r.unshared, t.unshared),
        expires_at = clock_timestamp() + make_interval(secs => :seconds)
    FROM json_to_recordset(:turns) AS r(name text, token uuid, claim uuid, suspect uuid, queue text, unshared int,
                                        busy boolean, expires_at timestamptz)
    CROSS JOIN LATERAL (
        SELECT c.run, c.max_depth, c.spider, c.recrawl_seconds, {IS_CAPPED} AS capped
        FROM engine.turns own JOIN crawls c ON c.name = own.crawl WHERE own.domain = r.name OFFSET 0
    ) c
    WHERE t.domain = r.name AND coalesce(t.claim = r.claim, t.token = r.token OR t.queue = r.queue)
      AND (r.expires_at IS NULL OR (t.claim = r.claim AND t.expires_at >= r.expires_at))
    RETURNING t.claim::text, t.crawl, r.name, {domain_of("t")} AS domain, t.token::text, t.lanes AS threads,
              t.expires_at, t.unshared IS NOT NULL AS takes_permits, t.address_threads, t.address_crowded,
              c.run, c.max_depth, c.spider, c.recrawl_seconds, c.capped
""")


def lock_due_domains(
    connection: Connection, crawls: list[dict[str, Any]], room: int, queue: str | None
) -> Sequence[AnyRow]:
    """Crawls that hold fewer turns go first, and within a crawl the domain that has waited longest."""
    statement = _DUE_UNPINNED if queue is None else _DUE_NAMED if queue.startswith("domain.") else _DUE_PINNED
    return connection.execute(statement, {"crawls": to_json(crawls), "room": room, "queue": queue}).all()


def start_turns(connection: Connection, turns: list[NewTurn], pinned: bool, seconds: float) -> list[NewTurn]:
    values = {"turns": to_json([turn._asdict() for turn in turns]), "pinned": pinned, "seconds": seconds}
    started = set(connection.scalars(_START_TURNS, values))
    return [turn for turn in turns if turn.domain in started]


def release_due_urls(connection: Executor, backlogs: list[tuple[str, str]]) -> None:
    if backlogs:
        wants = [{"crawl": crawl, "domain": domain} for crawl, domain in backlogs]
        connection.execute(_RELEASE_DUE_URLS, {"wants": to_json(wants)})


def lease_urls(connection: Executor, wants: list[Want]) -> dict[str, list[Lease]]:
    """The new leases, by token."""
    rows = [want._asdict() for want in wants if want.urls > 0]
    return _by_token(connection.execute(_LEASE_URLS, {"wants": to_json(rows)}).all() if rows else [])


def lease_again(connection: Executor, urls: list[tuple[AnyRow, str]]) -> None:
    """Each is a turn's row and a digest."""
    if rows := [{"crawl": t.crawl, "domain": t.domain, "token": t.token, "digest": digest} for t, digest in urls]:
        connection.execute(_LEASE_AGAIN, {"urls": to_json(rows)})


def held_urls(connection: Executor, tokens: list[str]) -> dict[str, list[Lease]]:
    return _by_token(connection.execute(_HELD_URLS, {"tokens": to_json(tokens)}).all() if tokens else [])


def _by_token(rows: Sequence[AnyRow]) -> dict[str, list[Lease]]:
    leases: dict[str, list[Lease]] = defaultdict(list)
    for row in rows:
        leases[row[0]].append(Lease._make((*row[1:-1], row[-1] and Previous(*row[-1]))))
    return leases


def renew(connection: Executor, worker: str, seconds: float, messages: Sequence[Message]) -> dict[str, AnyRow]:
    """Claims or renews, and so locks, the turns. Returns those that are still held, by claim."""
    rows = []
    for message in messages:
        row: dict[str, Any] = message.turn._asdict()
        row |= {"queue": message.queue} if isinstance(message, Claim) else {"expires_at": message.expires_at}
        if isinstance(message, Progress):
            row |= {"suspect": message.suspect, "unshared": message.unshared, "busy": message.is_busy}
        rows.append(row)
    held = connection.execute(_RENEW, {"turns": to_json(rows), "worker": worker, "seconds": seconds})
    return {turn.claim: turn for turn in held.all()}
