"""The process's tracer. With tracing off, OpenTelemetry is never imported."""

from typing import TYPE_CHECKING

from models.per_process import per_process
from models.settings import get_settings
from tasks.telemetry.checks import require_opentelemetry

if TYPE_CHECKING:
    from tasks.telemetry.otlp import Tracer


def _create() -> "Tracer | None":
    settings = get_settings()
    if settings.otlp_endpoint is None:
        return None
    require_opentelemetry()
    from tasks.telemetry.otlp import Tracer

    return Tracer(settings.otlp_endpoint, settings.release)


tracer = per_process(_create)
