"""A file that a healthy process keeps touching, for a supervisor or a container's health check."""

import contextlib

from models.settings import get_settings


def touch_heartbeat() -> None:
    if (file := get_settings().heartbeat_file) is not None:
        with contextlib.suppress(OSError):
            file.touch()
