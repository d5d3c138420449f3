"""A crawl's URLs, links and redirects as an audit sees them, in temporary tables. They need `Database.one_session`.

`audit_urls` has a row for each URL that the seeds and sitemaps lead to now, and `audit_links` has each page's targets.
Everything stays in Postgres, so the command's memory does not grow with the site.
"""

from collections.abc import Iterator, Sequence

from sqlalchemy import Connection, column, select, table, text

from models.database import AnyRow, Database, to_json
from models.queries.storage import listing

# `/docs/` and `/docs/index.html` are one page under two names.
WITHOUT_INDEX = r"regexp_replace({}, '/(index|default)\.(s?html?|php|aspx?|jsp)($|\?)', '/\3', 'i')"
OF_THE_URL = "WHERE (crawl, domain, digest) = (:crawl, {0}.domain, {0}.digest) OFFSET 0"
_LONGEST_WALK = 50

_DROP = "DROP TABLE IF EXISTS pg_temp.audit_urls, pg_temp.audit_links"

# A URL that failed or was skipped may still have the page of an earlier run, which says nothing about today.
_URLS = f"""
    CREATE TEMPORARY TABLE audit_urls AS
    SELECT DISTINCT ON (f.url) f.id, f.domain, f.digest, f.url::text COLLATE "C", f.kind, f.depth, f.state, f.reason,
           f.detail, f.depth = 0 AND f.hops = 0 AND f.reason IS DISTINCT FROM 'not_reached' AS is_seed,
           coalesce(p.status, substring(f.detail FROM '^HTTP ([0-9]{{3}})')::smallint) AS status,
           p.title, p.sha256, p.content_type, p.location IS NOT NULL AS is_redirect,
           CASE WHEN f.reason = 'no_https' THEN 'http' || substr(f.url, 6) ELSE p.location END COLLATE "C" AS onward,
           p.charset IS NOT NULL AS is_html, coalesce(cardinality(p.links) > 0, false) AS has_links,
           p.headers->>'x-robots-tag' AS robots_header, d.meta_robots, d.meta_description AS description,
           d.canonical COLLATE "C", coalesce(d.original_digest, d.digest) AS original, d.problem,
           octet_length(d.text) AS text_size,
           NULL::bigint AS onward_id, NULL::bigint AS canonical_id,
           f.id AS last_id, ARRAY[f.id] AS route, 0 AS hops, false AS loops,  -- where its redirects lead
           NULL::boolean AS is_own, NULL::text AS outcome, false AS is_page, NULL::bigint AS twin_id,
           NULL::text AS listing, NULL::text AS noindex
    FROM frontier f
    LEFT JOIN LATERAL (SELECT * FROM engine.current_fetches {OF_THE_URL.format("f")}) p
        ON f.state = 'done' OR f.reason = 'redirect_loop'
    LEFT JOIN LATERAL (SELECT * FROM engine.documents {OF_THE_URL.format("f")}) d
        ON p.status < 300 AND p.location IS NULL
    WHERE f.crawl = :crawl AND f.method = 'GET' AND f.kind IS DISTINCT FROM 'lifecycle'
    ORDER BY f.url, f.state <> 'done', f.id
"""
_HREFS = f"""
    SELECT u.id AS page_id, href COLLATE "C" FROM audit_urls u,
         LATERAL (SELECT links FROM engine.current_fetches {OF_THE_URL.format("u")}) p, unnest(p.links) href
    WHERE u.has_links AND href IS DISTINCT FROM u.onward
"""
# What was named, but has no row of its own in the frontier.
_UNKNOWN = f"""
    INSERT INTO audit_urls (id, last_id, route, url, state, hops, loops, is_seed, is_redirect, is_page)
    SELECT id, id, ARRAY[id], href, 'unknown', 0, false, false, false, false FROM (
        SELECT href, -row_number() OVER () AS id FROM (
            SELECT href FROM ({_HREFS}) links
            UNION SELECT unnest(ARRAY[onward, canonical]) FROM audit_urls
        ) named
        WHERE href IS NOT NULL AND NOT EXISTS (SELECT FROM audit_urls WHERE url = href)
    ) numbered
"""
_SPELLINGS = text("""
    UPDATE audit_urls u SET state = 'spelling', onward = f.url
    FROM json_to_recordset(:urls) AS given(id bigint, domain text, digest uuid),
         LATERAL (SELECT url FROM frontier
                  WHERE (crawl, domain, digest) = (:crawl, given.domain COLLATE "C", given.digest) OFFSET 0) f
    WHERE u.id = given.id
""")

_RESOLVE = "UPDATE audit_urls u SET {0}_id = t.id FROM audit_urls t WHERE t.url = u.{0}"
_LINKS = f"""
    CREATE TEMPORARY TABLE audit_links AS
    SELECT page_id, array_agg(t.id) AS targets FROM ({_HREFS}) links JOIN audit_urls t ON t.url = href GROUP BY page_id
"""
# A later run also fetches what nothing leads to any more. A web page in a sitemap's place is only an error page.
_KEEP_REACHED = """
    WITH RECURSIVE reached(id) AS (
        SELECT id FROM audit_urls WHERE is_seed OR (kind = 'sitemap' AND NOT (is_html OR is_redirect))
        UNION
        SELECT next FROM reached r, unnest(
            (SELECT ARRAY[onward_id, canonical_id] FROM audit_urls WHERE id = r.id)
            || (SELECT targets FROM audit_links WHERE page_id = r.id)
        ) next WHERE next IS NOT NULL
    ), gone AS (
        DELETE FROM audit_urls u WHERE NOT EXISTS (SELECT FROM reached WHERE id = u.id) RETURNING id
    )
    DELETE FROM audit_links WHERE page_id IN (TABLE gone)
"""
_FOLLOW_REDIRECTS = f"""
    WITH RECURSIVE walk AS (
        SELECT id, last_id, onward_id, route, is_redirect::int AS hops, loops
        FROM audit_urls WHERE onward_id IS NOT NULL
        UNION ALL
        SELECT w.id, u.id, u.onward_id, w.route || u.id, w.hops + u.is_redirect::int, u.id = ANY (w.route)
        FROM walk w JOIN audit_urls u ON u.id = w.onward_id WHERE NOT w.loops AND cardinality(w.route) < {_LONGEST_WALK}
    )
    UPDATE audit_urls u SET (last_id, route, hops, loops) = (w.last_id, w.route, w.hops, w.loops)
    FROM (SELECT DISTINCT ON (id) * FROM walk ORDER BY id, cardinality(route) DESC) w WHERE u.id = w.id
"""
# `outcome` is `ok`, `broken`, or why nobody can tell. Other sites often answer a crawler, and only a crawler, with 403.
_JUDGE = """
    WITH own AS (
        SELECT DISTINCT split_part(url, '/', 3) AS site FROM audit_urls
        WHERE (depth = 0 AND kind IS DISTINCT FROM 'sitemap') OR (sha256 IS NOT NULL AND kind IS NULL)
    ), judged AS (
        SELECT id, site IS NOT NULL AS is_own, CASE
            WHEN state IN ('pending', 'leased') THEN 'pending'
            WHEN state = 'unknown' THEN 'not_requested'
            WHEN state = 'spelling' OR is_redirect OR reason IN ('no_https', 'too_many_redirects') THEN 'ok'
            WHEN state = 'done' OR reason = 'http_error' THEN CASE
                WHEN status = 429 THEN 'rate_limited'
                WHEN status IN (401, 407) OR (site IS NULL AND (status = 403 OR status > 599)) THEN 'refused'
                WHEN status >= 400 OR (status IN (301, 302, 303, 307, 308) AND detail IS NULL) THEN 'broken'
                WHEN state = 'failed' THEN 'broken'
                WHEN is_html AND sha256 IS NOT NULL AND status < 300
                     AND (original IS NULL OR (meta_robots IS NULL AND problem IN ('too_costly', 'store_refused')))
                    THEN 'unreadable'
                ELSE 'ok' END
            WHEN reason IN ('dns_error', 'connection_error', 'tls_error', 'timeout', 'bad_response')
                 OR (reason = 'host_down' AND site IS NULL) THEN 'broken'
            ELSE coalesce(reason, 'not_requested') END AS outcome
        FROM audit_urls LEFT JOIN own ON site = split_part(url, '/', 3)
    )
    UPDATE audit_urls u SET is_own = j.is_own, outcome = j.outcome, twin_id = u.id,
        is_page = j.is_own AND (meta_robots IS NOT NULL OR (is_html AND status = 200 AND problem = 'empty')) IS TRUE
    FROM judged j WHERE j.id = u.id
"""
_JOIN_TWINS = f"""
    UPDATE audit_urls u SET twin_id = t.first FROM (
        SELECT id, first_value(id) OVER (PARTITION BY address, title ORDER BY length(url), id) AS first
        FROM audit_urls, {WITHOUT_INDEX.format("url")} address WHERE is_page
    ) t WHERE t.id = u.id AND t.first <> u.id
"""
_MARK = """
    UPDATE audit_urls u SET {0} = given.value FROM json_to_recordset(:marks) AS given(id bigint, value text)
    WHERE u.id = given.id
"""
_ANALYZE = "ANALYZE audit_urls"


def run_steps(database: Database, crawl: str, *statements: str) -> Iterator[None]:
    """Yields after each. None keeps a transaction open for longer than it takes."""
    for statement in statements:
        with database.transaction() as connection:
            connection.execute(text("SET LOCAL jit = off"))
            connection.execute(text(statement), {"crawl": crawl})
        yield


def load(database: Database, crawl: str) -> Iterator[None]:
    return run_steps(database, crawl, _DROP, _URLS, _ANALYZE, _UNKNOWN, "ALTER TABLE audit_urls ADD PRIMARY KEY (id)")


def connect(database: Database, crawl: str, *, only_reached: bool) -> Iterator[None]:
    """After `load`, and after `add_spellings`."""
    return run_steps(
        database,
        crawl,
        *(_ANALYZE, _RESOLVE.format("onward"), _RESOLVE.format("canonical")),
        *(_LINKS, "ALTER TABLE audit_links ADD PRIMARY KEY (page_id)", "ANALYZE audit_links"),
        *[_KEEP_REACHED] * only_reached,
        *(_ANALYZE, _FOLLOW_REDIRECTS, _JUDGE, _ANALYZE, _JOIN_TWINS),
    )


def _listed(database: Database, columns: str, condition: str) -> Iterator[Sequence[AnyRow]]:
    urls = table("audit_urls", *map(column, columns.split()))
    return listing.batches(database, select(urls).where(text(condition)))


def unknown_urls(database: Database) -> Iterator[Sequence[AnyRow]]:
    return _listed(database, "id url", "state = 'unknown'")


def add_spellings(connection: Connection, crawl: str, urls: list[dict[str, object]]) -> None:
    """Each has the `id` of an unknown URL, and the `domain` and `digest` by which the crawl knows it."""
    connection.execute(_SPELLINGS, {"crawl": crawl, "urls": to_json(urls)})


def files_with_links(database: Database) -> Iterator[Sequence[AnyRow]]:
    """Sitemaps and feeds are among them."""
    condition = "has_links AND NOT is_html AND sha256 IS NOT NULL AND kind IS DISTINCT FROM 'asset'"
    return _listed(database, "id domain sha256 depth content_type", condition)


def with_robots_directives(database: Database) -> Iterator[Sequence[AnyRow]]:
    """Pages and documents that may say `noindex` or `none`."""
    is_content = "is_page OR (is_own AND text_size > 0 AND listing IS NULL AND kind IS NULL)"
    condition = f"({is_content}) AND concat(robots_header, meta_robots) ~* 'no'"
    return _listed(database, "id robots_header meta_robots", condition)


def mark_listings(connection: Connection, kinds: dict[int, str]) -> None:
    """Each is a `sitemap`, a `feed` or a plain `list`."""
    _mark(connection, "listing", kinds)


def mark_noindex(connection: Connection, causes: dict[int, str]) -> None:
    _mark(connection, "noindex", causes)


def _mark(connection: Connection, name: str, values: dict[int, str]) -> None:
    marks = [{"id": key, "value": value} for key, value in values.items()]
    connection.execute(text(_MARK.format(name)), {"marks": to_json(marks)})
