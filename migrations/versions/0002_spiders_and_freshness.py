"""Spiders, changes between fetches, revisits and the search index."""

from alembic import op

revision = "0002"
down_revision = "0001"

RATE = r"'^[0-9]{1,9}(\.[0-9]{1,12})?(/[smh])?$'"

TABLES = f"""
ALTER TABLE crawls
    ADD spider text,
    ADD arguments jsonb NOT NULL DEFAULT '{{}}'
        CONSTRAINT arguments_are_a_json_object CHECK (jsonb_typeof(arguments) = 'object'),
    ADD allowed_domains text[] NOT NULL DEFAULT '{{}}',
    ADD deferred_callbacks text[] NOT NULL DEFAULT '{{}}',
    ADD follow_links boolean NOT NULL DEFAULT false,
    ADD check_links boolean NOT NULL DEFAULT false,
    ADD assets boolean NOT NULL DEFAULT false,
    ADD recrawl_seconds float
        CONSTRAINT recrawl_is_a_second_to_ten_years CHECK (recrawl_seconds BETWEEN 1 AND 315360000),
    ADD CONSTRAINT spider_lists_hold_no_null
        CHECK (array_position(allowed_domains || deferred_callbacks, NULL) IS NULL);

ALTER TABLE frontier
    ADD errback text,
    ADD extracted_id bigint,
    ADD items_digest uuid,
    ADD change text,
    ADD changed_run integer,
    ADD changed_at timestamptz,
    ADD failing_since_run integer,
    ADD revisit_at timestamptz,
    ADD revisit_seconds float;
UPDATE frontier f SET change = 'added', changed_run = p.run, changed_at = p.fetched_at
FROM engine.current_fetches p
WHERE (f.crawl, f.domain, f.digest) = (p.crawl, p.domain, p.digest) AND p.status BETWEEN 200 AND 299;
CREATE INDEX frontier_revisits ON frontier (crawl, revisit_at) WHERE revisit_at IS NOT NULL;
CREATE INDEX frontier_unreached ON frontier (crawl) WHERE reason = 'not_reached' AND change <> 'removed';

ALTER TABLE engine.backlogs
    ADD rate_limit text CONSTRAINT rate_limit_is_like_5_per_s_m_or_h CHECK (rate_limit ~ {RATE}),
    ADD concurrency integer CONSTRAINT concurrency_is_1_to_256 CHECK (concurrency BETWEEN 1 AND 256),
    ADD session jsonb;
ALTER TABLE engine.controls ADD releasing boolean NOT NULL DEFAULT false;
ALTER TABLE engine.sightings ADD kind text;
ALTER TABLE engine.workers ADD spiders text[] NOT NULL DEFAULT '{{}}';

DROP VIEW items;
ALTER TABLE engine.items ALTER data TYPE json;

CREATE TABLE engine.unindexed (
    id bigint GENERATED ALWAYS AS IDENTITY,
    crawl text COLLATE "C" NOT NULL,
    domain text COLLATE "C" NOT NULL,
    digest uuid NOT NULL,
    since timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (crawl, id)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
INSERT INTO engine.unindexed (crawl, domain, digest)
SELECT crawl, domain, digest FROM frontier WHERE change = 'added' ORDER BY id;

CREATE TABLE engine.documents (
    crawl text COLLATE "C" NOT NULL,
    domain text COLLATE "C" NOT NULL,
    digest uuid NOT NULL,
    url text NOT NULL,
    words tsvector NOT NULL,
    sketch bytea NOT NULL,
    bands bigint[],
    canonical text,
    canonical_domain text COLLATE "C",
    canonical_digest uuid,
    original_domain text COLLATE "C",
    original_digest uuid,
    PRIMARY KEY (crawl, domain, digest)
);
CREATE INDEX documents_words ON engine.documents USING gin (words);
CREATE INDEX documents_bands ON engine.documents USING gin (bands) WITH (fastupdate = off);
CREATE INDEX documents_copies ON engine.documents (crawl, original_digest) WHERE original_digest IS NOT NULL;
"""

VIEWS = """
CREATE OR REPLACE VIEW engine.active_crawls AS
SELECT c.name, c.rate_limit, c.concurrency, c.total_rate_limit, c.total_concurrency, c.max_pages, k.next_ticket_at,
       c.spider
FROM crawls c LEFT JOIN engine.controls k ON k.crawl = c.name
WHERE c.state IN ('running', 'finished') AND coalesce(k.attended_until > now(), true);

CREATE OR REPLACE VIEW engine.current_fetches AS
SELECT f.crawl, f.domain, f.digest, f.url, f.method, f.depth, f.seed, f.parent,
       x.run, x.fetched_at, x.seconds, x.request_headers,
       c.id AS content_id, c.status, c.headers, c.content_type, c.charset, c.location, c.title,
       c.sha256, c.size, coalesce(x.links, c.links) AS links, f.change, f.changed_run, f.changed_at
FROM frontier f
JOIN engine.fetches x ON (x.crawl, x.domain, x.digest, x.id) = (f.crawl, f.domain, f.digest, f.fetch_id)
JOIN engine.fetches c ON (c.crawl, c.domain, c.digest, c.id) = (x.crawl, x.domain, x.digest, coalesce(x.reuses, x.id));

CREATE OR REPLACE VIEW pages AS
SELECT crawl, url, status, title, content_type, depth, fetched_at, location, domain, method, run, seconds,
       charset, size, sha256, headers, request_headers, seed, parent, change, changed_run, changed_at
FROM engine.current_fetches;

CREATE VIEW items AS
SELECT f.crawl, f.url, i.data::jsonb AS data, i.position, f.domain, x.run, x.fetched_at
FROM frontier f
JOIN engine.fetches x ON (x.crawl, x.domain, x.digest, x.id) = (f.crawl, f.domain, f.digest, f.extracted_id)
JOIN engine.items i ON (i.crawl, i.domain, i.digest, i.fetch_id) = (x.crawl, x.domain, x.digest, x.id);

CREATE VIEW item_history AS
SELECT f.crawl, f.url, i.data::jsonb AS data, i.position, f.domain, x.run, x.fetched_at
FROM frontier f
JOIN engine.fetches x ON (x.crawl, x.domain, x.digest) = (f.crawl, f.domain, f.digest)
JOIN engine.items i ON (i.crawl, i.domain, i.digest, i.fetch_id) = (x.crawl, x.domain, x.digest, x.id);

-- A canonical URL counts only if its page is stored and names no other, so that one copy always remains.
CREATE VIEW engine.copies AS
SELECT d.crawl, d.domain, d.digest, d.url, coalesce(named.url, alike.url) AS duplicate_of,
       CASE WHEN named.url IS NOT NULL THEN 'canonical' ELSE 'similar' END AS kind
FROM engine.documents d
LEFT JOIN engine.documents named ON named.canonical_digest IS NULL
    AND (named.crawl, named.domain, named.digest) = (d.crawl, d.canonical_domain, d.canonical_digest)
LEFT JOIN engine.documents alike
    ON (alike.crawl, alike.domain, alike.digest) = (d.crawl, d.original_domain, d.original_digest)
WHERE coalesce(named.url, alike.url) IS NOT NULL;

CREATE VIEW duplicates AS SELECT crawl, url, duplicate_of, kind FROM engine.copies;
"""


def upgrade() -> None:
    for script in (TABLES, VIEWS):
        op.get_bind().exec_driver_sql(script)
