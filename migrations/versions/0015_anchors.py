"""Each link with its text, and what a page's head tells search engines."""

from alembic import op

revision = "0015"
down_revision = "0014"

# Only indexers, search and exports use this table, so workers never wait for the lock.
LOCKS = """
SET LOCAL lock_timeout = '100ms';
DO $$ BEGIN
    FOR attempt IN 1..300 LOOP
        BEGIN
            LOCK engine.documents;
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
ALTER TABLE engine.documents
    ADD anchor_urls text[],
    ADD anchor_texts text[],
    ADD anchor_rels text[],
    ADD meta_robots text,
    ADD meta_description text;
CREATE INDEX documents_without_anchors ON engine.documents (crawl) WHERE anchor_urls IS NULL;
"""

# A user's own table or type may have the name already. The view then keeps the longer one.
VIEWS = """
CREATE VIEW engine.page_anchors AS
SELECT d.crawl, d.domain, d.digest, d.url, a.to_url, a.text, a.rel, a.position::integer
FROM engine.documents d,
     unnest(d.anchor_urls, d.anchor_texts, d.anchor_rels) WITH ORDINALITY AS a(to_url, text, rel, position);

CREATE VIEW pgcrawl_anchors AS
SELECT crawl, url AS from_url, to_url, text, rel, position, domain AS from_domain FROM engine.page_anchors;

DO $$ BEGIN
    ALTER VIEW pgcrawl_anchors RENAME TO anchors;
EXCEPTION WHEN duplicate_table OR duplicate_object THEN NULL;
END $$;
"""


def upgrade() -> None:
    for script in (LOCKS, TABLES, VIEWS):
        op.get_bind().exec_driver_sql(script)
