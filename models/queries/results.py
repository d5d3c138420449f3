"""Storing what a turn found: new links, done-marks, fetches and bodies."""

from collections.abc import Iterable

from sqlalchemy import Connection, text

from models import clock
from models.database import AnyRow, to_json
from models.reasons import Reason
from models.records import Link, Result, as_dict

Finished = list[tuple[AnyRow, Result]]  # each result with its turn's row

# Sorted by key, so that overlapping batches cannot deadlock. Known URLs are left out beforehand, because a
# conflict burns an id and waits for whoever is updating the row. Ids follow the order of the page.
# What a link changes about a known URL is only logged: changing it would lock rows of other turns, out of order.
# A URL that another commit inserts at this very moment could be in any state, so it is logged too.
_ADD_LINKS = text("""
    WITH given AS MATERIALIZED (
        SELECT l.*, f.depth AS known_depth, f.reason AS known_reason
        FROM json_to_recordset(:links) AS l(
            crawl text, domain text, digest uuid, url text, depth int, seed text, parent text, reason text,
            needs_root text[], hops int, priority int, method text, headers jsonb, body text, callback text, meta text,
            kind text, redirected boolean)
        LEFT JOIN LATERAL (
            SELECT depth, reason FROM frontier WHERE (crawl, domain, digest) = (l.crawl, l.domain, l.digest) OFFSET 0
        ) f ON true
    ), new AS MATERIALIZED (
        SELECT l.*, nextval('frontier_id_seq') AS id,
               CASE WHEN l.needs_root IS NOT NULL AND (
                        SELECT 1 FROM unnest(l.needs_root) AS wanted(domain)
                        JOIN engine.roots r ON r.crawl = l.crawl AND r.domain = wanted.domain LIMIT 1) IS NULL
                    THEN 'out_of_scope' ELSE l.reason END AS verdict
        FROM given l WHERE known_depth IS NULL
    ), inserted AS (
        INSERT INTO frontier (id, crawl, domain, digest, url, depth, seed, parent, hops, priority, method, headers,
                              body, callback, meta, kind, admitted, state, reason)
        SELECT id, crawl, domain, digest, url, depth, seed, parent, hops, priority, method, headers,
               decode(body, 'hex'), callback, meta::jsonb, kind, true,
               CASE WHEN verdict IS NULL THEN 'pending' ELSE 'skipped' END, verdict
        FROM new ORDER BY crawl COLLATE "C", domain COLLATE "C", digest
        ON CONFLICT DO NOTHING
        RETURNING id
    )
    INSERT INTO engine.sightings (crawl, domain, digest, depth, parent, followed, redirected_to)
    SELECT crawl, domain, digest, depth, parent, true, CASE WHEN redirected THEN url END FROM (
        SELECT crawl, domain, digest, depth, parent, redirected, url, reason, kind FROM given
        WHERE known_depth IS NOT NULL
          AND (redirected OR known_reason = 'nofollow' OR (depth < known_depth AND crawl = ANY (:depth_capped)))
        UNION ALL
        SELECT crawl, domain, digest, depth, parent, redirected, url, reason, kind FROM new
        WHERE id NOT IN (TABLE inserted)
    ) seen
    WHERE reason IS DISTINCT FROM 'nofollow' AND kind IS NULL
""")

# Everything is written from what the UPDATE returned, so a result whose lease has moved on leaves no trace.
# A failure becomes the current fetch only when there is no good page to keep.
_STORE = text("""
    WITH reported AS MATERIALIZED (
        SELECT r.*, CASE WHEN r.age IS NOT NULL THEN nextval('engine.fetches_id_seq') END AS id
        FROM json_to_recordset(:results) AS r(
            crawl text, domain text, digest uuid, token uuid, run int, state text, reason text, detail text,
            charged boolean, retry_in float, age float, seconds float, status smallint, request_headers jsonb,
            headers jsonb, content_type text, charset text, location text, title text, sha256 text, size bigint,
            links text[], body_at int, body_length int)
    ), marked AS (
        UPDATE frontier f
        SET state = r.state, reason = r.reason, detail = r.detail, token = NULL,
            attempts = CASE WHEN r.state = 'done' THEN 0 ELSE f.attempts + r.charged::int END,
            due_at = now() + make_interval(secs => r.retry_in),
            fetch_id = CASE WHEN r.state = 'done' THEN r.id
                            WHEN r.state = 'failed' AND r.sha256 IS NOT NULL THEN coalesce(f.fetch_id, r.id)
                            ELSE f.fetch_id END
        FROM reported r
        WHERE (f.crawl, f.domain, f.digest) = (r.crawl, r.domain, r.digest) AND f.token = r.token
        RETURNING r.*
    ), fetched AS (
        INSERT INTO engine.fetches (crawl, domain, digest, id, run, fetched_at, seconds, worker, status, error,
                                    request_headers, headers, content_type, charset, location, title,
                                    sha256, size, links)
        SELECT crawl, domain, digest, id, run, clock_timestamp() - make_interval(secs => age), seconds, :worker, status,
               reason, request_headers, headers, content_type, charset, location, title,
               decode(sha256, 'hex'), size, links
        FROM marked WHERE id IS NOT NULL
    ), bodies AS (
        INSERT INTO engine.bodies (crawl, domain, sha256, data)
        SELECT crawl, domain, decode(sha256, 'hex'), substring(CAST(:bodies AS bytea) FROM body_at FOR body_length)
        FROM marked WHERE body_length > 0
        ON CONFLICT DO NOTHING
    )
    UPDATE engine.turns t SET pages = t.pages + done.pages
    FROM (SELECT domain, count(*) AS pages FROM marked WHERE state = 'done' GROUP BY domain) done
    WHERE t.domain = done.domain
""")


def _rank(link: Link) -> tuple[bool, int]:
    return link.reason is Reason.NOFOLLOW, link.depth


def add_links(connection: Connection, links: Iterable[Link], depth_capped: set[str]) -> None:
    best: dict[tuple[str, str], Link] = {}
    for link in links:
        if (known := best.setdefault((link.crawl, link.digest), link)) is not link:
            best[link.crawl, link.digest] = kept = min(known, link, key=_rank)
            kept.redirected = known.redirected or link.redirected
    if best:
        connection.execute(_ADD_LINKS, {"links": to_json(list(best.values())), "depth_capped": list(depth_capped)})


def store(connection: Connection, worker: str, finished: Finished) -> None:
    if not finished:
        return
    rows, body_at, now = [], 1, clock.now()
    for turn, result in finished:
        row = as_dict(result.fetch) | {"age": now - result.fetch.started} if result.fetch else {}
        row.update(
            crawl=turn.crawl,
            domain=turn.domain,
            token=turn.token,
            run=turn.run,
            digest=result.lease.digest,
            state=result.state,
            reason=result.reason,
            detail=result.detail,
            charged=result.charged,
            retry_in=result.retry_in,
            body_at=body_at,
            body_length=len(result.compressed_body),
        )
        rows.append(row)
        body_at += len(result.compressed_body)
    bodies = b"".join(result.compressed_body for _, result in finished)
    connection.execute(_STORE, {"results": to_json(rows), "bodies": bodies, "worker": worker})
