"""Running a spider again over stored pages. A temporary table holds each request that the replay has come to."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, text

from models.database import AnyRow, to_json
from models.queries.storage import item_batches as stored_items
from models.records import ItemPiece, Items, Link, ManyItems, items_digest

_SPIDER_FAILED = "f.state = 'failed' AND f.reason IN ('callback_error', 'callback_timeout')"
_IS_CURRENT = f"(f.change IS DISTINCT FROM 'removed' OR f.state = 'done' OR {_SPIDER_FAILED})"

_BEGIN = text("""
    CREATE TEMPORARY TABLE replay (
        place bigint GENERATED ALWAYS AS IDENTITY UNIQUE, domain text COLLATE "C", digest uuid, new_url text,
        unsaved jsonb, PRIMARY KEY (domain, digest))
""")
_ADD_STORED = text(f"""
    INSERT INTO replay (domain, digest)
    SELECT domain, digest FROM frontier f
    WHERE crawl = :crawl AND fetch_id IS NOT NULL AND (NOT :only_seeds OR (depth = 0 AND hops = 0))
      AND {_IS_CURRENT}
    ORDER BY depth, hops, id ON CONFLICT DO NOTHING
""")

# The first request for a URL decides its callback and meta, as it does in a run.
# A dry run keeps them in `unsaved`, and leaves the frontier as it is.
_CLAIM = text("""
    WITH asked AS MATERIALIZED (
        SELECT DISTINCT ON (domain, digest) l.*, (
            SELECT reason IS DISTINCT FROM 'not_reached' FROM frontier
            WHERE (crawl, domain, digest) = (:crawl, l.domain, l.digest)) AS is_known
        FROM ROWS FROM (json_to_recordset(:links) AS (domain text, digest uuid, url text, callback text, errback text,
                                                      meta text)) WITH ORDINALITY
            AS l(domain, digest, url, callback, errback, meta, place)
        ORDER BY domain, digest, place
    ), claimed AS (
        INSERT INTO replay (domain, digest, new_url, unsaved)
        SELECT domain, digest, CASE WHEN is_known IS NOT TRUE THEN url END,
               CASE WHEN :is_dry_run THEN jsonb_build_array(callback, errback, meta::jsonb) END
        FROM asked WHERE is_known OR NOT :only_known ORDER BY place
        ON CONFLICT DO NOTHING RETURNING domain, digest
    ), changed AS MATERIALIZED (
        SELECT a.* FROM asked a JOIN claimed USING (digest) CROSS JOIN LATERAL (
            SELECT FROM frontier WHERE (crawl, domain, digest) = (:crawl, a.domain, a.digest) AND NOT :is_dry_run
              AND (callback, errback, meta) IS DISTINCT FROM (a.callback, a.errback, a.meta::jsonb)
            FOR UPDATE SKIP LOCKED
        ) f
    )
    UPDATE frontier f SET (callback, errback, meta) = (a.callback, a.errback, a.meta::jsonb)
    FROM changed a WHERE (f.crawl, f.domain, f.digest) = (:crawl, a.domain, a.digest)
""")

# When a callback failed, the page that it failed on is the newest fetch, and may not be the current one.
# A gap is a request with no page, behind which the pages of an earlier run may lie.
_PAGES = f"""
    SELECT r.place, f.domain, f.digest::text, f.url, f.method, f.headers, f.body, f.extracted_id, f.reason,
           CASE WHEN r.unsaved IS NULL THEN f.callback ELSE r.unsaved ->> 0 END AS callback,
           CASE WHEN r.unsaved IS NULL THEN f.errback ELSE r.unsaved ->> 1 END AS errback,
           CASE WHEN r.unsaved IS NULL THEN f.meta::text ELSE r.unsaved ->> 2 END AS meta,
           f.priority, f.depth, f.hops, f.seed, f.parent, f.kind, f.repeat, f.fetch_id AS current_id, x.id AS fetch_id,
           c.status, c.headers AS response_headers, c.location, c.sha256, c.size,
           c.id AS content_id, coalesce(octet_length(c.screenshot), 0) AS screenshot_size,
           coalesce(octet_length(c.action_results), 0) AS actions_size,
           (f.change IS NULL AND (f.state IN ('pending', 'leased') OR f.failing_since_run > 1)) IS TRUE AS is_gap
    FROM ({{requests}}) r
    LEFT JOIN LATERAL (
        SELECT * FROM frontier f WHERE (crawl, domain, digest) = (:crawl, r.domain, r.digest) AND r.new_url IS NULL
          AND {_IS_CURRENT} OFFSET 0
    ) f ON true
    LEFT JOIN LATERAL (
        SELECT id, reuses FROM engine.fetches WHERE (crawl, domain, digest) = (f.crawl, f.domain, f.digest)
          AND (id = f.fetch_id OR ({_SPIDER_FAILED} AND id > f.fetch_id AND sha256 IS NOT NULL AND status < 500))
        ORDER BY id DESC LIMIT 1
    ) x ON true
    LEFT JOIN engine.fetches c
        ON (c.crawl, c.domain, c.digest, c.id) = (f.crawl, f.domain, f.digest, coalesce(x.reuses, x.id))
    ORDER BY r.place
"""
_NEXT = text(_PAGES.format(requests="SELECT * FROM replay WHERE place > :after ORDER BY place LIMIT 64"))
# A request with a body, or a repeated one, is found by its URL. That reads the domain's rows, so it comes second.
_FETCHED = """SELECT 0 AS place, domain, digest, NULL AS new_url, NULL::jsonb AS unsaved FROM frontier
              WHERE crawl = :crawl AND domain = :domain AND fetch_id IS NOT NULL"""
_AT = text(
    _PAGES.format(
        requests=f"""({_FETCHED} AND digest = CAST(:digest AS uuid))
                     UNION ALL ({_FETCHED} AND url = :url ORDER BY id) LIMIT 1"""
    )
)

# A URL that a worker has taken or fetched meanwhile is left to it.
_UNTOUCHED = """(f.crawl, f.domain, f.digest) = (:crawl, :domain, CAST(:digest AS uuid))
                AND f.fetch_id = :current_id AND f.state <> 'leased'"""
_MARK_FAILED = text(f"""
    UPDATE frontier f SET state = 'failed', reason = :reason, detail = :detail
    WHERE {_UNTOUCHED} AND (f.state = 'done' OR {_SPIDER_FAILED})
""")
_MARK_EXTRACTED = text(f"""
    WITH before AS MATERIALIZED (
        SELECT {_SPIDER_FAILED} AS is_mended, f.fetch_id <> :fetch_id AS is_newer, CASE
            WHEN :is_success AND coalesce(f.change = 'removed', true) THEN 'added'
            WHEN f.fetch_id = :fetch_id OR coalesce(f.change = 'removed', true) THEN NULL
            WHEN NOT :is_success THEN 'removed'
            WHEN f.items_digest <> CAST(:items_digest AS uuid) THEN 'changed' END AS change
        FROM frontier f WHERE {_UNTOUCHED} FOR UPDATE
    ), unindexed AS (
        INSERT INTO engine.unindexed (crawl, domain, digest)
        SELECT :crawl, :domain, CAST(:digest AS uuid) FROM before WHERE is_newer OR change IS NOT NULL
    )
    UPDATE frontier f
    SET fetch_id = :fetch_id, extracted_id = :fetch_id, items_digest = CAST(:items_digest AS uuid),
        state = CASE WHEN is_mended THEN 'done' ELSE f.state END,
        reason = CASE WHEN NOT is_mended THEN f.reason END, detail = CASE WHEN NOT is_mended THEN f.detail END,
        change = coalesce(b.change, f.change), changed_at = CASE WHEN b.change IS NULL THEN changed_at ELSE now() END,
        changed_run = CASE WHEN b.change IS NULL THEN changed_run ELSE (SELECT run FROM crawls WHERE name = :crawl) END
    FROM before b WHERE {_UNTOUCHED}
""")
# A middleware answered this request itself. Items belong to a fetch, so it may need one that has no page.
_MARK_NOT_SENT = text("""
    WITH own AS MATERIALIZED (
        SELECT crawl, domain, digest, extracted_id FROM frontier
        WHERE (crawl, domain, digest) = (:crawl, :domain, CAST(:digest AS uuid)) AND state = 'skipped' FOR UPDATE
    ), fetched AS (
        INSERT INTO engine.fetches (crawl, domain, digest, run, fetched_at, seconds, worker)
        SELECT crawl, domain, digest, run, now(), 0, 'reextract' FROM own JOIN crawls ON name = crawl
        WHERE extracted_id IS NULL RETURNING id
    )
    UPDATE frontier f
    SET extracted_id = coalesce(own.extracted_id, (TABLE fetched)), items_digest = CAST(:items_digest AS uuid)
    FROM own WHERE (f.crawl, f.domain, f.digest) = (own.crawl, own.domain, own.digest) RETURNING f.extracted_id
""")
_OF_FETCH = "(:crawl, :domain, CAST(:digest AS uuid), :fetch_id)"
_DELETE_ITEMS = text(f"DELETE FROM engine.items WHERE (crawl, domain, digest, fetch_id) = {_OF_FETCH}")
_STORED_ITEMS = text(
    f"SELECT data FROM engine.items WHERE (crawl, domain, digest, fetch_id) = {_OF_FETCH} ORDER BY position"
)
_NEW_URLS = text("SELECT new_url FROM replay WHERE new_url IS NOT NULL ORDER BY place")
_SET_SPIDER = text("""
    UPDATE crawls
    SET spider = :spider, arguments = CAST(:arguments AS jsonb), follow_links = follow_links OR spider IS NULL,
        spider_settings = CAST(:settings AS jsonb)
    WHERE name = :crawl
""")


def begin(connection: Connection) -> None:
    """The table lasts as long as the connection. It needs `Database.one_session`."""
    connection.execute(_BEGIN)


def set_spider(
    connection: Connection, crawl: str, spider: str, arguments: dict[str, Any], settings: dict[str, Any]
) -> None:
    given = {"arguments": to_json(arguments), "settings": to_json(settings)}
    connection.execute(_SET_SPIDER, {"crawl": crawl, "spider": spider} | given)


def add_stored(connection: Connection, crawl: str, *, only_seeds: bool) -> None:
    connection.execute(_ADD_STORED, {"crawl": crawl, "only_seeds": only_seeds})


def claim(connection: Connection, crawl: str, links: list[Link], *, is_dry_run: bool, only_known: bool = False) -> None:
    if links:
        switches = {"only_known": only_known, "is_dry_run": is_dry_run}
        connection.execute(_CLAIM, {"crawl": crawl, "links": to_json(links)} | switches)


def next_pages(connection: Connection, crawl: str, after: int) -> Sequence[AnyRow]:
    """A request that has no stored page has only its `place`."""
    return connection.execute(_NEXT, {"crawl": crawl, "after": after}).all()


def page_at(connection: Connection, crawl: str, domain: str, digest: str, url: str) -> AnyRow | None:
    """As `next_pages` would give it. It needs no temporary table."""
    return connection.execute(_AT, {"crawl": crawl, "domain": domain, "digest": digest, "url": url}).first()


def _key(crawl: str, page: AnyRow) -> dict[str, Any]:
    return {"crawl": crawl} | {name: getattr(page, name) for name in ("domain", "digest", "current_id", "fetch_id")}


def current_items(connection: Connection, crawl: str, page: AnyRow) -> list[dict[str, Any]]:
    return list(connection.scalars(_STORED_ITEMS, _key(crawl, page) | {"fetch_id": page.extracted_id}))


def mark_failed(connection: Connection, crawl: str, page: AnyRow, reason: str, detail: str) -> None:
    connection.execute(_MARK_FAILED, _key(crawl, page) | {"reason": reason, "detail": detail})


def replace_items(connection: Connection, crawl: str, page: AnyRow, items: Items) -> int:
    """Returns their number."""
    key = _key(crawl, page)
    values = key | {"items_digest": items_digest(items), "is_success": 200 <= (page.status or 0) < 300}
    if page.reason == "not_sent":
        has_none = items == b"[]" and not page.extracted_id
        if has_none or not (fetch_id := connection.scalar(_MARK_NOT_SENT, values)):
            return 0
        key["fetch_id"] = fetch_id
    elif not connection.execute(_MARK_EXTRACTED, values).rowcount:
        return 0
    connection.execute(_DELETE_ITEMS, key)
    pieces = items.pieces if isinstance(items, ManyItems) else [ItemPiece(0, items)]
    return sum(stored_items.add(connection, key, piece) for piece in pieces)


def new_urls(connection: Connection) -> Iterator[str]:
    return iter(connection.scalars(_NEW_URLS.execution_options(yield_per=1000)))
