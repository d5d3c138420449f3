"""What one turn passes to the next: pacing, breaker and robots.txt.

Times cross as seconds from now, so that workers' clocks need not agree.
Delay on the way makes them later, never earlier.
"""

from typing import Any

from sqlalchemy import Connection, text

from models import clock
from models.database import to_json
from models.records import DomainState, HostState, RobotsFile, Root, Update, as_dict

_TIMES = ("last_request_at", "blocked_until", "down_since")

# Guests move the first two times forward too. While there are any, only passes lower the slowdown.
_SAVE_HOSTS = text("""
    INSERT INTO engine.hosts AS h (domain, last_request_at, blocked_until, down_since, failures, crawl_delay, slowdown,
                                   usual_latency, recent_latency, probe_url)
    SELECT domain, clock_timestamp() + make_interval(secs => last_request_at),
           clock_timestamp() + make_interval(secs => blocked_until),
           clock_timestamp() + make_interval(secs => down_since),
           failures, crawl_delay, slowdown, usual_latency, recent_latency, probe_url
    FROM json_to_recordset(:hosts) AS r(
        domain text, last_request_at float, blocked_until float, down_since float, failures int, crawl_delay float,
        slowdown float, usual_latency float, recent_latency float, probe_url text)
    ON CONFLICT (domain) DO UPDATE
    SET (last_request_at, blocked_until, down_since, failures, crawl_delay, slowdown, usual_latency,
         recent_latency, probe_url)
      = (greatest(h.last_request_at, excluded.last_request_at), greatest(h.blocked_until, excluded.blocked_until),
         excluded.down_since, excluded.failures, excluded.crawl_delay,
         greatest(excluded.slowdown, CASE WHEN h.shared_until > now() THEN h.slowdown END),
         excluded.usual_latency, excluded.recent_latency, excluded.probe_url)
""")

_SAVE_ROBOTS = text("""
    INSERT INTO engine.robots (domain, origin, status, content)
    SELECT * FROM json_to_recordset(:files) AS r(domain text, origin text, status smallint, content text)
    ON CONFLICT (domain, origin) DO UPDATE SET status = excluded.status, content = excluded.content, fetched_at = now()
""")

# A turn keeps a robots.txt for an hour at most, which makes a day in all. Each new run reads it afresh.
ROBOTS_FILES = """(
    SELECT json_agg(json_build_array(o.origin, o.status, o.content)) FROM engine.robots o
    WHERE o.domain = t.domain
      AND o.fetched_at > greatest(now() - interval '23 hours', (SELECT started_at FROM crawls WHERE name = t.crawl)))"""
ROOTS = "json_agg(json_build_array(o.domain, o.port, o.prefix, o.trusted, o.secure))"

_BRIEFINGS = text(f"""
    SELECT t.domain, coalesce(b.pages, 0), coalesce(b.seconds, 0), b.traps, b.session, b.lessons,
           (SELECT json_build_object(
                'last_request_at', extract(epoch FROM h.last_request_at - clock_timestamp()),
                'blocked_until', extract(epoch FROM h.blocked_until - clock_timestamp()),
                'down_since', extract(epoch FROM h.down_since - clock_timestamp()),
                'failures', h.failures, 'crawl_delay', h.crawl_delay, 'slowdown', h.slowdown,
                'usual_latency', h.usual_latency, 'recent_latency', h.recent_latency, 'probe_url', h.probe_url)
            FROM engine.hosts h WHERE h.domain = t.domain),
           {ROBOTS_FILES},
           (SELECT {ROOTS} FROM unnest(r.root_domains) AS wanted(domain)
            CROSS JOIN LATERAL (SELECT * FROM engine.roots WHERE crawl = t.crawl AND domain = wanted.domain OFFSET 0) o)
    FROM json_to_recordset(:turns) AS r(domain text, root_domains text[])
    JOIN engine.turns t ON t.domain = r.domain
    LEFT JOIN LATERAL (SELECT * FROM engine.backlogs WHERE (domain, crawl) = (t.domain, t.crawl) OFFSET 0) b ON true
""")


def save(connection: Connection, updates: list[Update]) -> None:
    now = clock.now()
    states: list[dict[str, Any]] = [
        as_dict(update.host) | {"domain": update.domain} for update in updates if update.host
    ]
    for state in states:
        state.update({name: state[name] - now for name in _TIMES if state[name] is not None})
    if states:
        connection.execute(_SAVE_HOSTS, {"hosts": to_json(states)})
    save_robots(connection, [(update.domain, file) for update in updates for file in update.robots])


def save_robots(connection: Connection, found: list[tuple[str, RobotsFile]]) -> None:
    """Each with its domain."""
    if files := {(domain, file.origin): file for domain, file in found}:
        rows = [file._asdict() | {"domain": domain} for (domain, _), file in files.items()]
        connection.execute(_SAVE_ROBOTS, {"files": to_json(rows)})


def briefings(connection: Connection, updates: list[Update]) -> dict[str, DomainState]:
    if not updates:
        return {}
    asked = [{"domain": update.domain, "root_domains": update.root_domains} for update in updates]
    rows = connection.execute(_BRIEFINGS, {"turns": to_json(asked)}).all()
    now, found = clock.now(), {}
    for domain, pages, seconds, traps, session, lessons, host, robots, roots in rows:
        state = host or {}
        state.update({name: state[name] + now for name in _TIMES if state.get(name) is not None})
        files = [RobotsFile(*file) for file in robots or ()]
        found[domain] = DomainState(
            HostState(**state), files, [Root(*root) for root in roots or ()], pages, seconds, traps, session, lessons
        )
    return found
