"""Passes seeds through the URL normaliser: the rows that users insert, and the lists that commands load."""

import json
from typing import Any

from models.database import Connection
from models.options import CrawlOptions
from models.queries.frontier import admission, commit
from models.queries.scheduling import crawl_settings, roots
from models.queries.storage import access
from models.reasons import Reason
from models.records import Kind
from tasks.policy.identity import digest_of
from tasks.policy.rendering import keeps_routes
from tasks.policy.requests import complaint
from tasks.policy.scope import root_of
from tasks.policy.seeds import Seed, read_seed
from tasks.spider.messages import DEFAULT_CALLBACK

_BATCH = 2000
_BEFORE_ALL = -(2**63)


def admit_seeds(connection: Connection, after: int | None = None) -> int | None:
    """Returns the id to go on after, so that seeds which wait for a user's transaction keep no others waiting."""
    rows = admission.lock_seeds(connection, _BEFORE_ALL if after is None else after, _BATCH)
    crawls = {row.crawl for row in rows}
    options = crawl_settings.crawl_options(connection, crawls)
    if missing := crawls - options.keys():
        admission.create_crawls(connection, sorted(missing))
        options |= crawl_settings.crawl_options(connection, missing)
    accepted, refused, seeds = [], [], []
    for row in (row for row in rows if row.crawl in options):
        key = {"crawl": row.crawl, "old_domain": row.domain, "old_digest": row.digest}
        seed, method = read_seed(row.url), row.method.upper()
        if seed is None:
            refused.append(key | {"reason": Reason.INVALID_URL, "detail": "it must be like https://example.com/"})
        elif detail := complaint(row.method, _headers(row.headers)):
            refused.append(key | {"reason": Reason.INVALID_REQUEST, "detail": detail})
        else:
            columns = _columns(seed, options[row.crawl], method, row.body, row.meta, row.repeat)
            accepted.append(key | columns | {"method": method})
            seeds.append((row.crawl, seed))
    _add_sites(connection, seeds, options)
    admission.refuse(connection, refused)
    admission.admit(connection, accepted)
    return rows[-1].id if len(rows) == _BATCH else None


def load_seeds(connection: Connection, crawl: str, options: CrawlOptions, seeds: list[Seed]) -> None:
    """Admits a command's seeds at once, which spares beat a million rows."""
    _add_sites(connection, [(crawl, seed) for seed in seeds], {crawl: options})
    if not options.spider:
        admission.load(connection, crawl, [_columns(seed, options) for seed in seeds])
        return
    rows = [_request_columns(crawl, seed, options) for seed in seeds]
    commit.reach(connection, rows)
    admission.load(connection, crawl, rows)


def _request_columns(crawl: str, seed: Seed, options: CrawlOptions) -> dict[str, Any]:
    row: dict[str, Any] = {"crawl": crawl, "depth": 0, "hops": 0, "priority": 0}
    row |= seed.request or {}
    body = bytes.fromhex(row.get("body") or "") or None
    is_deferred = (row.get("callback") or DEFAULT_CALLBACK) in options.deferred_callbacks
    row["reason"] = Reason.DEFERRED if is_deferred else None
    row |= _columns(seed, options, row.get("method", "GET"), body, row.get("meta"), row.get("repeat"))
    return row | {"seed": row["url"]}


def _columns(
    seed: Seed,
    options: CrawlOptions,
    method: str = "GET",
    body: bytes | None = None,
    meta: str | None = None,
    repeat: str | None = None,
) -> dict[str, Any]:
    url, kind = seed.url, Kind.BARE if seed.is_bare else None
    if url.route and not keeps_routes(options, meta):
        url = url.without_route
    return {
        "url": url.href,
        "domain": url.domain,
        "kind": kind,
        "digest": digest_of(url, options.ignore_params, method, body, repeat),
    }


def _add_sites(connection: Connection, seeds: list[tuple[str, Seed]], options: dict[str, CrawlOptions]) -> None:
    new_roots = [(crawl, root_of(seed.url, options[crawl].scope, trusted=True)) for crawl, seed in seeds]
    roots.add(connection, new_roots)
    logins = {
        (crawl, root.domain, root.origin): seed.authorization
        for (crawl, root), (_, seed) in zip(new_roots, seeds, strict=True)
        if seed.authorization
    }
    access.save_logins(connection, logins)


def _headers(text: str | None) -> object:
    """jsonb holds numbers and nesting that Python cannot, and one such row must not block all others."""
    try:
        return json.loads(text or "null")
    except (ValueError, RecursionError):
        return text
