"""Outages on a worker's own side, and hosts that give nothing but errors."""

from alembic import op

revision = "0008"
down_revision = "0007"

# Running workers may lock these in another order. So take both first, and give way before a deadlock is declared.
LOCKS = """
SET LOCAL lock_timeout = '100ms';
DO $$ BEGIN
    FOR attempt IN 1..300 LOOP
        BEGIN
            LOCK engine.hosts, engine.workers;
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
ALTER TABLE engine.hosts ADD failing_since timestamptz;
ALTER TABLE engine.workers ADD outages jsonb;
"""


def upgrade() -> None:
    for script in (LOCKS, TABLES):
        op.get_bind().exec_driver_sql(script)
