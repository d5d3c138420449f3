"""What spiders print or log."""

from alembic import op

revision = "0011"
down_revision = "0010"

TABLES = """
CREATE TABLE engine.logs (
    crawl text COLLATE "C" NOT NULL,
    id bigint GENERATED ALWAYS AS IDENTITY,
    run integer NOT NULL,
    logged_at timestamptz NOT NULL,
    level text NOT NULL,
    url text,
    message text NOT NULL,
    PRIMARY KEY (crawl, id)
);
"""


def upgrade() -> None:
    op.get_bind().exec_driver_sql(TABLES)
