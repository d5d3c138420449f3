"""URLs that could not be handed back, changes of a recrawl, and indexes of the crawls that have work."""

from alembic import op

revision = "0007"
down_revision = "0006"

# Running workers lock these in other orders. So take them all first, and give way before a deadlock is declared.
LOCKS = """
SET LOCAL lock_timeout = '100ms';
DO $$ BEGIN
    FOR attempt IN 1..300 LOOP
        BEGIN
            LOCK crawls, engine.tallies, engine.controls;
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
CREATE TABLE engine.strays (token uuid PRIMARY KEY);

ALTER TABLE engine.controls ADD recrawl_seconds float, ADD rescheduling jsonb;

CREATE INDEX controls_recrawls ON engine.controls (crawl) WHERE recrawl_seconds IS NOT NULL OR rescheduling IS NOT NULL;
CREATE INDEX crawls_watched ON crawls (name) WHERE state = 'running' OR recrawl_seconds IS NOT NULL;
CREATE INDEX tallies_open ON engine.tallies (crawl) WHERE state IN ('pending', 'leased');
"""


def upgrade() -> None:
    for script in (LOCKS, TABLES):
        op.get_bind().exec_driver_sql(script)
