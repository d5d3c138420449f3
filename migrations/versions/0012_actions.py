"""Actions in the browser."""

from alembic import op

revision = "0012"
down_revision = "0011"

COLUMNS = """
ALTER TABLE crawls
    ADD COLUMN actions jsonb NOT NULL DEFAULT '[]'
        CONSTRAINT actions_are_a_json_array CHECK (jsonb_typeof(actions) = 'array');
ALTER TABLE engine.fetches ADD COLUMN action_results bytea;
"""


def upgrade() -> None:
    op.get_bind().exec_driver_sql(COLUMNS)
