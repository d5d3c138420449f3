import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from models.database import Database
from pgcrawl import status, why
from tasks.politeness.limiter import TurnOver
from tests.support.waiting import until

ADDRESS = "192.0.2.1"  # no request is made


def claim(bench, count, **options):
    leases = bench.claim(*(f"http://{n}.test/{page}" for n in range(count) for page in range(4)), **options)
    assert len(leases) == count
    return leases


def use(bench, *leases, address=ADDRESS):
    for lease in leases:
        lease.limiter.use_address(address)
    bench.writer.commit_once()


def test_a_domain_that_has_its_address_to_itself_keeps_its_own_limits_without_asking(bench, now):
    first, second = claim(bench, 2, concurrency=40, address_rate_limit="1/s", rate_limit="100/s")
    use(bench, first)
    use(bench, second, address="192.0.2.2")
    began = now()
    for _ in range(5):
        first.limiter.acquire()
    assert (first.limiter.concurrency, second.limiter.concurrency) == (40, 40)
    assert now() - began == pytest.approx(0.04)


def test_domains_divide_the_concurrency_and_the_rest_come_back_one_by_one(bench):
    leases = claim(bench, 6, address_concurrency=5)
    use(bench, *leases)
    assert sorted(lease.limiter.concurrency for lease in leases) == [0, 0, 0, 1, 2, 2]
    refused = [lease.limiter for lease in leases if not lease.limiter.concurrency]
    assert len({limiter.address_share.rest for limiter in refused}) == 3
    with pytest.raises(TurnOver):
        refused[0].acquire(patient=True)
    bench.writer.commit_once()
    assert all(lease.limiter.is_contested for lease in leases)


def test_a_domain_that_is_turned_away_rests_without_spending_its_time_budget(bench):
    first, second = claim(bench, 2, address_concurrency=2)
    use(bench, first)
    bench.sql("UPDATE engine.addresses SET next_turn_at = now() + '5 min'")
    use(bench, second)
    with ThreadPoolExecutor() as threads:
        ending = threads.submit(second.end, 0)
        until(lambda: bench.writer.commit_once() or ending.done())
    statement = (
        "SELECT not_before > now() + '4 min' AS rests, seconds < 60 AS free FROM engine.backlogs WHERE domain = %s"
    )
    assert bench.sql(statement, second.turn.domain) == [(True, True)]


def test_a_newcomer_waits_until_the_first_domain_knows_that_it_is_not_alone(bench):
    first, second, third = claim(bench, 3, rate_limit="5/s")
    use(bench, first)
    use(bench, second)
    assert (first.limiter.is_crowded, second.limiter.is_shut) == (False, True)
    bench.writer.commit_once()
    use(bench, third)
    assert (first.limiter.is_crowded, third.limiter.concurrency) == (True, 2)


@pytest.mark.parametrize(
    ("options", "gap"),
    [
        ({"rate_limit": "1/s"}, 0.22),
        ({"rate_limit": "10/s"}, 0.1),
        ({"rate_limit": "1/s", "total_rate_limit": "4/s"}, 0.25),
    ],
    ids=["the address's rate", "never stricter than the domain's", "under a total rate"],
)
def test_the_domains_time_slots_are_evenly_spaced(bench, options, gap):
    leases = claim(bench, 4, address_rate_limit="5/s", **options)
    use(bench, *leases)
    for lease in leases:
        lease.limiter._wants_slot = True
    bench.writer.commit_once()
    slots = sorted(slot for lease in leases for slot in lease.limiter._time_slots)
    assert [later - earlier for earlier, later in itertools.pairwise(slots)] == pytest.approx([gap] * 3)


def test_status_and_why_name_the_address(bench):
    leases = claim(bench, 3, address_concurrency=2)
    use(bench, *leases)
    bench.sql("UPDATE engine.addresses SET next_turn_at = now() + '1 min'")
    bench.sql("UPDATE frontier SET state = 'pending', token = NULL")
    with contextlib.closing(Database(bench.url)) as database, database.transaction() as connection:
        connection.exec_driver_sql("SELECT pg_advisory_lock(x'70676362'::int)")  # beat's
        [crawl] = status.snapshot(connection, "test")["crawls"]
        [story] = why.stories(connection, "http://0.test/0")
    assert crawl["bottleneck"]["code"] == "address_limits"
    assert ADDRESS in crawl["bottleneck"]["explanation"] and ADDRESS in story.facts[0]
