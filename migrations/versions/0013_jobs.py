"""Jobs, their results and their webhooks' events, their crawls' options, and the pages that `maxAge` may not use."""

from alembic import op

revision = "0013"
down_revision = "0012"

TABLES = """
ALTER TABLE crawls
    ADD COLUMN include_regex text[] NOT NULL DEFAULT '{}',
    ADD COLUMN exclude_regex text[] NOT NULL DEFAULT '{}',
    ADD COLUMN regex_on_url boolean NOT NULL DEFAULT false,
    ADD COLUMN path_prefix text,
    ADD COLUMN max_path_depth integer,
    ADD COLUMN skip_links boolean NOT NULL DEFAULT false,
    ADD COLUMN external_links boolean NOT NULL DEFAULT false,
    ADD COLUMN pages_first boolean NOT NULL DEFAULT false,
    ADD CONSTRAINT regex_lists_hold_no_null CHECK (array_position(include_regex || exclude_regex, NULL) IS NULL);

CREATE TABLE engine.jobs (
    crawl text COLLATE "C" PRIMARY KEY REFERENCES crawls ON DELETE CASCADE,
    kind text NOT NULL,
    request json NOT NULL,
    urls json NOT NULL,
    webhook json,
    page_limit integer NOT NULL,
    idempotency_key text COLLATE "C" UNIQUE,
    request_digest bytea NOT NULL,
    status text NOT NULL DEFAULT 'scraping',
    settled integer NOT NULL DEFAULT 0,
    documents integer NOT NULL DEFAULT 0,
    errors integer NOT NULL DEFAULT 0,
    undelivered integer NOT NULL DEFAULT 0,
    changed_at timestamptz NOT NULL DEFAULT now(),
    server uuid,
    held_until timestamptz
);
CREATE INDEX jobs_by_status ON engine.jobs (status, changed_at);

CREATE TABLE engine.job_results (
    crawl text COLLATE "C" NOT NULL REFERENCES engine.jobs ON DELETE CASCADE,
    url_id bigint NOT NULL,
    page uuid,
    position integer,
    size integer,
    document bytea,
    url text,
    code text,
    error text,
    settled_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (crawl, url_id)
);
CREATE UNIQUE INDEX job_results_in_order ON engine.job_results (crawl, position) WHERE position IS NOT NULL;

CREATE TABLE engine.webhook_events (
    crawl text COLLATE "C" NOT NULL REFERENCES engine.jobs ON DELETE CASCADE,
    id bigint GENERATED ALWAYS AS IDENTITY,
    webhook_id uuid NOT NULL DEFAULT gen_random_uuid(),
    type text NOT NULL,
    url_id bigint,
    error text,
    attempts integer NOT NULL DEFAULT 0,
    due_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (crawl, id)
);

CREATE TABLE engine.cache_exclusions (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    crawl text COLLATE "C" NOT NULL,
    run integer,
    domain text COLLATE "C"
);
CREATE INDEX cache_exclusions_by_crawl ON engine.cache_exclusions (crawl, domain);
"""

# Nothing says which options a run has had so far.
EARLIER_RUNS = """
INSERT INTO engine.cache_exclusions (crawl, run)
SELECT name, run FROM crawls WHERE EXISTS (SELECT FROM engine.fetches WHERE crawl = name);
"""

# A change excludes its whole run, since workers go on with the old options for a while. For that reason, it also
# excludes a run that begins while a turn is left of the one before. Like the other triggers, these only append.
TRIGGERS = """
CREATE FUNCTION engine.exclude_changed_run() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM engine.turns WHERE crawl = NEW.name)
       OR NEW.run = OLD.run AND (SELECT sum(urls) FROM engine.tallies WHERE crawl = NEW.name) > 0 THEN
        INSERT INTO engine.cache_exclusions (crawl, run) VALUES (NEW.name, NEW.run);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER exclude_changed_run AFTER UPDATE ON crawls FOR EACH ROW WHEN (
    (OLD.headers, OLD.spider, OLD.actions, OLD.wait_for, OLD.scroll, OLD.ignore_robots, OLD.robots_agent,
     OLD.user_agent, OLD.proxies, OLD.allow_networks)
    IS DISTINCT FROM
    (NEW.headers, NEW.spider, NEW.actions, NEW.wait_for, NEW.scroll, NEW.ignore_robots, NEW.robots_agent,
     NEW.user_agent, NEW.proxies, NEW.allow_networks)
) EXECUTE FUNCTION engine.exclude_changed_run();

CREATE FUNCTION engine.exclude_request_domain() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO engine.cache_exclusions (crawl, domain) SELECT OLD.crawl, OLD.domain
    WHERE NOT EXISTS (SELECT FROM engine.cache_exclusions WHERE (crawl, domain) = (OLD.crawl, OLD.domain));
    RETURN NULL;
END $$;
CREATE TRIGGER exclude_request_domain AFTER UPDATE OF headers ON frontier FOR EACH ROW WHEN (
    OLD.admitted AND OLD.headers IS DISTINCT FROM NEW.headers
    AND CASE WHEN jsonb_typeof(OLD.headers) = 'object' THEN OLD.headers - 'Referer' <> '{}' END
) EXECUTE FUNCTION engine.exclude_request_domain();

CREATE FUNCTION engine.exclude_cookie_domains() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO engine.cache_exclusions (crawl, domain)
    SELECT DISTINCT crawl, domain FROM old_rows k
    WHERE NOT EXISTS (SELECT FROM engine.cache_exclusions WHERE (crawl, domain) = (k.crawl, k.domain) OFFSET 0);
    RETURN NULL;
END $$;
CREATE TRIGGER exclude_cookie_domains AFTER DELETE ON engine.cookies REFERENCING OLD TABLE AS old_rows
    FOR EACH STATEMENT EXECUTE FUNCTION engine.exclude_cookie_domains();
"""


def upgrade() -> None:
    for script in (TABLES, EARLIER_RUNS, TRIGGERS):
        op.get_bind().exec_driver_sql(script)
