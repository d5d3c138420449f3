"""Each page's text and metadata, search in many languages and in long pages, and sites' templates."""

from alembic import op

revision = "0009"
down_revision = "0008"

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
    ADD stemmer text COLLATE "C",
    ADD is_split boolean NOT NULL DEFAULT false,
    ADD title text,
    ADD text text,
    ADD markdown text,
    ADD description text,
    ADD author text,
    ADD published date,
    ADD language text,
    ADD structured jsonb,
    ADD problem text;
CREATE INDEX documents_stemmers ON engine.documents (stemmer, crawl) WHERE stemmer IS NOT NULL;
CREATE INDEX documents_old ON engine.documents (crawl) WHERE stemmer IS NULL;

-- The cascade also serves the previous release, which deletes documents and knows nothing of passages.
CREATE TABLE engine.passages (
    crawl text COLLATE "C" NOT NULL,
    domain text COLLATE "C" NOT NULL,
    digest uuid NOT NULL,
    start integer NOT NULL,
    length integer NOT NULL,
    stemmer text COLLATE "C" NOT NULL,
    words tsvector NOT NULL,
    PRIMARY KEY (crawl, domain, digest, start),
    FOREIGN KEY (crawl, domain, digest) REFERENCES engine.documents ON DELETE CASCADE
);
CREATE INDEX passages_words ON engine.passages USING gin (words);

CREATE TABLE engine.templates (
    crawl text COLLATE "C" NOT NULL,
    domain text COLLATE "C" NOT NULL,
    site text COLLATE "C" NOT NULL,
    version integer NOT NULL,
    run integer NOT NULL,
    since timestamptz NOT NULL,
    repeated bigint[] NOT NULL,
    containers bigint[] NOT NULL,
    sample bigint[] NOT NULL,
    sampled_at timestamptz NOT NULL,
    is_provisional boolean NOT NULL,
    PRIMARY KEY (crawl, domain, site, version)
);
CREATE INDEX templates_provisional ON engine.templates (crawl) WHERE is_provisional;

CREATE TABLE engine.omissions (
    crawl text COLLATE "C" NOT NULL,
    domain text COLLATE "C" NOT NULL,
    digest uuid NOT NULL,
    since timestamptz NOT NULL,
    run integer NOT NULL,
    until timestamptz,
    until_run integer,
    PRIMARY KEY (crawl, domain, digest, since)
);
"""

# A user's own table or type may have the name already. The view then keeps the longer one.
VIEWS = """
CREATE VIEW pgcrawl_documents AS
SELECT d.crawl, d.url, coalesce(d.title, p.title) AS title, d.text, d.markdown, d.description, d.author, d.published,
       d.language, d.structured, p.content_type, d.domain, p.fetched_at,
       CASE WHEN d.stemmer IS NULL THEN 'not_indexed' ELSE d.problem END AS problem
FROM engine.documents d
JOIN engine.current_fetches p ON (p.crawl, p.domain, p.digest) = (d.crawl, d.domain, d.digest);

DO $$ BEGIN
    ALTER VIEW pgcrawl_documents RENAME TO documents;
EXCEPTION WHEN duplicate_table OR duplicate_object THEN NULL;
END $$;
"""


def upgrade() -> None:
    for script in (LOCKS, TABLES, VIEWS):
        op.get_bind().exec_driver_sql(script)
