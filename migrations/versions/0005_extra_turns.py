"""Several workers on one site."""

from alembic import op

revision = "0005"
down_revision = "0004"

# Running workers lock these in other orders. So take them all first, and give way before a deadlock is declared.
LOCKS = """
SET LOCAL lock_timeout = '100ms';
DO $$ BEGIN
    FOR attempt IN 1..300 LOOP
        BEGIN
            LOCK engine.turns;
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
ALTER TABLE engine.turns ADD busy boolean NOT NULL DEFAULT false;
"""


def upgrade() -> None:
    for script in (LOCKS, TABLES):
        op.get_bind().exec_driver_sql(script)
