"""The process's tracer. With tracing off, OpenTelemetry is never imported."""

from typing import TYPE_CHECKING

from models.errors import UsageError
from models.process import per_process
from models.settings import get_settings

if TYPE_CHECKING:
    from tasks.telemetry.otlp import Tracer


def _create() -> "Tracer | None":
    settings = get_settings()
    if settings.otlp_endpoint is None:
        return None
    try:
        from tasks.telemetry.otlp import Tracer
    except ImportError:
        raise UsageError("PGCRAWL_OTLP_ENDPOINT needs pgcrawl's `otel` extra: pip install '.[otel]'") from None
    return Tracer(settings.otlp_endpoint, settings.release)


tracer = per_process(_create)
