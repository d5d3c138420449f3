import shutil
from types import SimpleNamespace

from models.version import VERSION
from pgcrawl.health.comparison import judge
from tasks.telemetry.counts import NO_SITE
from tests.support.processes import CHECKOUT
from tests.support.sites import tree
from tests.support.waiting import until


def test_the_gate_passes_a_sound_worker_and_calls_back_faulty_ones(cluster, serve):
    shutil.copy(CHECKOUT / "tests" / "support" / "faulty.py", cluster.folder / "sitecustomize.py")
    web = serve(tree(120, delay=0.2), 8)
    cluster.start(workers=1)
    assert "Undecided" in cluster.pgcrawl("canary", VERSION, status=4).stdout
    # Each build gets two sites of its own, and the old worker the last two.
    for n, build in enumerate(("sound", "failing", "slow")):
        cluster.sql("INSERT INTO domains (name, queue) SELECT unnest(%s::text[]), %s", web.hosts[2 * n :][:2], build)
        fault = {} if build == "sound" else {"FAULT": build, "PYTHONPATH": str(cluster.folder)}
        cluster.start_worker("-Q", build, environment={"PGCRAWL_BUILD": build, **fault})
    until(lambda: cluster.value("SELECT count(*) FROM engine.workers") == 4)
    assert "Undecided" in cluster.pgcrawl("canary", f"{VERSION}+sound", status=4).stdout
    assert f"{VERSION}+slow" in cluster.pgcrawl("canary", "9.9", status=2).stderr

    crawl = cluster.crawl(*web.homes, concurrency=8).finish()
    reported = "SELECT sum((value->0)::float) FROM engine.site_samples, jsonb_each(sites)"
    until(lambda: cluster.value(reported) == len(crawl.rows()))

    def gate(build, status):
        arguments = (f"{VERSION}+{build}", "--min-attempts", 100, "--against", VERSION)
        return cluster.pgcrawl("canary", *arguments, status=status).stdout.splitlines()[-1]

    assert gate("sound", 0).startswith("Go ahead")
    assert gate("failing", 3).endswith("fails more often")
    assert gate("slow", 3).endswith("is slower")
    assert "fails more often" in cluster.pgcrawl("canary", f"{VERSION}+failing", status=3).stdout


def verdict(new, old):
    """Each maps a domain to its attempts, errors and mean seconds."""
    rows = [
        SimpleNamespace(version=version, domain=domain, attempts=n, errors=errors, seconds=(n - errors) * mean)
        for version, sites in (("new", new), ("old", old))
        for domain, (n, errors, mean) in sites.items()
    ]
    found = judge(rows, "new", 0.02, 1.5)
    return found.errors.is_worse, found.latency.is_worse


FINE, BAD, SLOW = (500, 5, 0.2), (500, 400, 0.2), (500, 5, 3)


def test_a_canary_is_not_blamed_for_its_sites():
    assert verdict({"a": FINE, "bad": BAD, "slow": SLOW}, {"b": FINE}) == (False, False)
    assert verdict({"bad": BAD, "worse": BAD}, {"bad": BAD, "worse": BAD, "b": (10**5, 0, 0.2)}) == (False, False)
    assert verdict({"a": (100, 4, 0.03)}, {"a": (100, 1, 0.01)}) == (False, False)


def test_a_canary_is_blamed_where_the_others_did_better():
    assert verdict({"a": FINE, "b": BAD}, {"b": FINE}) == (True, False)
    assert verdict({"a": SLOW}, {"b": FINE}) == (False, True)
    assert verdict({"a": BAD, "b": BAD}, {"c": FINE}) == (True, False)


def test_a_canary_that_only_dies_is_blamed():
    assert verdict({NO_SITE: (0, 20, 0)}, {"a": FINE})[0]
