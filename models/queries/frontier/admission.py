"""Admitting the rows that users insert."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, text
from sqlalchemy.exc import DBAPIError

from models.database import WAIT_FOR_LOCKS, AnyRow, is_lock_timeout, patience_ms, to_json
from models.queries.frontier import NEVER

_LOCK_SEEDS = text("""
    SELECT id, crawl, domain, digest::text, url, method, headers::text, body, meta::text, repeat FROM frontier
    WHERE state = 'pending' AND NOT admitted AND id > :after ORDER BY id LIMIT :limit FOR UPDATE SKIP LOCKED
""")

_CREATE_CRAWLS = text("""
    INSERT INTO crawls (name) SELECT json_array_elements_text(:crawls) ORDER BY 1 ON CONFLICT DO NOTHING
""")

_REFUSE = text("""
    UPDATE frontier f SET state = 'skipped', reason = r.reason, detail = r.detail
    FROM json_to_recordset(:seeds) AS r(crawl text, old_domain text, old_digest uuid, reason text, detail text)
    WHERE (f.crawl, f.domain, f.digest) = (r.crawl, r.old_domain, r.old_digest)
""")

# A repeat merges into the row that is there: it can raise the priority and bring the time forward, it reopens a
# skipped URL, and it leaves a fetched one alone. A depth that it lowers goes to beat as a link update.
# It stays as it is while another transaction holds that row.
# The Referer that a redirect left in a row does not keep out a seed's own headers.
_ADMIT = text("""
    WITH free AS MATERIALIZED (
        SELECT * FROM json_to_recordset(:seeds) AS r(crawl text, old_domain text, old_digest uuid, url text,
                                                     domain text, digest uuid, method text, kind text)
        WHERE CASE WHEN (SELECT 1 FROM frontier WHERE (crawl, domain, digest) = (r.crawl, r.domain, r.digest)) IS NULL
                   THEN true
                   ELSE (SELECT true FROM frontier WHERE (crawl, domain, digest) = (r.crawl, r.domain, r.digest)
                         FOR UPDATE SKIP LOCKED) END
    ), taken AS (
        DELETE FROM frontier f USING free r
        WHERE (f.crawl, f.domain, f.digest) = (r.crawl, r.old_domain, r.old_digest)
        RETURNING f.id, f.crawl, r.domain COLLATE "C", r.digest, r.url, r.method, f.headers, f.body, f.callback, f.meta,
                  f.errback, f.priority, f.due_at, f.found_at, r.kind, f.repeat
    ), merged AS (
        INSERT INTO frontier AS f (id, crawl, domain, digest, url, seed, method, headers, body, callback, meta,
                                   priority, due_at, found_at, kind, errback, repeat, admitted)
        SELECT DISTINCT ON (crawl, domain, digest) id, crawl, domain, digest, url, url, method, headers, body, callback,
               meta, max(priority) OVER repeats,
               CASE WHEN bool_and(due_at IS NOT NULL AND due_at > now()) OVER repeats THEN min(due_at) OVER repeats END,
               found_at, kind, errback, repeat, true
        FROM taken WINDOW repeats AS (PARTITION BY crawl, domain, digest)
        ORDER BY crawl, domain, digest, id
        ON CONFLICT (crawl, domain, digest) DO UPDATE
        SET priority = greatest(f.priority, excluded.priority),
            callback = coalesce(f.callback, excluded.callback), meta = coalesce(f.meta, excluded.meta),
            headers = coalesce(nullif(f.headers, jsonb_build_object('Referer', f.headers->'Referer')),
                               excluded.headers, f.headers),
            hops = 0, kind = excluded.kind,
            errback = coalesce(f.errback, excluded.errback),
            state = CASE WHEN f.state = 'skipped' THEN 'pending' ELSE f.state END,
            reason = CASE WHEN f.state <> 'skipped' THEN f.reason END,
            detail = CASE WHEN f.state <> 'skipped' THEN f.detail END,
            depth = CASE WHEN f.state IN ('skipped', 'pending') THEN 0 ELSE f.depth END,
            due_at = CASE WHEN f.state = 'skipped' THEN excluded.due_at
                          WHEN f.attempts > 0 THEN f.due_at
                          WHEN f.due_at IS NOT NULL AND excluded.due_at IS NOT NULL
                              THEN least(f.due_at, excluded.due_at) END
        RETURNING crawl, domain, digest, depth
    )
    INSERT INTO engine.sightings (crawl, domain, digest, depth)
    SELECT crawl, domain, digest, 0 FROM merged WHERE depth > 0
""")

_REQUEST = """
    coalesce(method, 'GET'), headers, decode(body, 'hex'), callback, errback, meta::jsonb, coalesce(priority, 0),
    nullif(repeat, '')
"""
# A known URL that this seed would change goes to beat, to be merged like any other. Ids follow the order of the list.
_LOAD = text(f"""
    WITH given AS MATERIALIZED (
        SELECT r.*, nextval('frontier_id_seq') AS id,
               (SELECT f.depth > 0 OR f.hops > 0 OR f.state = 'skipped' AND f.reason IS DISTINCT FROM 'no_https'
                FROM frontier f WHERE (f.crawl, f.domain, f.digest) = (:crawl, r.domain, r.digest)) AS needs_merge
        FROM json_to_recordset(:seeds) AS r(
            url text, domain text, digest uuid, kind text, method text, headers jsonb, body text, callback text,
            errback text, meta text, priority int, reason text, repeat text)
    ), to_merge AS (
        INSERT INTO frontier (id, crawl, url, method, headers, body, callback, errback, meta, priority, repeat)
        SELECT id, :crawl, url, {_REQUEST} FROM given WHERE needs_merge
    )
    INSERT INTO frontier (id, crawl, domain, digest, url, seed, kind, admitted, reason, due_at,
                          method, headers, body, callback, errback, meta, priority, repeat)
    SELECT id, :crawl, domain, digest, url, url, kind, true, reason, CASE WHEN reason = 'deferred' THEN {NEVER} END,
           {_REQUEST}
    FROM given WHERE needs_merge IS NULL
    ORDER BY domain COLLATE "C", digest, id
    ON CONFLICT DO NOTHING
""")


_LOAD_INVALID = text("""
    INSERT INTO frontier (crawl, url, digest, state, reason, detail)
    SELECT :crawl, url, md5(url)::uuid, 'skipped', 'invalid_url', detail
    FROM json_to_recordset(:seeds) AS r(url text, detail text)
    ON CONFLICT DO NOTHING
""")

_INSERT_SEEDS = text("INSERT INTO frontier (crawl, url) SELECT :crawl, unnest(CAST(:urls AS text[]))")


def load_invalid(connection: Connection, crawl: str, seeds: list[dict[str, str]]) -> None:
    connection.execute(_LOAD_INVALID, {"crawl": crawl, "seeds": to_json(seeds)})


def load(connection: Connection, crawl: str, seeds: list[dict[str, Any]]) -> None:
    if seeds:
        connection.execute(_LOAD, {"crawl": crawl, "seeds": to_json(seeds)})


def lock_seeds(connection: Connection, after: int, limit: int) -> Sequence[AnyRow]:
    return connection.execute(_LOCK_SEEDS, {"after": after, "limit": limit}).all()


def create_crawls(connection: Connection, names: list[str]) -> None:
    """Leaves out those that another transaction is creating. No SKIP LOCKED can see such a row."""
    try:
        with connection.begin_nested():
            connection.execute(WAIT_FOR_LOCKS, {"milliseconds": "1"})
            connection.execute(_CREATE_CRAWLS, {"crawls": to_json(names)})
            connection.execute(WAIT_FOR_LOCKS, {"milliseconds": patience_ms()})
    except DBAPIError as error:
        if not is_lock_timeout(error):
            raise
        if half := len(names) // 2:
            create_crawls(connection, names[:half])
            create_crawls(connection, names[half:])


def refuse(connection: Connection, seeds: list[dict[str, Any]]) -> None:
    if seeds:
        connection.execute(_REFUSE, {"seeds": to_json(seeds)})


def admit(connection: Connection, seeds: list[dict[str, Any]]) -> None:
    if seeds:
        connection.execute(_ADMIT, {"seeds": to_json(seeds)})


def insert_seeds(connection: Connection, crawl: str, urls: list[str]) -> None:
    """As a user would by SQL."""
    connection.execute(_INSERT_SEEDS, {"crawl": crawl, "urls": urls})
