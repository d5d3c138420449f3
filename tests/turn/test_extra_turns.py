import contextlib

import pytest

from models.database import Database
from models.queries.frontier import ending
from models.queries.frontier.leasing import NewTurn
from models.queries.scheduling import fleet, shared_domains
from models.records import Fetch, Result, Times
from tests.support.waiting import until

PAGES = [f"http://a.test/{n}" for n in range(100)]


def process(bench, lease, waited, processed):
    for _ in range(8):
        times = Times(taken=1, reported=1 + waited + processed)
        lease.buffer.report(Result(lease.buffer.take()[0], "done", fetch=Fetch(1, waited, {}), times=times))
    bench.writer.commit_once()
    bench.writer.commit_once()


def help_from(bench, name="other", queues=None):
    worker = fleet.Presence(name, queues, 8, 8, None)
    with contextlib.closing(Database(bench.url)) as database, database.short_transaction() as connection:
        fleet.announce(connection, worker)
        return shared_domains.add_extra_turn(connection, worker, 60)


@pytest.mark.parametrize(("waited", "processed", "is_helped"), [(0.1, 0.2, True), (0.2, 0.1, False), (0, 0.01, False)])
def test_a_turn_gets_help_only_if_its_pages_are_slow_to_process(bench, waited, processed, is_helped):
    [lease] = bench.claim(*PAGES)
    process(bench, lease, waited, processed)
    assert bool(help_from(bench)) == is_helped


def test_each_other_worker_that_serves_the_domain_helps_once(bench):
    process(bench, *bench.claim(*PAGES), 0, 1)
    helpers = [("worker", None), ("other", ["europe"]), ("other", None), ("other", None), ("third", None)]
    assert [bool(help_from(bench, *helper)) for helper in helpers] == [False, False, True, False, True]


@pytest.mark.parametrize(
    ("pages", "options"), [(50, {}), (100, {"max_pages_per_domain": 90}), (100, {"total_concurrency": 8})]
)
def test_a_short_backlog_or_a_limit_that_one_turn_counts_gets_no_help(bench, pages, options):
    process(bench, *bench.claim(*PAGES[:pages], **options), 0, 1)
    assert help_from(bench) is None


def test_an_extra_turn_ends_when_its_address_is_crowded_and_its_pages_count(bench):
    process(bench, *bench.claim(*PAGES), 0, 1)
    name, token, queue = help_from(bench)
    extra = bench.join(NewTurn("test", name, token, queue))
    bench.writer.commit_once()
    assert (extra.buffer.ready, extra.limiter.is_alone, extra.limiter.is_shut) == (8, False, False)
    bench.sql("UPDATE engine.turns SET address_crowded = true WHERE domain = 'a.test'")
    until(lambda: bench.writer.commit_once() or extra.limiter.is_shut, 5)

    bench.sql("UPDATE engine.turns SET pages = 5, expires_at = now()")
    with contextlib.closing(Database(bench.url)) as database, database.short_transaction() as connection:
        ending.reap(connection)
    assert bench.sql("SELECT pages FROM engine.backlogs") == [(10,)]
    assert "leased" not in bench.states().values()
