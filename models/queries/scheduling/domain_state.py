"""What one turn passes to the next: pacing, breaker, robots.txt, and what the crawl has spent and learnt there.

Times cross as seconds from now, so that workers' clocks need not agree.
Delay on the way makes them later, never earlier.
"""

from typing import Any

from sqlalchemy import text

from models.database import AnyRow, to_json
from models.pipeline import Executor
from models.queries import domain_of
from models.records import Clock, DomainState, HostState, RobotsFile, Root, as_dict

_TIMES = ("last_request_at", "blocked_until", "down_since", "failing_since")

# Requests from outside the turn move the first two times forward too. On a shared domain, only the return of a
# permit lowers the slowdown.
_SAVE_HOSTS = text("""
    INSERT INTO engine.hosts AS h (domain, last_request_at, blocked_until, down_since, failures, crawl_delay, slowdown,
                                   usual_latency, recent_latency, probe_url, failing_since)
    SELECT domain, clock_timestamp() + make_interval(secs => last_request_at),
           clock_timestamp() + make_interval(secs => blocked_until),
           clock_timestamp() + make_interval(secs => down_since),
           failures, crawl_delay, slowdown, usual_latency, recent_latency, probe_url,
           clock_timestamp() + make_interval(secs => failing_since)
    FROM json_to_recordset(:hosts) AS r(
        domain text, last_request_at float, blocked_until float, down_since float, failures int, crawl_delay float,
        slowdown float, usual_latency float, recent_latency float, probe_url text, failing_since float)
    ON CONFLICT (domain) DO UPDATE
    SET (last_request_at, blocked_until, down_since, failures, crawl_delay, slowdown, usual_latency,
         recent_latency, probe_url, failing_since)
      = (greatest(h.last_request_at, excluded.last_request_at), greatest(h.blocked_until, excluded.blocked_until),
         excluded.down_since, excluded.failures, excluded.crawl_delay,
         greatest(excluded.slowdown, CASE WHEN h.shared_until > now() THEN h.slowdown END),
         excluded.usual_latency, excluded.recent_latency, excluded.probe_url, excluded.failing_since)
""")

_SAVE_ROBOTS = text("""
    INSERT INTO engine.robots (domain, origin, status, content)
    SELECT * FROM json_to_recordset(:files) AS r(domain text, origin text, status smallint, content text)
    ON CONFLICT (domain, origin) DO UPDATE SET status = excluded.status, content = excluded.content, fetched_at = now()
""")

# A turn keeps a robots.txt for an hour at most, which makes a day in all. Each new run reads it afresh.
# An older one serves for the very next request, or a domain that allows less than one a day would give nothing else.
ROBOTS_FILES = """(
    SELECT json_agg(json_build_array(o.origin, o.status, o.content)) FROM engine.robots o
    WHERE o.domain = t.domain AND o.fetched_at > coalesce((SELECT started_at FROM crawls WHERE name = t.crawl), 'epoch')
      AND (o.fetched_at > now() - interval '23 hours'
           OR o.fetched_at > (SELECT last_request_at - interval '1 minute' FROM engine.hosts WHERE domain = t.domain)
              AND (SELECT not_before > now() - interval '1 hour' FROM engine.backlogs
                   WHERE (domain, crawl) = (t.domain, t.crawl))))"""
ROOTS = "json_agg(json_build_array(o.domain, o.port, o.prefix, o.trusted, o.secure))"

_READ = text(f"""
    SELECT r.domain, coalesce(b.pages, 0), coalesce(b.seconds, 0), b.traps, b.session, b.lessons,
           (SELECT json_build_object(
                'last_request_at', extract(epoch FROM h.last_request_at - clock_timestamp()),
                'blocked_until', extract(epoch FROM h.blocked_until - clock_timestamp()),
                'down_since', extract(epoch FROM h.down_since - clock_timestamp()),
                'failing_since', extract(epoch FROM h.failing_since - clock_timestamp()),
                'failures', h.failures, 'crawl_delay', h.crawl_delay, 'slowdown', h.slowdown,
                'usual_latency', h.usual_latency, 'recent_latency', h.recent_latency, 'probe_url', h.probe_url)
            FROM engine.hosts h WHERE h.domain = t.domain),
           {ROBOTS_FILES},
           (SELECT {ROOTS} FROM unnest(r.root_domains) AS wanted(domain)
            CROSS JOIN LATERAL (SELECT * FROM engine.roots WHERE crawl = t.crawl AND domain = wanted.domain OFFSET 0) o)
    FROM json_to_recordset(:turns) AS r(domain text, root_domains text[])
    CROSS JOIN LATERAL (
        SELECT {domain_of("t")} AS domain, crawl FROM engine.turns t WHERE t.domain = r.domain OFFSET 0
    ) t
    LEFT JOIN LATERAL (SELECT * FROM engine.backlogs WHERE (domain, crawl) = (t.domain, t.crawl) OFFSET 0) b ON true
""")


# It waits for no lock, which would be out of order. The turn sends its session again in a second.
_SAVE_SESSION = text("""
    UPDATE engine.backlogs SET session = CAST(:session AS jsonb)
    WHERE (domain, crawl) = (
        SELECT domain, crawl FROM engine.backlogs WHERE (domain, crawl) = (:domain, :crawl) FOR UPDATE SKIP LOCKED)
""")


def save_sessions(connection: Executor, sessions: list[tuple[AnyRow, dict[str, Any]]]) -> None:
    """Each with its turn's row."""
    for turn, session in sessions:
        connection.execute(_SAVE_SESSION, {"domain": turn.domain, "crawl": turn.crawl, "session": to_json(session)})


def save_hosts(connection: Executor, hosts: dict[str, HostState], now: float) -> None:
    rows: list[dict[str, Any]] = [as_dict(host) | {"domain": domain} for domain, host in hosts.items()]
    for row in rows:
        row.update({name: row[name] - now for name in _TIMES if row[name] is not None})
    if rows:
        connection.execute(_SAVE_HOSTS, {"hosts": to_json(rows)})


def save_robots(connection: Executor, found: list[tuple[str, RobotsFile]]) -> None:
    """Each with its domain."""
    if files := {(domain, file.origin): file for domain, file in found}:
        rows = [file._asdict() | {"domain": domain} for (domain, _), file in files.items()]
        connection.execute(_SAVE_ROBOTS, {"files": to_json(rows)})


def read(connection: Executor, root_domains: dict[str, list[str]], now: Clock) -> dict[str, DomainState]:
    """By the turns' names. Each comes with the roots on the domains that it names."""
    if not root_domains:
        return {}
    asked = [{"domain": domain, "root_domains": named} for domain, named in root_domains.items()]
    found = {}
    for domain, pages, seconds, *handover, host, robots, roots in connection.execute(
        _READ, {"turns": to_json(asked)}
    ).all():
        state = host or {}
        state.update({name: state[name] + now() for name in _TIMES if state.get(name) is not None})
        files, known = [RobotsFile(*file) for file in robots or ()], [Root(*root) for root in roots or ()]
        found[domain] = DomainState(HostState(**state), files, known, pages, seconds, *handover)
    return found
