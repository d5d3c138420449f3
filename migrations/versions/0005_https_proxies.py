"""A crawl's proxies may be https:// URLs."""

from alembic import op

revision = "0005"
down_revision = "0004"

# Workers would queue behind a long wait for the lock. So give way, and ask again.
LOCKS = """
SET LOCAL lock_timeout = '100ms';
DO $$ BEGIN
    FOR attempt IN 1..300 LOOP
        BEGIN
            LOCK crawls;
            RETURN;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(0.1 + random() / 5);
        END;
    END LOOP;
    RAISE 'a long transaction holds the tables: end it, and migrate again';
END $$;
SET LOCAL lock_timeout = DEFAULT;
"""

PROXIES = """
ALTER TABLE crawls DROP CONSTRAINT proxies_are_http_or_socks5_urls, ADD CONSTRAINT proxies_are_http_or_socks5_urls
    CHECK (array_to_string(proxies, ' ') ~ '^((https?|socks5h?)://[!-~]+( |$))*$');
"""


def upgrade() -> None:
    for script in (LOCKS, PROXIES):
        op.get_bind().exec_driver_sql(script)
