"""A site's faults, each found by one query over the tables of `site_graph`."""

from collections.abc import Collection, Iterator, Sequence

from sqlalchemy import Connection, column, select, table, text

from models.database import AnyRow, Database
from models.faults import Fault
from models.queries.reporting.site_graph import OF_THE_URL, WITHOUT_INDEX, run_steps
from models.queries.storage import listing

FIELDS = ("code", "url", "detail")
_SHORT_TEXT = 200  # bytes. Pages with less, like galleries, may share it all and still differ

_BEGIN = (
    "DROP TABLE IF EXISTS pg_temp.audit_faults, pg_temp.audit_dead, pg_temp.audit_inbound, pg_temp.audit_pages",
    'CREATE TEMPORARY TABLE audit_faults (code text, url text COLLATE "C", detail text COLLATE "C")',
    # The URLs that lead nowhere, at once or after their redirects.
    """
    CREATE TEMPORARY TABLE audit_dead AS
    SELECT u.id, u.url, u.is_seed, CASE WHEN u.hops > 0 THEN 'redirects to ' || e.url || ', which gives ' ELSE '' END
        || CASE WHEN e.status < 400 AND e.state = 'done' THEN 'HTTP ' || e.status || ' without a Location'
                WHEN e.state = 'done' OR e.reason = 'http_error' THEN 'HTTP ' || e.status
                ELSE e.reason || coalesce(' (' || e.detail || ')', '') END AS problem
    FROM audit_urls u JOIN audit_urls e ON e.id = u.last_id WHERE e.outcome = 'broken'
    """,
    # For each target: how many pages and sitemaps name it, and one of them.
    """
    CREATE TEMPORARY TABLE audit_inbound AS
    SELECT id, count(*) AS pages, min(page_id) AS page_id FROM audit_links, unnest(targets) id GROUP BY id
    """,
    # The pages that stand for themselves. One whose canonical URL was not read, as on a staging site, stands for it.
    f"""
    CREATE TEMPORARY TABLE audit_pages AS
    SELECT DISTINCT ON (address, u.title) u.id, u.url, u.depth, nullif(u.title, '') AS title, u.description, u.noindex,
           u.original, u.sha256, u.text_size, split_part(address, '/', 3) AS site
    FROM audit_urls u LEFT JOIN audit_urls c ON c.id = u.canonical_id LEFT JOIN audit_urls e ON e.id = c.last_id,
         {WITHOUT_INDEX.format("coalesce(u.canonical, u.url)")} address
    WHERE u.is_page AND u.twin_id = u.id AND NOT coalesce(e.original IS NOT NULL AND e.twin_id <> u.id, false)
    ORDER BY address, u.title, length(u.url), u.id
    """,
    "ANALYZE audit_urls, audit_dead, audit_inbound, audit_pages",
)

# The crawler follows a canonical URL like a link, but that fault has a code of its own.
_BROKEN_LINK = f"""
    WITH found AS MATERIALIZED (
        SELECT page_id, d.* FROM audit_links, unnest(targets) target JOIN audit_dead d ON d.id = target
    ), texts AS MATERIALIZED (
        SELECT p.id AS page_id, d.id, (array_agg(a.text ORDER BY a.text = '', a.position))[1] AS text
        FROM audit_urls p, LATERAL (SELECT * FROM engine.page_anchors {OF_THE_URL.format("p")}) a, audit_dead d
        WHERE p.id IN (SELECT page_id FROM found) AND d.url = a.to_url COLLATE "C" GROUP BY p.id, d.id
    )
    (SELECT DISTINCT ON (p.twin_id, f.id) f.url,
            f.problem || CASE WHEN p.listing IS NULL THEN '; linked from ' ELSE '; listed in ' END || p.url
            || coalesce(' as "' || nullif(t.text, '') || '"', '')
     FROM found f JOIN audit_urls p ON p.id = f.page_id LEFT JOIN texts t ON (t.page_id, t.id) = (f.page_id, f.id)
     WHERE t.id IS NOT NULL OR p.canonical_id IS DISTINCT FROM f.id ORDER BY p.twin_id, f.id, p.id <> p.twin_id)
    UNION ALL SELECT url, problem || '; it is a seed' FROM audit_dead WHERE is_seed
"""
_BROKEN_CANONICAL = """
    WITH RECURSIVE names AS MATERIALIZED (
        SELECT p.id, e.id AS named FROM audit_urls p JOIN audit_urls c ON c.id = p.canonical_id
        JOIN audit_urls e ON e.id = c.last_id WHERE e.twin_id <> p.twin_id
    ), walks AS (
        SELECT id, named, 1 AS steps FROM names
        UNION ALL SELECT w.id, n.named, steps + 1 FROM walks w JOIN names n ON n.id = w.named
        WHERE w.named <> w.id AND steps < 20
    )
    SELECT DISTINCT ON (p.twin_id) p.url, 'its canonical URL is ' || c.url || ': ' || CASE
        WHEN d.id IS NOT NULL THEN d.problem
        WHEN c.loops OR e.reason = 'too_many_redirects' THEN 'its redirects never end'
        ELSE 'that leads back to this page' END
    FROM audit_urls p JOIN audit_urls c ON c.id = p.canonical_id JOIN audit_urls e ON e.id = c.last_id
    LEFT JOIN audit_dead d ON d.id = c.id LEFT JOIN walks ring ON ring.id = p.id AND ring.named = p.id
    WHERE d.id IS NOT NULL OR c.loops OR e.reason = 'too_many_redirects' OR ring.id IS NOT NULL
    ORDER BY p.twin_id, p.id <> p.twin_id
"""
# Only where a page or the user leads into the redirects, and not at each of their steps.
_REDIRECTS = """
    SELECT u.url, {what} || ': ' || (
        SELECT string_agg(s.url, ' -> ' ORDER BY place)
        FROM unnest(u.route) WITH ORDINALITY AS step(id, place) JOIN audit_urls s USING (id)
        WHERE s.state <> 'spelling' AND s.reason IS DISTINCT FROM 'no_https'
    ) || coalesce('; linked from ' || p.url || coalesce(' and ' || nullif(i.pages - 1, 0) || ' more', ''), '')
    FROM audit_urls u JOIN audit_urls e ON e.id = u.last_id
    LEFT JOIN audit_inbound i ON i.id = u.id LEFT JOIN audit_urls p ON p.id = i.page_id
    WHERE (u.is_seed OR i.id IS NOT NULL) AND {condition}
"""
_IS_ENDLESS = "(u.loops OR e.reason IS NOT DISTINCT FROM 'too_many_redirects')"

# A link counts for the page at the end of its redirects, and for that page's canonical one, unless it comes from there.
_ORPHAN_PAGE = """
    WITH same AS MATERIALIZED (
        SELECT u.id, u.is_seed, u.listing, CASE WHEN n.original IS NOT NULL THEN n.twin_id ELSE e.twin_id END AS page,
               e.original IS NOT NULL AND e.kind IS NULL AND e.listing IS NULL AND u.kind IS NULL AS is_content
        FROM audit_urls u JOIN audit_urls e ON e.id = u.last_id
        LEFT JOIN audit_urls c ON c.id = e.canonical_id LEFT JOIN audit_urls n ON n.id = c.last_id
    ), sources AS MATERIALIZED (
        SELECT target, min(s.page) AS least, max(s.page) AS most
        FROM audit_links l JOIN same s ON s.id = l.page_id, unnest(targets) target
        WHERE s.listing IS NULL GROUP BY target
    ), linked AS MATERIALIZED (
        SELECT page FROM sources JOIN same ON id = target WHERE page <> least OR page <> most
        UNION SELECT page FROM same WHERE is_seed
    )
    SELECT u.url, 'listed in ' || min(m.url) || ', but no page links to it'
    FROM audit_urls m JOIN audit_links l ON l.page_id = m.id, unnest(targets) target
    JOIN same s ON s.id = target JOIN audit_urls u ON u.id = target
    WHERE m.listing = 'sitemap' AND s.is_content AND NOT EXISTS (SELECT FROM linked WHERE page = s.page) GROUP BY u.url
"""
_DUPLICATE_PAGE = f"""
    SELECT url, CASE WHEN is_identical THEN 'the same as ' ELSE 'the same main text, or nearly, as ' END || first FROM (
        SELECT url, first_value(url) OVER alike AS first, first_value(sha256) OVER alike = sha256 AS is_identical
        FROM audit_pages WHERE noindex IS NULL
        WINDOW alike AS (PARTITION BY site, original, CASE WHEN text_size < {_SHORT_TEXT} THEN title END
                         ORDER BY depth, length(url), url)
    ) pages WHERE url <> first
"""
_REPEATED = """
    SELECT url, '"' || {0} || '" is also on ' || CASE WHEN url = least THEN most ELSE least END
                || coalesce(' and ' || nullif(pages - 2, 0) || ' more', '') FROM (
        SELECT url, {0}, count(*) OVER alike AS pages, min(url) OVER alike AS least, max(url) OVER alike AS most
        FROM audit_pages WHERE noindex IS NULL AND {0} IS NOT NULL WINDOW alike AS (PARTITION BY site, {0} COLLATE "C")
    ) pages WHERE pages > 1
"""
_QUERIES = {
    Fault.BROKEN_LINK: _BROKEN_LINK,
    Fault.BROKEN_CANONICAL: _BROKEN_CANONICAL,
    Fault.REDIRECT_LOOP: _REDIRECTS.format(
        what="CASE WHEN u.loops THEN 'a loop' ELSE 'no end after ' || u.hops || ' redirects' END", condition=_IS_ENDLESS
    ),
    Fault.REDIRECT_CHAIN: _REDIRECTS.format(
        what="u.hops || ' redirects'", condition=f"u.hops > 1 AND u.is_own AND NOT {_IS_ENDLESS}"
    ),
    Fault.NOINDEX: """SELECT DISTINCT ON (twin_id) url, noindex FROM audit_urls WHERE noindex IS NOT NULL
                      ORDER BY twin_id, id <> twin_id""",
    Fault.ORPHAN_PAGE: _ORPHAN_PAGE,
    Fault.DUPLICATE_PAGE: _DUPLICATE_PAGE,
    Fault.MISSING_TITLE: "SELECT url, 'it has no title' FROM audit_pages WHERE title IS NULL",
    Fault.DUPLICATE_TITLE: _REPEATED.format("title"),
    Fault.MISSING_DESCRIPTION: """SELECT url, 'it has no meta description' FROM audit_pages
                                  WHERE description IS NULL AND noindex IS NULL""",
    Fault.DUPLICATE_DESCRIPTION: _REPEATED.format("description"),
}

_EXTENT = text("""
    SELECT count(*) FILTER (WHERE is_page) AS pages, count(*) FILTER (WHERE listing = 'sitemap') AS sitemaps
    FROM audit_urls
""")
# /sitemap.xml is only a guess, unless robots.txt names it, so it may well be missing.
_GAPS = text("""
    SELECT CASE WHEN outcome = 'broken' THEN 'sitemap' ELSE outcome END AS cause, is_own, count(*) AS urls,
           min(url) AS example
    FROM audit_urls u
    WHERE outcome NOT IN ('ok', 'broken') AND NOT (kind IS NOT DISTINCT FROM 'sitemap' AND outcome = 'refused')
       OR (outcome = 'broken' AND kind = 'sitemap' AND NOT EXISTS (SELECT FROM audit_inbound WHERE id = u.id)
           AND NOT (url ~ '/sitemap[.]xml/?$' AND state = 'done'))
    GROUP BY 1, 2 ORDER BY 3 DESC, 1
""")
_TALLY = text("""
    SELECT code, sum(faults)::bigint AS faults, count(*) AS urls,
           array_agg(url ORDER BY place) FILTER (WHERE place <= :most) AS example_urls,
           array_agg(detail ORDER BY place) FILTER (WHERE place <= :most) AS example_details
    FROM (
        SELECT code, url, min(detail) AS detail, count(*) AS faults,
               row_number() OVER (PARTITION BY code ORDER BY count(*) DESC, url) AS place
        FROM audit_faults GROUP BY code, url
    ) by_url GROUP BY code
""")


def find(database: Database, crawl: str, codes: Collection[Fault]) -> Iterator[None]:
    """Fills `audit_faults`, and yields between its steps."""
    inserts = (f"INSERT INTO audit_faults SELECT '{code}', * FROM ({_QUERIES[code]}) found" for code in codes)
    return run_steps(database, crawl, *_BEGIN, *inserts)


def withdraw(connection: Connection, code: Fault) -> int:
    return connection.execute(text("DELETE FROM audit_faults WHERE code = :code"), {"code": code.value}).rowcount


def extent(connection: Connection) -> AnyRow:
    return connection.execute(_EXTENT).one()


def gaps(connection: Connection) -> Sequence[AnyRow]:
    """The URLs that could not be judged, counted by their `cause` and by whether they are on the crawl's own sites."""
    return connection.execute(_GAPS).all()


def tally(connection: Connection, examples: int) -> list[AnyRow]:
    """For each code that has faults. Its examples are the URLs that have the most."""
    return sorted(connection.execute(_TALLY, {"most": examples}), key=lambda row: list(Fault).index(row.code))


def rows(database: Database) -> Iterator[Sequence[AnyRow]]:
    gravest_first = text(f"array_position('{{{','.join(Fault)}}}'::text[], code), url, detail")
    return listing.batches(database, select(table("audit_faults", *map(column, FIELDS))).order_by(gravest_first))
