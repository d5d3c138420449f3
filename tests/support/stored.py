"""A crawl whose pages are put straight into Postgres, for tests that need no worker."""

import hashlib

import psycopg

from tasks.policy.identity import digest_of
from tasks.policy.urls import normalise
from tasks.system.compression import compress

_STORE = """
    WITH fetched AS (
        INSERT INTO engine.fetches (crawl, domain, digest, run, fetched_at, seconds, worker, status, headers,
                                    content_type, charset, sha256, size)
        SELECT name, %(domain)s, %(digest)s, run, clock_timestamp(), 0, 'test', 200,
               jsonb_build_object('content-type', %(type)s::text), %(type)s, %(charset)s, %(sha256)s, %(size)s
        FROM crawls WHERE name = 'default' RETURNING *
    ), body AS (
        INSERT INTO engine.bodies (crawl, domain, sha256, data) SELECT crawl, domain, sha256, %(data)s FROM fetched
        ON CONFLICT DO NOTHING
    ), queued AS (
        INSERT INTO engine.unindexed (crawl, domain, digest) SELECT crawl, domain, digest FROM fetched
    )
    INSERT INTO frontier (url, domain, digest, admitted, state, fetch_id, change)
    SELECT %(url)s, domain, digest, true, 'done', id, 'added' FROM fetched
    ON CONFLICT (crawl, domain, digest) DO UPDATE SET fetch_id = excluded.fetch_id, change = 'changed'
"""


def store(database, pages, content_type="text/html"):
    """Bodies by URL, into the crawl `default`."""
    with psycopg.connect(database) as connection:
        for url, body in pages.items():
            own, data = normalise(url), body.encode() if isinstance(body, str) else body
            values = {"url": url, "domain": own.domain, "digest": digest_of(own, ()), "type": content_type}
            values |= {"sha256": hashlib.sha256(data).digest(), "size": len(data), "data": compress(data)}
            connection.execute(_STORE, values | {"charset": "utf-8" if content_type == "text/html" else None})
