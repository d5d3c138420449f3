"""Bringing the times of revisits into line with a recrawl that was added, changed or removed.

Beat walks through the crawl's URLs by key, a batch at a time, and keeps its place in `engine.controls`.
"""

import uuid
from typing import Any

from sqlalchemy import Connection, text

from models.database import to_json
from models.queries.frontier import same_url
from models.revisits import FIRST_SHARE, JITTER, LONGEST_SHARE, REVISITED_SKIPS, SHORTEST_SHARE

_BATCH = 2000
_START = {"domain": "", "digest": str(uuid.UUID(int=0)), "is_first": True, "has_skipped": False}
_TARGET = "CAST(:target AS float)"
_SKIPS = ", ".join(f"'{reason}'" for reason in REVISITED_SKIPS)

# A commit that is under way may have read the old target. So a leased URL gets a time too, which its result keeps.
_IS_STALE = f"""CASE WHEN {_TARGET} IS NULL THEN f.revisit_at IS NOT NULL ELSE
    (f.state IN ('done', 'failed') OR f.state = 'skipped' AND f.reason IN ({_SKIPS})
     OR f.state = 'leased' AND :is_first)
    AND (f.revisit_at IS NULL OR f.revisit_seconds / {_TARGET}
         NOT BETWEEN {SHORTEST_SHARE * (1 - JITTER)} AND {LONGEST_SHARE}) END"""

_RESCHEDULE = text(f"""
    WITH batch AS MATERIALIZED (
        SELECT crawl, domain, digest, {_IS_STALE} AS is_stale FROM frontier f
        WHERE crawl = :crawl AND (domain, digest) > (:domain, CAST(:digest AS uuid))
        ORDER BY domain, digest LIMIT {_BATCH}
    ), stale AS MATERIALIZED (
        SELECT * FROM batch WHERE is_stale
    ), free AS MATERIALIZED (
        SELECT s.*, {_TARGET} * {FIRST_SHARE} * (1 - {JITTER} * random()) AS wait FROM stale s CROSS JOIN LATERAL (
            SELECT FROM frontier WHERE (crawl, domain, digest) = (s.crawl, s.domain, s.digest) FOR UPDATE SKIP LOCKED
        ) f
    ), rescheduled AS (
        UPDATE frontier f SET revisit_seconds = free.wait, revisit_at = make_interval(secs => free.wait) + coalesce(
            (SELECT fetched_at FROM engine.fetches WHERE (crawl, domain, digest) = (f.crawl, f.domain, f.digest)
                AND f.state <> 'leased' ORDER BY id DESC LIMIT 1), now())
        FROM free WHERE {same_url("f", "free")} AND {_IS_STALE}
    )
    SELECT domain, digest::text, (SELECT count(*) FROM batch) < {_BATCH} AS is_last,
           (SELECT count(*) FROM stale) > (SELECT count(*) FROM free) AS has_skipped
    FROM batch ORDER BY batch.domain DESC, batch.digest DESC LIMIT 1
""")

_SAVE_PLACE = text(f"""
    INSERT INTO engine.controls (crawl, recrawl_seconds, rescheduling) VALUES (:crawl, {_TARGET}, CAST(:place AS jsonb))
    ON CONFLICT (crawl) DO UPDATE SET recrawl_seconds = excluded.recrawl_seconds, rescheduling = excluded.rescheduling
""")


def go_on(connection: Connection, crawl: str, target: float | None, place: dict[str, Any] | None) -> None:
    """Takes the batch after `place`, or the first. A walk that had to skip locked rows is followed by another."""
    place, values = place or _START, {"crawl": crawl, "target": target}
    batch = connection.execute(_RESCHEDULE, values | place).first()
    has_skipped = place["has_skipped"] or bool(batch and batch.has_skipped)
    if batch and not batch.is_last:
        place = place | {"domain": batch.domain, "digest": batch.digest, "has_skipped": has_skipped}
    else:
        place = _START | {"is_first": False} if has_skipped else None
    connection.execute(_SAVE_PLACE, values | {"place": place and to_json(place)})
