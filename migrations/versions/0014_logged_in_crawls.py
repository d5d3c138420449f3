"""Crawls that are logged in, and links marked nofollow."""

from alembic import op

revision = "0014"
down_revision = "0013"

COLUMNS = """
ALTER TABLE crawls
    ADD COLUMN follow_unsafe boolean NOT NULL DEFAULT false,
    ADD COLUMN obey_nofollow boolean NOT NULL DEFAULT false;
"""


def upgrade() -> None:
    op.get_bind().exec_driver_sql(COLUMNS)
