"""Finding a URL's recent page among all crawls, for a client that may not see what credentials gave."""

from collections.abc import Sequence

from sqlalchemy import Connection, insert, text

from models.database import AnyRow
from models.options import CrawlOptions
from models.tables.storage import cache_exclusions

# A domain's backlogs name the crawls that have been there. A crawl's options are known only for its current run, so
# neither an earlier run's page counts, nor one that a 304 has confirmed. A rendered page may have used the cookies
# of any domain. The trigger `exclude_changed_run` watches the same options as are tested here.
_ANONYMOUS = text("""
    SELECT x.*, c.render FROM (
        SELECT b.crawl, x.run, x.fetched_at, x.rendered, x.screenshot IS NOT NULL AS has_screenshot, x.status,
               x.location, x.size, f.headers, f.detail
        FROM engine.backlogs b
        CROSS JOIN LATERAL (
            SELECT * FROM frontier WHERE (crawl, domain, digest) = (b.crawl, :domain, CAST(:digest AS uuid)) OFFSET 0
        ) f
        CROSS JOIN LATERAL (
            SELECT * FROM engine.fetches WHERE (crawl, domain, digest, id) = (f.crawl, f.domain, f.digest, f.fetch_id)
            OFFSET 0
        ) x
        WHERE b.domain = :domain AND f.url = :url AND f.state = 'done' AND x.reuses IS NULL AND x.sha256 IS NOT NULL
          AND x.fetched_at >= now() - make_interval(secs => :seconds)
        ORDER BY x.fetched_at DESC OFFSET 0
    ) x
    CROSS JOIN LATERAL (SELECT * FROM crawls WHERE name = x.crawl OFFSET 0) c
    WHERE x.run = c.run AND x.fetched_at >= c.started_at
      AND c.spider IS NULL AND c.headers = '{}' AND NOT c.ignore_robots AND c.robots_agent IS NULL
      AND c.actions = '[]' AND c.wait_for IS NULL AND c.scroll = 0
      AND c.user_agent IS NOT DISTINCT FROM CAST(:user_agent AS text)
      AND c.proxies <@ CAST(:proxies AS text[]) AND c.proxies @> CAST(:proxies AS text[])
      AND NOT EXISTS (SELECT FROM unnest(c.allow_networks) n WHERE NOT n <<= ANY (CAST(:networks AS cidr[])))
      AND NOT EXISTS (SELECT FROM engine.logins WHERE crawl = c.name OFFSET 0)
      AND NOT EXISTS (SELECT FROM engine.cookies WHERE crawl = c.name AND domain = ANY (:parents) OFFSET 0)
      AND NOT (x.rendered AND EXISTS (SELECT FROM engine.cookies WHERE crawl = c.name OFFSET 0))
      AND NOT EXISTS (SELECT FROM engine.cache_exclusions
                      WHERE crawl = c.name AND domain IS NULL AND coalesce(run, c.run) = c.run OFFSET 0)
      AND NOT EXISTS (SELECT FROM engine.cache_exclusions WHERE crawl = c.name AND domain = ANY (:parents) OFFSET 0)
      AND NOT (x.rendered AND EXISTS (
          SELECT FROM engine.cache_exclusions WHERE crawl = c.name AND domain IS NOT NULL OFFSET 0))
    ORDER BY x.fetched_at DESC LIMIT :most
""")

# Each of the three conditions is a range of the primary key.
_SEEDED_ADDRESSES = text("""
    SELECT DISTINCT domain FROM engine.roots
    WHERE crawl = :crawl AND trusted AND (
        (domain >= '0' AND domain < ':' AND domain ~ '^[0-9.]+$') OR (domain >= '[' AND domain < ']')
        OR domain = 'localhost')
    LIMIT :most
""")


def anonymous_fetches(
    connection: Connection, url: str, digest: str, parents: list[str], seconds: float, client: CrawlOptions, most: int
) -> Sequence[AnyRow]:
    """The newest first, of the crawls that could reach no more than `client`. `parents` begins with the domain."""
    values = {"url": url, "digest": digest, "domain": parents[0], "parents": parents, "seconds": seconds, "most": most}
    values |= {"user_agent": client.user_agent, "proxies": [*client.proxies], "networks": [*client.allow_networks]}
    return connection.execute(_ANONYMOUS, values).all()


def exclude_crawl(connection: Connection, crawl: str) -> None:
    connection.execute(insert(cache_exclusions).values(crawl=crawl))


def seeded_addresses(connection: Connection, crawl: str, most: int) -> Sequence[str]:
    """The literal addresses, and localhost, among a crawl's seeds. Its address guard allows them."""
    return connection.scalars(_SEEDED_ADDRESSES, {"crawl": crawl, "most": most}).all()
