"""Counts of what the fleet does, the workers' load, and the beats."""

from alembic import op

revision = "0004"
down_revision = "0003"

# Running workers lock these in other orders. So take them all first, and give way before a deadlock is declared.
LOCKS = """
SET LOCAL lock_timeout = '100ms';
DO $$ BEGIN
    FOR attempt IN 1..300 LOOP
        BEGIN
            LOCK engine.unindexed, engine.hosts, engine.workers;
            RETURN;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(0.1 + random() / 5);
        END;
    END LOOP;
    RAISE 'a long transaction holds the tables: end it, and migrate again';
END $$;
SET LOCAL lock_timeout = DEFAULT;
"""

CHURN = "autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false"

TABLES = f"""
ALTER TABLE engine.workers ADD cpu float, ADD memory float;
ALTER TABLE engine.unindexed ADD trace text;
CREATE INDEX hosts_down ON engine.hosts (down_since) WHERE down_since IS NOT NULL;

CREATE TABLE engine.samples (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at timestamptz NOT NULL,
    version text COLLATE "C" NOT NULL,
    counts jsonb NOT NULL
) WITH ({CHURN});

CREATE TABLE engine.series (
    step integer NOT NULL,
    at timestamptz NOT NULL,
    version text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    value float NOT NULL,
    PRIMARY KEY (step, at, version, name)
) WITH (fillfactor = 70, {CHURN});

CREATE TABLE engine.site_samples (
    at timestamptz NOT NULL,
    id bigint GENERATED ALWAYS AS IDENTITY,
    version text COLLATE "C" NOT NULL,
    sites jsonb NOT NULL,
    PRIMARY KEY (at, id)
) WITH ({CHURN});

CREATE TABLE engine.beats (
    name text COLLATE "C" PRIMARY KEY,
    pooled boolean NOT NULL,
    started_at timestamptz NOT NULL,
    seen_at timestamptz NOT NULL,
    broker jsonb
) WITH (fillfactor = 30, {CHURN});
"""


def upgrade() -> None:
    for script in (LOCKS, TABLES):
        op.get_bind().exec_driver_sql(script)
