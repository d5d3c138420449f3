"""Faults on our own side, as a user meets them."""

import json
from types import SimpleNamespace

import pytest

from models.options import CrawlOptions
from pgcrawl.patience import LastingOutage, OutageWatch
from tests.support.cluster import Crawl
from tests.support.sites import page
from tests.support.waiting import until


def test_a_crawl_waits_for_its_proxy_and_stops_ready_to_resume_if_that_takes_too_long(fleet, serve):
    proxy, seeds = serve(lambda _: page()), [f"http://127.0.0.2/{n}" for n in range(5)]
    command, crawl = ("crawl", *seeds, "--name", "held", "--retries", 0, "--proxy", proxy.url("")), Crawl(fleet, "held")
    proxy.go_down()
    soon = {"PGCRAWL_OUTAGE_SECONDS": "1"}
    assert f"the proxy {proxy.hosts[0]}" in fleet.pgcrawl(*command, status=1, environment=soon).stderr.splitlines()[-1]
    assert crawl.status()["state"] == "interrupted"

    script = f"import pgcrawl; pgcrawl.crawl({seeds}, name='held', retries=0, proxy=[{proxy.url('')!r}]).wait()"
    python = fleet.spawn(fleet.programs / "python", "-c", script, environment=soon)
    assert python.wait(60) == 1
    assert "No URL has failed" in python.log.read_text()

    resumed = fleet.start_pgcrawl(*command, "--detach")
    assert resumed.wait(60) == 0
    until(lambda: crawl.held_back_by() == "local_outage")
    until(lambda: "Connection refused" in str(json.loads(fleet.pgcrawl("status", "--json").stdout)["problems"]))
    proxy.come_up()
    assert crawl.finish().outcomes() == dict.fromkeys(seeds, "done")


@pytest.fixture
def look(monkeypatch):
    """At so many seconds, with so many URLs done, and a report that is so old."""
    watch = OutageWatch(CrawlOptions())

    def at(seconds, done=0, age=0, state="running", detail=None):
        monkeypatch.setattr("pgcrawl.patience.time", SimpleNamespace(monotonic=lambda: seconds))
        tallies = [("done", None, done), ("pending", "local_outage", 1)]
        worker = SimpleNamespace(name="w", pressure=None, outages={"c": {"fault": "no network", "age": age}})
        return watch.look(SimpleNamespace(name="c", state=state, detail=detail, tallies=tallies), [worker])

    return at


def test_a_crawl_in_which_nothing_has_worked_stops_soon(look):
    assert look(0) == look(29) == "no network"
    with pytest.raises(LastingOutage, match="no network"):
        look(31)


def test_the_wait_starts_anew_with_each_url_that_finishes_and_needs_a_fresh_report(look):
    for seconds, done, age in ((0, 0, 0), (500, 1, 0), (1000, 2, 0), (1590, 2, 0), (1610, 2, 20)):
        assert look(seconds, done, age)
    with pytest.raises(LastingOutage):
        look(1611, 2)


def test_a_pause_for_the_disk_is_bounded_and_a_users_is_not(look):
    assert look(0, state="paused") is look(5000, state="paused") is None
    assert look(5000, state="paused", detail="disk") == "disk"
    with pytest.raises(LastingOutage, match="disk"):
        look(5601, state="paused", detail="disk")
