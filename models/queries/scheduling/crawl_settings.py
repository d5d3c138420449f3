"""Reading what turns may do now."""

from sqlalchemy import text

from models.database import to_json
from models.options import CrawlOptions, domain_limits, request_interval
from models.pipeline import Executor
from models.queries import domain_of
from models.records import CrawlSettings

# A crawl's limits on a domain: its spider's for that domain, in the backlog `b`, or else those of the crawl `c`.
CRAWL_LIMITS = "json_build_array(c.name, coalesce(b.rate_limit, c.rate_limit), coalesce(b.concurrency, c.concurrency))"

# An extra turn has no share of the address, so it ends when that is crowded, and with the turn that it helps.
_READ = text(f"""
    SELECT t.name, t.crawl, d.rate_limit, d.concurrency, sharing.crawls,
           (SELECT run FROM crawls WHERE name = t.crawl) AS run,
           (SELECT extract(epoch FROM started_at)::float FROM crawls WHERE name = t.crawl) AS began,
           coalesce(d.paused OR d.queue <> t.queue, t.pinned AND NOT starts_with(t.queue, 'domain.'))
               OR NOT coalesce(sharing.active, false) AS halted,
           t.name <> t.domain AND (SELECT address_crowded FROM engine.turns WHERE domain = t.domain AND crawl = t.crawl)
               IS NOT FALSE AS helps_no_more,
           coalesce(sharing.rival, false) AS rival, t.unshared IS NOT NULL AS takes_permits,
           coalesce((SELECT shared_until > now() FROM engine.hosts h WHERE h.domain = t.domain), false) AS is_shared
    FROM json_array_elements_text(:domains) AS wanted(domain)
    CROSS JOIN LATERAL (
        SELECT t.domain AS name, {domain_of("t")} AS domain, crawl, queue, pinned, unshared
        FROM engine.turns t WHERE t.domain = wanted.domain OFFSET 0
    ) t
    LEFT JOIN LATERAL (SELECT * FROM domains WHERE name = t.domain OFFSET 0) d ON true
    CROSS JOIN LATERAL (
        SELECT json_agg({CRAWL_LIMITS}) AS crawls,
               bool_or(c.name = t.crawl) AS active,
               bool_or(c.name <> t.crawl AND b.due_at <= now()) AS rival
        FROM engine.backlogs b JOIN engine.active_crawls c ON c.name = b.crawl
        WHERE b.domain = t.domain AND (b.due_at IS NOT NULL OR b.crawl = t.crawl)
    ) sharing
""")

_OPTIONS = text("""
    SELECT c.name, to_json(c) FROM json_array_elements_text(:crawls) AS wanted(name)
    JOIN crawls c ON c.name = wanted.name
""")


def read(connection: Executor, turns: list[str]) -> dict[str, CrawlSettings]:
    """By the turns' names."""
    if not turns:
        return {}
    rows = connection.execute(_READ, {"domains": to_json(turns)}).all()
    options = crawl_options(connection, {row.crawl for row in rows})
    settings = {}
    for row in rows:
        if (own := options.get(row.crawl)) is None:
            continue  # deleted since this transaction renewed the turn
        is_extra, has_budget = "#" in row.name, (own.max_pages_per_domain or own.max_seconds_per_domain) is not None
        halted, is_shared = row.halted or row.helps_no_more or (is_extra and has_budget), row.is_shared or is_extra
        limits = domain_limits(row.rate_limit, row.concurrency, row.crawls)
        contested = row.rival or own.total_concurrency is not None or own.total_rate_limit is not None
        contested |= row.takes_permits and not is_shared  # the next turn can pace alone again
        interval = request_interval(limits.rate_limit)
        settings[row.name] = CrawlSettings(
            row.crawl, own, interval, limits.concurrency, halted, contested, row.run, row.began, is_shared
        )
    return settings


def crawl_options(connection: Executor, crawls: set[str]) -> dict[str, CrawlOptions]:
    rows = connection.execute(_OPTIONS, {"crawls": to_json(list(crawls))}).all()
    return {name: CrawlOptions.from_row(row) for name, row in rows}
