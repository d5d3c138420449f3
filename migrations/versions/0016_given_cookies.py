"""Which sites a crawl was given cookies for, and links that show a known URL to be unsafe."""

from alembic import op

revision = "0016"
down_revision = "0015"

# Neither lock is held while the other is awaited for long, so workers' commits cannot deadlock with this.
LOCKS = """
SET LOCAL lock_timeout = '100ms';
DO $$ BEGIN
    FOR attempt IN 1..300 LOOP
        BEGIN
            LOCK engine.controls, engine.sightings;
            RETURN;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(0.1 + random() / 5);
        END;
    END LOOP;
    RAISE 'a long transaction holds the tables: end it, and migrate again';
END $$;
SET LOCAL lock_timeout = DEFAULT;
"""

COLUMNS = """
ALTER TABLE engine.controls ADD cookie_domains text[];
ALTER TABLE engine.sightings ADD unsafe text;
"""


def upgrade() -> None:
    for script in (LOCKS, COLUMNS):
        op.get_bind().exec_driver_sql(script)
