"""Passes the rows that users insert through the URL normaliser."""

import json

from models.database import Connection
from models.options import CrawlOptions
from models.queries import admit, roots, terms
from models.reasons import Reason
from tasks.policy.requests import complaint
from tasks.policy.scope import root_of
from tasks.policy.urls import normalise, request_digest

_BATCH = 2000


def admit_seeds(connection: Connection) -> None:
    seeds = admit.lock_seeds(connection, _BATCH)
    crawls = {seed.crawl for seed in seeds}
    admit.create_crawls(connection, crawls)
    options = terms.crawl_options(connection, crawls)
    accepted, refused, new_roots = [], [], []
    for seed in seeds:
        key = {"crawl": seed.crawl, "old_domain": seed.domain, "old_digest": seed.digest}
        url, method = normalise(seed.url), seed.method.upper()
        if url is None:
            refused.append(key | {"reason": Reason.INVALID_URL, "detail": "it must be like https://example.com/"})
        elif detail := complaint(seed.method, _headers(seed.headers)):
            refused.append(key | {"reason": Reason.INVALID_REQUEST, "detail": detail})
        else:
            digest = request_digest(method, url.href, seed.body)
            accepted.append(key | {"url": url.href, "domain": url.domain, "digest": digest, "method": method})
            new_roots.append((seed.crawl, root_of(url, options.get(seed.crawl, CrawlOptions()).scope, trusted=True)))
    roots.add(connection, new_roots)
    admit.refuse(connection, refused)
    admit.admit(connection, accepted)


def _headers(text: str | None) -> object:
    """jsonb holds numbers and nesting that Python cannot, and one such row must not block all others."""
    try:
        return json.loads(text or "null")
    except (ValueError, RecursionError):
        return text
