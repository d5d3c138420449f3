"""The event log, and traces as OpenTelemetry's own protocol definitions read them."""

import json
import subprocess
import sys
from collections import defaultdict

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.processes import clean_environment
from tests.support.sites import in_turn, page, site, tree
from tests.support.waiting import until
from tests.support.web import Reply


def traces_in(collector):
    traces = defaultdict(dict)
    for request in collector.requests:
        assert (request.path, request.headers["content-type"]) == ("/v1/traces", "application/x-protobuf")
        for resource in ExportTraceServiceRequest.FromString(request.body).resource_spans:
            for span in resource.scope_spans[0].spans:
                traces[span.trace_id.hex()][span.name] = span
    return traces


def events_in(text):
    return [json.loads(line) for line in text.splitlines() if line.startswith("{")]


def test_a_logged_event_leads_to_its_trace_from_dequeue_to_index(cluster, serve):
    collector, log = serve(lambda _: Reply()), cluster.folder / "events.jsonl"
    web = serve(site({"/": page("/flaky", title="Home", delay=0.2), "/flaky": in_turn(Reply("", 500), page())}))
    cluster.environment |= {"PGCRAWL_OTLP_ENDPOINT": collector.url(), "PGCRAWL_SAMPLE": "1"}
    cluster.environment |= {"PGCRAWL_EVENT_LOG": str(log)}
    crawl = cluster.start(workers=1).crawl(web.url()).finish()
    cluster.workers[0].terminate()
    cluster.workers[0].wait()
    cluster.pgcrawl("maintain", "--once")

    home, failure, retry = events_in(log.read_text())
    assert (home["url_id"], home["domain"], home["status"]) == (crawl.rows()[web.url()].id, web.hosts[0], 200)
    assert (failure["level"], failure["event"], failure["error"], retry["event"]) == (
        "error",
        "postponed",
        "5xx",
        "done",
    )
    assert failure["url_id"] == retry["url_id"] and home["duration"] >= 0.2

    traces = traces_in(collector)
    assert set(traces) == {event["trace_id"] for event in (home, failure, retry)}
    spans = traces[home["trace_id"]]
    root = spans.pop("url")
    stages = sorted(spans.values(), key=lambda span: span.start_time_unix_nano)
    assert [span.name for span in stages] == ["dequeue", "wait", "fetch", "parse", "dedup", "store", "index"]
    assert {span.parent_span_id for span in stages} == {root.span_id} and not root.parent_span_id
    assert spans["fetch"].end_time_unix_nano - spans["fetch"].start_time_unix_nano >= 0.2e9
    assert {one.key: one.value.string_value for one in root.attributes}["url.full"] == web.url()
    assert traces[failure["trace_id"]]["url"].status.message == "http_error: HTTP 500"


def test_successes_are_sampled_and_errors_are_not_while_the_collector_is_down(cluster, serve):
    collector = serve(lambda _: Reply())
    collector.go_down()
    web = serve(site({f"/{n}": Reply("x" * 2000) for n in range(500, 600)}, tree(600)))
    cluster.sql("ALTER TABLE engine.fetches ADD CONSTRAINT is_welcome CHECK (title <> '499')")
    cluster.environment |= {"PGCRAWL_OTLP_ENDPOINT": collector.url(), "PGCRAWL_SAMPLE": "10%", "PGCRAWL_EVENT_LOG": "-"}
    crawl = cluster.start(workers=1).crawl(web.url(), max_bytes=1000, concurrency=8).finish()
    cluster.workers[0].terminate()
    assert cluster.workers[0].wait() == 0
    events = events_in(cluster.workers[0].log.read_text())
    errors = {event["url"]: event["reason"] for event in events if event["level"] == "error"}
    assert errors == {url: outcome for url, outcome in crawl.outcomes().items() if outcome != "done"}
    assert len(errors) == 101 and errors[web.url("/499")] == "store_refused"
    assert 10 < len(events) - len(errors) < 110


def test_the_log_follows_a_rotation_and_the_crawl_outlives_its_folder(cluster, serve):
    (logs := cluster.folder / "logs").mkdir()
    cluster.environment |= {"PGCRAWL_EVENT_LOG": str(logs / "events"), "PGCRAWL_SAMPLE": "1"}
    cluster.start(workers=1)
    logs.rename(cluster.folder / "old")
    assert cluster.crawl(serve(tree(5)).url()).finish().count("done") == 5
    until(lambda: "Writing the event log failed" in cluster.workers[0].log.read_text())
    logs.mkdir()
    later = cluster.crawl(serve(tree(2)).url()).finish()
    until((logs / "events").exists)
    until(lambda: [event["crawl"] for event in events_in((logs / "events").read_text())].count(later.name) == 2)


@pytest.mark.parametrize(
    ("name", "value"),
    [("EVENT_LOG", "/missing/events"), ("OTLP_ENDPOINT", "collector:4317"), ("SAMPLE", "5"), ("BUILD", "a b")],
)
def test_a_wrong_setting_is_named_before_any_worker_starts(cluster, name, value):
    assert (
        f"PGCRAWL_{name} is wrong" in cluster.pgcrawl("worker", status=2, environment={f"PGCRAWL_{name}": value}).stderr
    )


@pytest.mark.slow
def test_with_tracing_off_opentelemetry_is_not_even_imported():
    code = """import sys, tasks.worker.runtime as runtime, tasks.maintain.loop
runtime.AttemptRecorder(runtime.get_settings(), "worker")
sys.exit(any(name.startswith("opentelemetry.sdk") for name in sys.modules))"""
    assert subprocess.run([sys.executable, "-c", code], env=clean_environment()).returncode == 0
