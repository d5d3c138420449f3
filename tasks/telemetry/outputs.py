"""Where a process's event log and traces go. With tracing off, OpenTelemetry is never imported."""

import os
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING

from models.errors import UsageError
from models.per_process import per_process
from models.settings import Settings, get_settings

if TYPE_CHECKING:
    from tasks.telemetry.otlp import Tracer


def open_log(file: Path) -> int:
    return os.dup(1) if str(file) == "-" else os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o640)


def _require_opentelemetry() -> None:
    try:
        version("opentelemetry-exporter-otlp-proto-http")
    except PackageNotFoundError:
        raise UsageError("PGCRAWL_OTLP_ENDPOINT needs pgcrawl's `otel` extra: pip install '.[otel]'") from None


def check_telemetry(settings: Settings) -> None:
    """Finds what is wrong with the settings before a worker needs them."""
    if settings.otlp_endpoint:
        _require_opentelemetry()
    if (file := settings.event_log) and not file.is_fifo():  # opening one waits for its reader
        try:
            os.close(open_log(file))
        except OSError as error:
            raise UsageError(f"PGCRAWL_EVENT_LOG is wrong: cannot write {file}: {error.strerror}") from None


@per_process
def tracer() -> "Tracer | None":
    settings = get_settings()
    if settings.otlp_endpoint is None:
        return None
    _require_opentelemetry()
    from tasks.telemetry.otlp import Tracer

    return Tracer(settings.otlp_endpoint, settings.release)
