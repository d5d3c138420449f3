"""What beat and workers check before they start."""

import sys

from models.errors import PgcrawlError
from models.schema import require_current


def exit_unless_database_is_ready() -> None:
    """Later outages are waited out. One at the start is more likely a wrong setting, so it is reported."""
    try:
        require_current()
    except PgcrawlError as error:
        # Celery may have redirected sys.stderr into its log.
        print(f"pgcrawl: {error}", file=sys.__stderr__)
        raise SystemExit(error.exit_status) from None
