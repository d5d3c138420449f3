"""Storing what a turn found: new links, done-marks, fetches and bodies."""

from sqlalchemy import Connection, text

from models import clock
from models.database import AnyRow, to_json
from models.records import Link, Result, as_dict

Finished = list[tuple[AnyRow, Result]]  # each result with its turn's row

# Sorted by key, so that overlapping batches cannot deadlock. Known URLs are left out beforehand, because a
# conflict burns an id and waits for whoever is updating the row. Ids follow the order of the page.
_ADD_LINKS = text("""
    WITH new AS MATERIALIZED (
        SELECT l.*, nextval('frontier_id_seq') AS id,
               CASE WHEN l.needs_root IS NOT NULL AND (
                        SELECT 1 FROM unnest(l.needs_root) AS wanted(domain)
                        JOIN engine.roots r ON r.crawl = l.crawl AND r.domain = wanted.domain LIMIT 1) IS NULL
                    THEN 'out_of_scope' ELSE l.reason END AS verdict
        FROM json_to_recordset(:links) AS l(
            crawl text, domain text, digest uuid, url text, depth int, seed text, parent text, reason text,
            needs_root text[], hops int, priority int, method text, headers jsonb, body text, callback text, meta text)
        WHERE (SELECT 1 FROM frontier f WHERE (f.crawl, f.domain, f.digest) = (l.crawl, l.domain, l.digest)) IS NULL
    )
    INSERT INTO frontier (id, crawl, domain, digest, url, depth, seed, parent, hops, priority, method, headers, body,
                          callback, meta, admitted, state, reason)
    SELECT id, crawl, domain, digest, url, depth, seed, parent, hops, priority, method, headers, decode(body, 'hex'),
           callback, meta::jsonb, true, CASE WHEN verdict IS NULL THEN 'pending' ELSE 'skipped' END, verdict
    FROM new ORDER BY crawl COLLATE "C", domain COLLATE "C", digest
    ON CONFLICT DO NOTHING
""")

# Only logged here: lowering the depth would lock rows of other turns, out of order.
_LOG_SHORTCUTS = text("""
    INSERT INTO engine.shortcuts (crawl, domain, digest, depth, parent)
    SELECT * FROM json_to_recordset(:links) AS l(crawl text, domain text, digest uuid, depth int, parent text)
    WHERE l.depth < (SELECT depth FROM frontier f WHERE (f.crawl, f.domain, f.digest) = (l.crawl, l.domain, l.digest))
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
            attempts = f.attempts + r.charged::int, due_at = now() + make_interval(secs => r.retry_in),
            fetch_id = CASE WHEN r.state = 'done' THEN r.id
                            WHEN r.state = 'failed' AND r.status IS NOT NULL THEN coalesce(f.fetch_id, r.id)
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


def add_links(connection: Connection, finished: Finished) -> None:
    shallowest: dict[tuple[str, str], Link] = {}
    for _, result in finished:
        for link in result.links:
            known = shallowest.get((link.crawl, link.digest))
            if known is None or link.depth < known.depth:
                shallowest[link.crawl, link.digest] = link
    if shallowest:
        connection.execute(_ADD_LINKS, {"links": to_json(list(shallowest.values()))})
    depth_capped = {turn.crawl for turn, _ in finished if turn.max_depth is not None}
    log_shortcuts(connection, [link for link in shallowest.values() if link.crawl in depth_capped])


def log_shortcuts(connection: Connection, links: list[Link]) -> None:
    if links:
        connection.execute(_LOG_SHORTCUTS, {"links": to_json(links)})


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
