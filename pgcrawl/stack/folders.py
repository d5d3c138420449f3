"""The local stack's folders."""

import os
import stat
from pathlib import Path

from models.errors import PgcrawlError
from models.settings import Settings


def control_socket(settings: Settings) -> Path:
    return settings.broker_socket.with_name("control.sock")


def logs(settings: Settings) -> Path:
    return settings.data_dir / "logs"


def prepare(settings: Settings) -> None:
    """Others may pass through the folders, as Postgres's user must under root, but may open nothing in them."""
    previous_umask = os.umask(0o022)
    try:
        settings.data_dir.mkdir(mode=0o711, parents=True, exist_ok=True)
        settings.socket_dir.mkdir(mode=0o711, exist_ok=True)
        # The socket folder may be in /tmp, where someone else could have made it first.
        for folder in (settings.socket_dir, logs(settings), settings.broker_socket.parent):
            folder.mkdir(mode=0o700, exist_ok=True)
            found = folder.lstat()
            if found.st_uid != os.geteuid() or not stat.S_ISDIR(found.st_mode):
                raise PgcrawlError(f"{folder} belongs to another user: set PGCRAWL_DATA_DIR to a folder of your own")
    except OSError as error:
        advice = "set PGCRAWL_DATA_DIR to a folder that you can write to"
        raise PgcrawlError(f"cannot use {error.filename} ({error.strerror}): {advice}") from None
    finally:
        os.umask(previous_umask)
