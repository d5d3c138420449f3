"""Jobs, their results and their webhooks' events, and the options by which their crawls follow links."""

from alembic import op

revision = "0013"
down_revision = "0012"

TABLES = """
ALTER TABLE crawls
    ADD COLUMN include_regex text[] NOT NULL DEFAULT '{}',
    ADD COLUMN exclude_regex text[] NOT NULL DEFAULT '{}',
    ADD COLUMN regex_on_url boolean NOT NULL DEFAULT false,
    ADD COLUMN path_prefix text,
    ADD COLUMN max_path_depth integer,
    ADD COLUMN skip_links boolean NOT NULL DEFAULT false,
    ADD COLUMN external_links boolean NOT NULL DEFAULT false,
    ADD COLUMN pages_first boolean NOT NULL DEFAULT false,
    ADD CONSTRAINT regex_lists_hold_no_null CHECK (array_position(include_regex || exclude_regex, NULL) IS NULL);

CREATE TABLE engine.jobs (
    crawl text COLLATE "C" PRIMARY KEY REFERENCES crawls ON DELETE CASCADE,
    kind text NOT NULL,
    request json NOT NULL,
    urls json NOT NULL,
    webhook json,
    page_limit integer NOT NULL,
    idempotency_key text COLLATE "C" UNIQUE,
    request_digest bytea NOT NULL,
    status text NOT NULL DEFAULT 'scraping',
    settled integer NOT NULL DEFAULT 0,
    documents integer NOT NULL DEFAULT 0,
    errors integer NOT NULL DEFAULT 0,
    undelivered integer NOT NULL DEFAULT 0,
    changed_at timestamptz NOT NULL DEFAULT now(),
    server uuid,
    held_until timestamptz
);
CREATE INDEX jobs_by_status ON engine.jobs (status, changed_at);

CREATE TABLE engine.job_results (
    crawl text COLLATE "C" NOT NULL REFERENCES engine.jobs ON DELETE CASCADE,
    url_id bigint NOT NULL,
    page uuid,
    position integer,
    size integer,
    document bytea,
    url text,
    code text,
    error text,
    settled_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (crawl, url_id)
);
CREATE UNIQUE INDEX job_results_in_order ON engine.job_results (crawl, position) WHERE position IS NOT NULL;

CREATE TABLE engine.webhook_events (
    crawl text COLLATE "C" NOT NULL REFERENCES engine.jobs ON DELETE CASCADE,
    id bigint GENERATED ALWAYS AS IDENTITY,
    webhook_id uuid NOT NULL DEFAULT gen_random_uuid(),
    type text NOT NULL,
    url_id bigint,
    error text,
    attempts integer NOT NULL DEFAULT 0,
    due_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (crawl, id)
);
"""


def upgrade() -> None:
    op.get_bind().exec_driver_sql(TABLES)
