import contextlib
import json

import pytest
import requests

from models.database import connect
from models.queries.reporting import series
from models.version import VERSION
from tasks.telemetry.counts import BOUNDS, OTHER_SITES, Batch, Histogram
from tests.support.cluster import Cluster
from tests.support.monitoring import KEY, WITH_KEY, scrape
from tests.support.postgres import Postgres, sql
from tests.support.processes import kill
from tests.support.sites import in_turn, page, robots, site, tree
from tests.support.waiting import until
from tests.support.web import Reply


def test_attempts_are_counted_exactly_by_kind_status_and_error(fleet, serve):
    replies = {
        "/robots.txt": robots("User-agent: *\nDisallow: /private"),
        "/": page("/flaky", "/missing", "/private", "/slow", "/large"),
        "/flaky": in_turn(Reply("busy", 500), page()),
        "/slow": in_turn(page(delay=30), page()),
        "/large": in_turn(Reply("x" * 2000), page()),
    }
    web = serve(site(replies))
    crawl = fleet.crawl(web.url(), timeout=2, max_bytes=1000).finish().run_again()
    requests.get(f"{fleet.server.url}/api/search?words=link", headers=WITH_KEY).raise_for_status()
    fleet.pgcrawl("search", "nowhere", status=1)
    requests.post(f"{fleet.server.url}/v2/scrape", json={"url": web.url("/private")}, headers=WITH_KEY)
    until(lambda: (now := scrape(fleet.server))("attempts_total") == 12 and now("scrapes_total"))

    value = scrape(fleet.server)
    assert [value("attempts_total", kind=kind) for kind in ("new", "retry", "recrawl")] == [6, 2, 4]
    assert [value("responses_total", **{"class": f"{n}xx"}) for n in (2, 3, 4, 5)] == [7, 0, 2, 1]
    assert [value("errors_total", kind=kind) for kind in ("5xx", "timeout", "response", "4xx")] == [1, 1, 1, 0]
    assert (value("failed_attempts_total"), value("skipped_urls_total"), value("urls", state="done")) == (3, 2, 5)
    assert value("url_duration_seconds_count") == 12 > value("url_duration_seconds_bucket", le="1.5")
    assert (value("search_duration_seconds_count"), value("scrapes_total", outcome="refused")) == (2, 1)
    assert value("workers", version=VERSION) == value("beat_up") == value("broker_up") == 1
    assert value("slow_urls_total", limit_ms="500") >= 1
    assert 0 < value("worker_memory_ratio") < 1 < value("database_connections")
    assert crawl.name not in value.text and web.hosts[0] not in value.text
    assert requests.get(f"{fleet.server.url}/metrics").status_code == 401

    settings = {"PGCRAWL_OBJECTIVE_AVAILABILITY": "50%", "PGCRAWL_OBJECTIVE_LATENCY_MS": "60000"}
    availability, latency, freshness = json.loads(fleet.pgcrawl("status", "--json", environment=settings).stdout)[
        "objectives"
    ]
    assert (availability["actual"], availability["budget_left"], latency["budget_left"]) == (0.75, 0.5, 1)
    assert freshness["actual"] == 1
    fleet.sql("UPDATE engine.fetches SET fetched_at = now() - interval '8 days' WHERE links <> '{}'")
    shown = " ".join(fleet.pgcrawl("status").stdout.split())
    assert "99.5% of attempts succeed, over 30 days 75.00% spent 50.0 times over" in shown
    assert "90% of pages are fresher than 7d 75.00% spent 2.5 times over" in shown


def test_what_waits_is_told_apart_from_what_is_held_back_on_purpose(fleet, serve):
    web = serve(tree(5), 3)
    fleet.sql("INSERT INTO domains (name, paused, queue) VALUES (%s, true, NULL), (%s, false, 'far')", *web.hosts[:2])
    fleet.crawl(web.homes[0])
    until(lambda: fleet.value("SELECT due_at < now() FROM engine.backlogs WHERE domain = %s", web.hosts[0]))
    assert (scrape(fleet.server)("frontier_depth"), scrape(fleet.server)("frontier_lag_seconds")) == (1, 0)
    pinned = fleet.crawl(web.homes[1])
    until(lambda: scrape(fleet.server)("frontier_lag_seconds"))
    assert f"Needs attention: {pinned.name}: no worker serves" in fleet.pgcrawl("status").stdout
    fleet.crawl(web.homes[2], render="always")
    until(lambda: scrape(fleet.server)("urls_awaiting_browser") == 1)
    fleet.pgcrawl("pause", "--domain", web.hosts[2])

    def forget_counts():
        fleet.sql("DELETE FROM engine.samples; DELETE FROM engine.series")
        return scrape(fleet.server)("urls_awaiting_browser") == 0

    until(forget_counts)


@pytest.mark.slow
def test_the_faults_of_the_fleet_itself_are_seen(folder, serve):
    with (
        contextlib.closing(Postgres(folder)) as postgres,
        contextlib.closing(Cluster(folder, postgres.create_database(), api_key=KEY, lease_seconds=3)) as cluster,
    ):
        server = cluster.start(workers=0).start_server()
        worker = cluster.start_worker(environment={"PGCRAWL_BUILD": "b7"})
        web = serve(tree(10_000))
        cluster.crawl(web.url(), rate_limit="10/s")
        before = until(lambda: scrape(server)("attempts_total", version=f"{VERSION}+b7"))

        postgres.crash()
        assert [(sample.name, sample.value) for sample in scrape(server).samples] == [("pgcrawl_database_up", 0)]
        assert requests.get(f"{server.url}/api/overview", headers=WITH_KEY).json()["code"] == "no_database"
        until(lambda: "will be retried" in worker.log.read_text())
        postgres.start()
        until(lambda: scrape(server)("errors_total", kind="database", version=f"{VERSION}+b7"))
        until(lambda: scrape(server)("attempts_total") > before and cluster.turns_of(worker))

        web.go_down()
        until(lambda: scrape(server)("domains_down") == 1)
        web.come_up()
        until(lambda: scrape(server)("domains_down") == 0 and cluster.turns_of(worker))
        lost = scrape(server)("errors_total", kind="lease")
        kill(worker)
        kill(cluster.broker)
        until(lambda: scrape(server)("errors_total", kind="lease", version=f"{VERSION}+b7") > lost)
        until(lambda: (now := scrape(server))("broker_up") == 0 and not now("workers"))
        shown = cluster.pgcrawl("status").stdout
        assert "no worker is running" in shown and "beat cannot reach the broker" in shown


def test_a_short_crawl_on_the_local_stack_is_counted_whole_unless_metrics_are_off(laptop, serve):
    laptop.pgcrawl("crawl", serve(tree(3)).url(), environment={"PGCRAWL_METRICS": "false"})
    laptop.pgcrawl("crawl", serve(site({"/": page("/1", "/2", "/3"), "/1": Reply("", 500)})).url(), "--retries", 0)
    assert json.loads(laptop.pgcrawl("status", "--json").stdout)["objectives"][0]["actual"] == 0.75


def test_counts_are_kept_for_as_long_as_their_window_and_totals_for_good(database):
    with connect(database) as connection, connection.begin():
        for age in (30, 7200, 3 * 86400, 40 * 86400):
            series.save(connection, "1", {"failures": 1}, age)
        for _ in range(2):
            assert [series.sums(connection, w)["failures"] for w in (series.HOUR, series.DAY, series.MONTH)] == [
                1,
                2,
                3,
            ]
            assert series.totals(connection) == {"1": {"failures": 4}}
            assert [counts for _, counts in series.over_time(connection, series.HOUR) if counts] == [{"failures": 1}]
            series.fold(connection)
    assert sql(database, "SELECT (SELECT count(*) FROM engine.samples) AS samples, count(*) FROM engine.series") == [
        (0, 7)
    ]


def test_a_histogram_is_exact_at_its_bounds_and_even_between_them():
    batch = Batch()
    for seconds in [0.5] * 90 + [0.6] * 8 + [100] * 2:
        batch.observe("time", seconds)
    times = Histogram(batch.counts, "time")
    assert (times.over(0.5), times.over(0.625), times.over(60)) == (10, 6, 2)
    assert [times.quantile(share) for share in (0.9, 0.94, 0.99)] == pytest.approx([0.5, 0.625, 100])
    assert Histogram({}, "time").quantile(0.95) is None


@pytest.mark.parametrize("timeout", [3, 10, 20, 30, 45, 60, 120])
def test_requests_that_time_out_show_about_the_timeout_as_their_latency(timeout):
    batch = Batch()
    for late in (0.001, 0.01, 0.02):
        batch.observe("time", timeout + late)
    times = Histogram(batch.counts, "time")
    assert times.quantile(0.5) == pytest.approx(timeout, abs=0.05)
    if timeout in BOUNDS:
        assert times.quantile(0.99) == pytest.approx(timeout, abs=0.05)


def test_a_sample_names_a_bounded_number_of_sites_and_loses_no_attempt():
    batch = Batch()
    for n in range(1000):
        batch.add_to_site(f"{n}.test", 2, 1, 0.5)
    batch.bound_sites()
    assert len(batch.sites) < 100 and OTHER_SITES in batch.sites
    assert [sum(values) for values in zip(*batch.sites.values(), strict=True)] == [2000, 1000, 500]
