"""One URL's way as OpenTelemetry spans. A trace is passed on as hex: its id, and then its root span's."""

import atexit
import os
import socket
import threading
import time
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from models.records import Result, storable
from tasks.system import clock

_CLOSE_SECONDS = 2.0
_MOST_QUEUED = 16_384
_PATH = "/v1/traces"


class _Ids(RandomIdGenerator, threading.local):
    """A root span takes the ids that were stored with its page."""

    root: str | None = None

    def generate_trace_id(self) -> int:
        return int(self.root[:32], 16) if self.root else super().generate_trace_id()

    def generate_span_id(self) -> int:
        return int(self.root[32:], 16) if self.root else super().generate_span_id()


def _under(root: str) -> Context:
    parent = trace.SpanContext(int(root[:32], 16), int(root[32:], 16), True, trace.TraceFlags(trace.TraceFlags.SAMPLED))
    return trace.set_span_in_context(trace.NonRecordingSpan(parent))


def _stages(result: Result, now: float) -> list[tuple[str, float | None, float | None]]:
    fetch, times = result.fetch, result.times
    requested, fetched = (fetch.started, fetch.started + fetch.seconds) if fetch else (None, None)
    return [
        ("dequeue", result.times.leased, times.taken),
        ("wait", times.taken, requested or times.reported),
        ("fetch", requested, fetched),
        ("render", fetched if fetch and fetch.rendered else None, times.received),
        ("parse", times.received, times.parsed),
        ("dedup", times.parsed, times.compared),
        ("store", times.compared or times.reported, now),
    ]


class Tracer:
    def __init__(self, endpoint: str, version: str) -> None:
        service = {"service.name": os.environ.get("OTEL_SERVICE_NAME") or "pgcrawl", "service.version": version}
        resource = Resource.create({**service, "host.name": socket.gethostname(), "process.pid": os.getpid()})
        self._ids = _Ids()
        self._provider = TracerProvider(ALWAYS_ON, resource, shutdown_on_exit=False, id_generator=self._ids)
        exporter = OTLPSpanExporter(endpoint.rstrip("/").removesuffix(_PATH) + _PATH)
        self._provider.add_span_processor(BatchSpanProcessor(exporter, max_queue_size=_MOST_QUEUED))
        self._tracer = self._provider.get_tracer("pgcrawl", version)
        atexit.register(self.close)

    def trace_attempt(self, crawl: str, domain: str, result: Result, error: str | None, now: float) -> None:
        assert result.trace is not None
        about = {
            "url.full": result.lease.url,
            "server.address": domain,
            "http.request.method": result.lease.method,
            "http.response.status_code": result.fetch and result.fetch.status,
            "error.type": error,
            "pgcrawl.url_id": result.lease.id,
            "pgcrawl.crawl": crawl,
            "pgcrawl.state": result.state,
            "pgcrawl.reason": result.reason and result.reason.value,
        }
        failure = storable(f"{result.reason}: {(result.detail or '')[-500:]}") if error else None
        self._ids.root = result.trace
        try:
            self._span("url", Context(), result.times.leased, now, about, failure)
        finally:
            self._ids.root = None
        root = _under(result.trace)
        for name, began, ended in _stages(result, now):
            if began and ended:
                self._span(name, root, began, ended, {})

    def trace_indexing(self, root: str, began: float, ended: float, *, is_copy: bool) -> None:
        self._span("index", _under(root), began, ended, {"pgcrawl.duplicate": is_copy})

    def _span(
        self, name: str, parent: Context, began: float, ended: float, about: dict[str, Any], failure: str | None = None
    ) -> None:
        offset = time.time() - clock.now()
        known = {key: value for key, value in about.items() if value is not None}
        span = self._tracer.start_span(name, parent, attributes=known, start_time=int((began + offset) * 1e9))
        if failure:
            span.set_status(trace.StatusCode.ERROR, failure)
        span.end(int((max(began, ended) + offset) * 1e9))

    def close(self) -> None:
        """Sends what is left, but a collector that is down does not hold the exit up."""
        atexit.unregister(self.close)
        closing = threading.Thread(target=self._provider.shutdown, daemon=True)
        try:
            closing.start()
        except RuntimeError:  # Python 3.12 starts no thread while it exits
            return self._provider.shutdown()
        return closing.join(_CLOSE_SECONDS)
