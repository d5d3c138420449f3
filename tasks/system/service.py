"""What a long-running process owes its supervisor: a clear error at the start, and then a heartbeat."""

import contextlib
import sys
from collections.abc import Iterator

from models.database import await_restart
from models.errors import PgcrawlError
from models.schema import require_current
from models.settings import get_settings


def exit_unless_database_is_ready() -> None:
    """Later outages are waited out. One at the start that outlasts a restart is more likely a wrong setting."""
    with exit_on_error():
        try:
            require_current()
        except PgcrawlError:
            await_restart(get_settings().database)
            require_current()


@contextlib.contextmanager
def exit_on_error() -> Iterator[None]:
    try:
        yield
    except PgcrawlError as error:
        # Celery may have redirected sys.stderr into its log.
        print(f"pgcrawl: {error}", file=sys.__stderr__)
        raise SystemExit(error.exit_status) from None


def touch_heartbeat() -> None:
    """Touches the file that a supervisor or a container's health check watches."""
    if (file := get_settings().heartbeat_file) is not None:
        with contextlib.suppress(OSError):
            file.touch()
