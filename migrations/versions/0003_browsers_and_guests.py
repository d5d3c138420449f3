"""Rendering, the browser fleet, and requests from outside a domain's turn."""

from alembic import op

revision = "0003"
down_revision = "0002"

# Running workers lock these in other orders. So take them all first, and give way before a deadlock is declared.
LOCKS = """
SET LOCAL lock_timeout = '100ms';
DO $$ BEGIN
    FOR attempt IN 1..300 LOOP
        BEGIN
            LOCK engine.turns, crawls, engine.backlogs, engine.hosts, engine.cookies, engine.fetches, pages;
            RETURN;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(0.1 + random() / 5);
        END;
    END LOOP;
    RAISE 'a long transaction holds the tables: end it, and migrate again';
END $$;
SET LOCAL lock_timeout = DEFAULT;
"""

TABLES = """
ALTER TABLE crawls
    ADD render text NOT NULL DEFAULT 'never'
        CONSTRAINT render_is_never_auto_or_always CHECK (render IN ('never', 'auto', 'always')),
    ADD wait_for text,
    ADD scroll integer NOT NULL DEFAULT 0 CONSTRAINT scroll_is_0_to_100 CHECK (scroll BETWEEN 0 AND 100),
    ADD screenshot boolean NOT NULL DEFAULT false,
    ADD load_media boolean NOT NULL DEFAULT false;

ALTER TABLE engine.fetches ADD rendered boolean NOT NULL DEFAULT false, ADD screenshot bytea;
ALTER TABLE engine.fetches ALTER screenshot SET STORAGE EXTERNAL;
ALTER TABLE engine.cookies ADD http_only boolean NOT NULL DEFAULT false;
ALTER TABLE engine.backlogs ADD lessons jsonb;
ALTER TABLE engine.hosts ADD shared_until timestamptz;
ALTER TABLE engine.turns ADD unshared integer;

CREATE TABLE engine.passes (
    domain text COLLATE "C" NOT NULL,
    id bigint GENERATED ALWAYS AS IDENTITY,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (domain, id)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);

CREATE TABLE engine.browsers (
    name text COLLATE "C" PRIMARY KEY,
    kind text NOT NULL,
    machine text,
    protocol text NOT NULL,
    endpoint text,
    tabs integer NOT NULL,
    pages bigint NOT NULL DEFAULT 0,
    expires_at timestamptz NOT NULL
);

CREATE TABLE engine.seats (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    holder uuid NOT NULL,
    wanted text[] NOT NULL,
    browser text COLLATE "C",
    endpoint text,
    expires_at timestamptz NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
"""

VIEWS = """
CREATE OR REPLACE VIEW engine.current_fetches AS
SELECT f.crawl, f.domain, f.digest, f.url, f.method, f.depth, f.seed, f.parent,
       x.run, x.fetched_at, x.seconds, x.request_headers,
       c.id AS content_id, c.status, c.headers, c.content_type, c.charset, c.location, c.title,
       c.sha256, c.size, coalesce(x.links, c.links) AS links, f.change, f.changed_run, f.changed_at,
       c.rendered, c.screenshot
FROM frontier f
JOIN engine.fetches x ON (x.crawl, x.domain, x.digest, x.id) = (f.crawl, f.domain, f.digest, f.fetch_id)
JOIN engine.fetches c ON (c.crawl, c.domain, c.digest, c.id) = (x.crawl, x.domain, x.digest, coalesce(x.reuses, x.id));

CREATE OR REPLACE VIEW pages AS
SELECT crawl, url, status, title, content_type, depth, fetched_at, location, domain, method, run, seconds,
       charset, size, sha256, headers, request_headers, seed, parent, change, changed_run, changed_at, rendered
FROM engine.current_fetches;

CREATE VIEW screenshots AS
SELECT crawl, url, screenshot AS png, domain, fetched_at FROM engine.current_fetches WHERE screenshot IS NOT NULL;
"""


def upgrade() -> None:
    for script in (LOCKS, TABLES, VIEWS):
        op.get_bind().exec_driver_sql(script)
