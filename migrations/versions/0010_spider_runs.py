"""Spiders that have settings, a lifecycle or one process, and requests that may be repeated."""

from alembic import op

revision = "0010"
down_revision = "0009"

# Running workers may lock these in another order. So take both first, and give way before a deadlock is declared.
LOCKS = """
SET LOCAL lock_timeout = '100ms';
DO $$ BEGIN
    FOR attempt IN 1..300 LOOP
        BEGIN
            LOCK crawls, frontier;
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
    ADD spider_settings jsonb NOT NULL DEFAULT '{}'
        CONSTRAINT spider_settings_are_a_json_object CHECK (jsonb_typeof(spider_settings) = 'object'),
    ADD has_lifecycle boolean NOT NULL DEFAULT false,
    ADD one_process boolean NOT NULL DEFAULT false,
    ADD robots_agent text;
ALTER TABLE frontier ADD repeat text;

CREATE TABLE engine.spider_runs (
    crawl text COLLATE "C" PRIMARY KEY,
    worker text,
    token uuid,
    expires_at timestamptz,
    phase text NOT NULL DEFAULT 'starting',
    idle_calls integer NOT NULL DEFAULT 0,
    close_reason text,
    fault text,
    state text,
    settled_state text,
    state_version bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 30);
"""

# As before, except that the row which holds the items of a spider's lifecycle is not counted as a URL.
TRIGGER = """
CREATE OR REPLACE FUNCTION engine.log_frontier_change() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        INSERT INTO engine.tallies (crawl, state, reason, urls)
        SELECT crawl, state, reason, -sum(urls) FROM engine.tallies GROUP BY 1, 2, 3;
    ELSIF TG_OP = 'INSERT' THEN
        INSERT INTO engine.tallies (crawl, state, reason, urls)
        SELECT crawl, state, reason, count(*) FROM new_rows WHERE kind IS DISTINCT FROM 'lifecycle' GROUP BY 1, 2, 3;
    ELSIF TG_OP = 'DELETE' THEN
        INSERT INTO engine.tallies (crawl, state, reason, urls)
        SELECT crawl, state, reason, -count(*) FROM old_rows WHERE kind IS DISTINCT FROM 'lifecycle' GROUP BY 1, 2, 3;
    ELSE
        INSERT INTO engine.tallies (crawl, state, reason, urls)
        SELECT crawl, state, reason, sum(urls) FROM (
            SELECT crawl, state, reason, 1 AS urls FROM new_rows
            UNION ALL SELECT crawl, state, reason, -1 FROM old_rows
        ) changes GROUP BY 1, 2, 3 HAVING sum(urls) <> 0;
    END IF;
    IF TG_OP IN ('INSERT', 'UPDATE') THEN
        INSERT INTO engine.wakeups (crawl, domain, due_at)
        SELECT crawl, domain, min(greatest(due_at, now())) FROM new_rows
        WHERE state = 'pending' AND admitted GROUP BY 1, 2;
    END IF;
    RETURN NULL;
END $$;
"""


def upgrade() -> None:
    for script in (LOCKS, TABLES, TRIGGER):
        op.get_bind().exec_driver_sql(script)
