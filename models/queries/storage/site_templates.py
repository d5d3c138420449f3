"""The versions of each site's template, and the sample of pages that one is learned from."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, text

from models.database import AnyRow
from models.queries import crawls_in
from models.queries.storage.index import IS_WRITABLE, ORIGINALS_FIRST


class Site(NamedTuple):
    crawl: str
    domain: str
    site: str  # the host with its port, as in a URL


_IS_SITE = "(crawl, domain, site) = (:crawl, :domain, :site)"
_IS_IN_SITE = "split_part(url, '/', 3) = :site"
_IS_EARLIER = "(run < CAST(:run AS integer) OR {time} <= CAST(:moment AS timestamptz))"

_CRAWL = text(f"SELECT state <> 'running' AS is_at_rest, {IS_WRITABLE} AS is_writable FROM crawls WHERE name = :crawl")
_SMALL = text("""
    SELECT given FROM unnest(CAST(:domains AS text[])) given
    WHERE (SELECT true FROM engine.bodies WHERE crawl = :crawl AND domain = given OFFSET :least - 1 LIMIT 1) IS NULL
      AND (SELECT true FROM engine.templates WHERE crawl = :crawl AND domain = given LIMIT 1) IS NULL
""")
_NEWEST = text(f"""
    SELECT *, extract(epoch FROM now() - sampled_at)::float AS age FROM engine.templates WHERE {_IS_SITE}
    ORDER BY version DESC LIMIT 1
""")
_NEWEST_VERSION = text(f"SELECT coalesce(max(version), 0) FROM engine.templates WHERE {_IS_SITE}")
_EARLIER = text(f"""
    SELECT repeated, containers FROM engine.templates WHERE {_IS_SITE} AND {_IS_EARLIER.format(time="since")}
    ORDER BY version DESC LIMIT 1
""")

# It goes through the fetches and not the frontier, where nearly all of a domain's URLs may still be pending.
_PAGES = f"""
    SELECT p.url, p.domain, p.sha256, p.size, p.charset, p.headers->>'content-type' AS type_header
    FROM (SELECT DISTINCT digest FROM engine.fetches WHERE (crawl, domain) = (:crawl, :domain) ORDER BY digest) k
    CROSS JOIN LATERAL ({{page}} OFFSET 0) p
    WHERE {_IS_IN_SITE} AND p.status BETWEEN 200 AND 299 AND p.charset IS NOT NULL AND p.location IS NULL
      AND p.sha256 IS NOT NULL
    ORDER BY k.digest LIMIT :limit
"""
_IS_KEY = "(crawl, domain, digest) = (:crawl, :domain, k.digest)"
_CURRENT_PAGES = text(
    _PAGES.format(page=f"SELECT * FROM engine.current_fetches WHERE {_IS_KEY} AND change <> 'removed'")
)
_EARLIER_PAGES = text(
    _PAGES.format(
        page=f"""
        SELECT *, (SELECT url FROM frontier WHERE {_IS_KEY}) FROM engine.fetches WHERE {_IS_KEY} AND id = (
            SELECT coalesce(reuses, id) FROM engine.fetches
            WHERE {_IS_KEY} AND error IS NULL AND {_IS_EARLIER.format(time="fetched_at")} ORDER BY id DESC LIMIT 1)"""
    )
)

_CONFIRM = text(f"""
    UPDATE engine.templates SET sample = CAST(:sample AS bigint[]), sampled_at = now()
    WHERE {_IS_SITE} AND version = :version
""")
_MARK = text(f"""
    UPDATE engine.templates SET is_provisional = :is_provisional AND version = :version
    WHERE {_IS_SITE} AND is_provisional <> (:is_provisional AND version = :version)
""")
# Any export since the run finished would have learned this version, so it counts from then.
_ADD = text(f"""
    WITH requeued AS (
        INSERT INTO engine.unindexed (crawl, domain, digest)
        SELECT crawl, domain, digest FROM engine.documents k
        WHERE (crawl, domain) = (:crawl, :domain) AND {_IS_IN_SITE} AND stemmer IS NOT NULL AND :is_different
          AND (SELECT charset FROM engine.current_fetches WHERE {_IS_KEY}) IS NOT NULL
        {ORIGINALS_FIRST}
    )
    INSERT INTO engine.templates (crawl, domain, site, version, run, since, repeated, containers, sample, sampled_at,
                                  is_provisional)
    SELECT name, :domain, :site, :version, run, coalesce(finished_at, now()), CAST(:repeated AS bigint[]),
           CAST(:containers AS bigint[]), CAST(:sample AS bigint[]), now(), false
    FROM crawls WHERE name = :crawl
""")
_PROVISIONAL = text(f"""
    SELECT t.* FROM {crawls_in("engine.templates", "is_provisional", "crawl")} waiting
    JOIN crawls c ON c.name = waiting.crawl AND c.state <> 'running' AND c.name = coalesce(:crawl, c.name)
    CROSS JOIN LATERAL (
        SELECT crawl, domain, site FROM engine.templates WHERE crawl = c.name AND is_provisional LIMIT :limit
    ) t
    LIMIT :limit
""")
# The version that the previous run ended with stays, for comparing that run with this one.
_DELETE_OLD = text("""
    DELETE FROM engine.templates t WHERE crawl = :crawl AND EXISTS (
        SELECT FROM engine.templates newer
        WHERE (newer.crawl, newer.domain, newer.site) = (t.crawl, t.domain, t.site) AND newer.version > t.version
          AND newer.since < now() - make_interval(secs => :seconds)
          AND (newer.run = t.run OR newer.run < (SELECT run FROM crawls WHERE name = :crawl)))
""")


def crawl_state(connection: Connection, crawl: str) -> AnyRow | None:
    return connection.execute(_CRAWL, {"crawl": crawl}).first()


def small_domains(connection: Connection, crawl: str, domains: Collection[str], least: int) -> list[str]:
    """Those that have no template, and fewer bodies than `least`."""
    return list(connection.scalars(_SMALL, {"crawl": crawl, "domains": list(domains), "least": least}))


def newest(connection: Connection, site: Site) -> AnyRow | None:
    return connection.execute(_NEWEST, site._asdict()).first()


def newest_version(connection: Connection, site: Site) -> int:
    """0 if there is none."""
    return int(connection.scalar(_NEWEST_VERSION, site._asdict()))


def earlier(connection: Connection, site: Site, run: int | None, moment: datetime | None) -> AnyRow | None:
    return connection.execute(_EARLIER, site._asdict() | {"run": run, "moment": moment}).first()


def pages(
    connection: Connection, site: Site, limit: int, run: int | None = None, moment: datetime | None = None
) -> Sequence[AnyRow]:
    """The first HTML pages by digest: the current ones, or those from before a run, or at a moment."""
    query = _CURRENT_PAGES if run is None and moment is None else _EARLIER_PAGES
    return connection.execute(query, site._asdict() | {"limit": limit, "run": run, "moment": moment}).all()


def confirm(connection: Connection, site: Site, version: int, sample: list[int]) -> None:
    connection.execute(_CONFIRM, site._asdict() | {"version": version, "sample": sample})


def mark(connection: Connection, site: Site, version: int, *, is_provisional: bool) -> None:
    """Only this version can be provisional afterwards."""
    connection.execute(_MARK, site._asdict() | {"version": version, "is_provisional": is_provisional})


def add(connection: Connection, site: Site, values: dict[str, Any], *, is_different: bool) -> None:
    """If it differs from what was used so far, the site's indexed pages are queued again. It needs `index.lock`."""
    connection.execute(_ADD, site._asdict() | values | {"is_different": is_different})


def provisional(connection: Connection, crawl: str | None, limit: int) -> list[Site]:
    """Of crawls that have come to rest."""
    return [Site(*row) for row in connection.execute(_PROVISIONAL, {"crawl": crawl, "limit": limit})]


def delete_old(connection: Connection, crawl: str, seconds: float) -> None:
    connection.execute(_DELETE_OLD, {"crawl": crawl, "seconds": seconds})
