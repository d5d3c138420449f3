"""Finds what is wrong with the settings for logs and traces before a worker needs them."""

import os
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from models.errors import UsageError
from models.settings import Settings


def open_log(file: Path) -> int:
    return os.dup(1) if str(file) == "-" else os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o640)


def require_opentelemetry() -> None:
    try:
        version("opentelemetry-exporter-otlp-proto-http")
    except PackageNotFoundError:
        raise UsageError("PGCRAWL_OTLP_ENDPOINT needs pgcrawl's `otel` extra: pip install '.[otel]'") from None


def check_telemetry(settings: Settings) -> None:
    if settings.otlp_endpoint:
        require_opentelemetry()
    if file := settings.event_log:
        try:
            os.close(open_log(file))
        except OSError as error:
            raise UsageError(f"PGCRAWL_EVENT_LOG is wrong: cannot write {file}: {error.strerror}") from None
