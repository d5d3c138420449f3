"""The end of a turn: by its own message, or by the reaper when its lease has run out."""

from collections.abc import Mapping

from sqlalchemy import Connection, text

from models.database import AnyRow, to_json
from models.pipeline import Executor
from models.queries import domain_of
from models.queries.frontier import same_url
from models.queries.scheduling.backlogs import same_backlog
from models.turn_messages import End

# Without OFFSET 0, the planner may lock the URLs of every turn first, and only then pick the turns that end.
_HAND_BACK_WITH = f"""
    UPDATE frontier f SET state = 'pending', token = NULL,
        crashes = f.crashes + (:crashed AND t.claim IS NOT NULL)::int,
        trials = f.trials + (:crashed AND f.digest IS NOT DISTINCT FROM t.suspect)::int
    FROM json_array_elements_text(:domains) AS ended(domain)
    CROSS JOIN LATERAL (SELECT token, claim, suspect FROM engine.turns WHERE domain = ended.domain OFFSET 0) t
    CROSS JOIN LATERAL (
        SELECT crawl, domain, digest FROM frontier WHERE state = 'leased' AND token = t.token {{lock}}) held
    WHERE {same_url("f", "held")}
"""
_HAND_BACK = text(_HAND_BACK_WITH.format(lock="FOR UPDATE"))
_HAND_BACK_UNLOCKED = text(_HAND_BACK_WITH.format(lock="FOR UPDATE SKIP LOCKED"))

# A URL that a user's transaction holds stays leased, as a stray. Its turn ends all the same, and frees the domain.
_HOLDS_URLS = "(SELECT 1 FROM frontier WHERE state = 'leased' AND token = t.token LIMIT 1) IS NOT NULL"
_NOTE_STRAYS = text(f"""
    INSERT INTO engine.strays (token)
    SELECT t.token FROM json_array_elements_text(:domains) AS ended(domain)
    CROSS JOIN LATERAL (SELECT token FROM engine.turns WHERE domain = ended.domain OFFSET 0) t WHERE {_HOLDS_URLS}
    ON CONFLICT DO NOTHING
""")
_HAND_BACK_STRAYS = text(f"""
    UPDATE frontier f SET state = 'pending', token = NULL
    FROM engine.strays t CROSS JOIN LATERAL (
        SELECT crawl, domain, digest FROM frontier WHERE state = 'leased' AND token = t.token FOR UPDATE SKIP LOCKED
    ) held
    WHERE {same_url("f", "held")}
""")
_FORGET_STRAYS = text(f"DELETE FROM engine.strays t WHERE NOT {_HOLDS_URLS}")

_LOCK_BACKLOGS = text(f"""
    SELECT FROM (
        SELECT {domain_of("t")} AS domain, t.crawl FROM json_array_elements_text(:domains) AS ended(domain)
        JOIN engine.turns t ON t.domain = ended.domain ORDER BY 1 OFFSET 0
    ) t CROSS JOIN LATERAL (SELECT FROM engine.backlogs WHERE (domain, crawl) = (t.domain, t.crawl) FOR UPDATE) b
""")

# Runs after the lock, in a statement of its own: its snapshot then holds every URL whose wake-up beat has
# folded in, and a later URL still has its wake-up ahead. A turn that never started keeps its place in line.
_END = text(f"""
    WITH ended AS (
        DELETE FROM engine.turns t
        USING json_to_recordset(:turns) AS r(domain text, rest float, pause float, traps text, session jsonb,
                                             lessons jsonb)
        WHERE t.domain = r.domain
        RETURNING {domain_of("t")} AS domain, t.crawl, t.claim, t.pages, t.address,
                  CASE WHEN t.domain = {domain_of("t")} THEN t.claimed_at END AS claimed_at,
                  r.rest, r.session, r.lessons, decode(r.traps, 'hex') AS traps,
                  CASE WHEN r.pause > 0 THEN clock_timestamp() + make_interval(secs => r.pause) END AS not_before
    )
    UPDATE engine.backlogs b
    SET due_at = CASE WHEN next.due_at <= now() AND :put_off > 0 THEN now() + make_interval(secs => :put_off)
                      WHEN next.due_at IS NOT NULL THEN greatest(next.due_at, t.not_before) END,
        not_before = t.not_before,
        pages = b.pages + t.pages,
        seconds = b.seconds + coalesce(extract(epoch FROM now() - t.claimed_at), 0) + greatest(t.rest, 0),
        address = coalesce(t.address, b.address),
        traps = coalesce(t.traps, b.traps),
        session = coalesce(t.session, b.session),
        lessons = coalesce(t.lessons, b.lessons)
    FROM ended t CROSS JOIN LATERAL (
        SELECT coalesce(
            (SELECT CASE WHEN :keep_place AND t.claim IS NULL
                         THEN (SELECT least(due_at, now()) FROM engine.backlogs
                               WHERE (domain, crawl) = (t.domain, t.crawl))
                         ELSE now() END
             FROM frontier f WHERE f.crawl = t.crawl AND f.domain = t.domain
                AND f.state = 'pending' AND f.admitted AND f.due_at IS NULL ORDER BY priority DESC, depth, id LIMIT 1),
            (SELECT greatest(f.due_at, now()) FROM frontier f WHERE f.crawl = t.crawl AND f.domain = t.domain
                AND f.state = 'pending' AND f.admitted AND f.due_at IS NOT NULL ORDER BY f.due_at LIMIT 1)
        ) AS due_at OFFSET 0
    ) next
    WHERE {same_backlog("b", "t")}
""")

# SKIP LOCKED leaves a turn whose worker is committing at this moment.
_LOCK_EXPIRED = text("""
    SELECT domain, worker, (SELECT version FROM engine.workers WHERE name = worker)
    FROM engine.turns WHERE expires_at < clock_timestamp()
    ORDER BY domain LIMIT 1000 FOR UPDATE SKIP LOCKED
""")

# A dead turn could not say when it last sent a request, but it sent none after its lease ran out.
# An extra turn's requests all had permits, so their times are known.
_ASSUME_LAST_REQUEST = text("""
    INSERT INTO engine.hosts AS h (domain, last_request_at)
    SELECT t.domain, t.expires_at FROM json_array_elements_text(:domains) AS dead(domain)
    JOIN engine.turns t ON t.domain = dead.domain WHERE t.claim IS NOT NULL AND strpos(t.domain, '#') = 0
    ON CONFLICT (domain) DO UPDATE SET last_request_at = greatest(h.last_request_at, excluded.last_request_at)
""")


def end(
    connection: Executor,
    domains: list[str],
    messages: Mapping[str, End] | None = None,
    *,
    expired: bool = False,
    skip_locked: bool = False,
    put_off: float = 0.0,
) -> None:
    """Ends the locked turns on these domains. Those that end by themselves have `messages`, by domain.

    A domain that still has due URLs is `put_off` for so many seconds, or until its next wake-up.
    """
    if not domains:
        return
    named = {"domains": to_json(domains)}
    connection.execute(_HAND_BACK_UNLOCKED if skip_locked else _HAND_BACK, named | {"crashed": expired})
    if skip_locked:
        connection.execute(_NOTE_STRAYS, named)
    connection.execute(_LOCK_BACKLOGS, named)
    rows = {domain: {"domain": domain, "rest": 0.0} for domain in domains}
    for domain, message in (messages or {}).items():
        traps, session, render_stats = message.handover
        rows[domain].update(rest=message.rest, pause=max(message.rest, message.free_rest))
        rows[domain].update(traps=traps and traps.hex(), session=session, lessons=render_stats)
    # One statement can change a backlog only once, so each extra turn has its own.
    extras = [[row] for name, row in rows.items() if "#" in name]
    for some in filter(None, [*extras, [row for name, row in rows.items() if "#" not in name]]):
        connection.execute(_END, {"turns": to_json(some), "keep_place": expired, "put_off": put_off})


def reap(connection: Connection) -> list[AnyRow]:
    """Ends the turns whose lease ran out, and returns each one's domain, and its worker with that one's version."""
    expired = list(connection.execute(_LOCK_EXPIRED))
    if expired:
        connection.execute(_ASSUME_LAST_REQUEST, {"domains": to_json([turn.domain for turn in expired])})
        end(connection, [turn.domain for turn in expired], expired=True, skip_locked=True)
    return expired


def hand_back_strays(connection: Connection) -> None:
    connection.execute(_HAND_BACK_STRAYS)
    connection.execute(_FORGET_STRAYS)
