"""Several workers on one site, and limits for each address."""

from alembic import op

revision = "0006"
down_revision = "0005"

# Running workers lock these in other orders. So take them all first, and give way before a deadlock is declared.
LOCKS = """
SET LOCAL lock_timeout = '100ms';
DO $$ BEGIN
    FOR attempt IN 1..300 LOOP
        BEGIN
            LOCK engine.turns, crawls, engine.backlogs;
            RETURN;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(0.1 + random() / 5);
        END;
    END LOOP;
    RAISE 'a long transaction holds the tables: end it, and migrate again';
END $$;
SET LOCAL lock_timeout = DEFAULT;
"""

TABLES = r"""
ALTER TABLE crawls
    ADD address_rate_limit text NOT NULL DEFAULT '50/s' CONSTRAINT address_rate_limit_is_like_5_per_s_m_or_h
        CHECK (address_rate_limit ~ '^[0-9]{1,9}(\.[0-9]{1,12})?(/[smh])?$'),
    ADD address_concurrency integer NOT NULL DEFAULT 16 CONSTRAINT address_concurrency_is_positive
        CHECK (address_concurrency > 0);

ALTER TABLE engine.turns
    ADD busy boolean NOT NULL DEFAULT false,
    ADD address text COLLATE "C",
    ADD address_threads integer NOT NULL DEFAULT 0,
    ADD address_crowded boolean NOT NULL DEFAULT false;

ALTER TABLE engine.backlogs ADD address text COLLATE "C";

CREATE TABLE engine.addresses (
    address text COLLATE "C" PRIMARY KEY,
    domain text COLLATE "C" NOT NULL,
    seen_at timestamptz NOT NULL,
    crowded_until timestamptz,
    next_slot_at timestamptz,
    next_turn_at timestamptz
) WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000,
        vacuum_truncate = false);
"""


def upgrade() -> None:
    for script in (LOCKS, TABLES):
        op.get_bind().exec_driver_sql(script)
