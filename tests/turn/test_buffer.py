import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from models.records import Fetch, Lease, Link, Result, Times
from tasks.politeness.limiter import TurnOver
from tasks.turn.buffer import UrlBuffer
from tests.support.waiting import until

A, B, C = (Lease(name, f"http://a.test/{name}") for name in "abc")
LINK = Link("test", "a.test", "d", "http://a.test/d", 1, None, A.url)


@pytest.fixture
def asked():
    return threading.Event()


@pytest.fixture
def buffer(now, asked):
    return UrlBuffer(asked.set)


@pytest.fixture
def threads(buffer):
    with ThreadPoolExecutor() as pool:
        yield pool
        buffer.close(abandon=True)


def visit(buffer, now, links=()):
    lease, _ = buffer.take()
    buffer.report(result := Result(lease, "done", fetch=Fetch(0, 0, {}), links=[*links], times=Times(reported=now())))
    return result


def commit(buffer, *leases):
    collected = buffer.collect(2, 0)
    buffer.settle(collected.results, list(leases))
    return collected


def test_urls_come_in_the_order_of_their_leases_and_with_their_times(buffer, now):
    commit(buffer, A, B)
    now.time += 5
    commit(buffer, C)
    assert [buffer.take() for _ in range(3)] == [(A, now() - 5), (B, now() - 5), (C, now())]


def test_leases_that_come_again_are_not_visited_twice(buffer, now):
    commit(buffer, A, B)
    buffer.take()
    commit(buffer, A, B, C)
    assert (buffer.ready, buffer.held) == (2, 3)


@pytest.mark.parametrize("leased", [[], [B]])
def test_an_idle_thread_waits_for_the_commit_that_may_bring_more(buffer, now, threads, leased):
    commit(buffer, A)
    visit(buffer, now)
    taking = threads.submit(buffer.take)
    until(lambda: buffer.unserved == -1)
    commit(buffer, *leased)
    assert taking.result(10) == ((B, now()) if leased else None)
    assert buffer.is_closed == (not leased)


def test_a_closed_buffer_gives_out_and_asks_for_nothing_but_keeps_its_results(buffer, now):
    commit(buffer, A, B)
    result = visit(buffer, now)
    buffer.close()
    assert buffer.take() is None
    collected = buffer.collect(2, 0)
    assert (collected.results, collected.urls_wanted) == ([result], 0)


def test_it_leases_further_ahead_the_faster_the_domain_is(buffer, now):
    commit(buffer, A, B, C)
    assert buffer.collect(8, 0).urls_wanted == 16 - 3
    assert buffer.collect(8, 0.5).urls_wanted == 4 - 3
    visit(buffer, now)
    assert buffer.collect(8, 0).urls_wanted == 16 + 3 - 2


def test_a_flush_returns_only_when_a_later_collection_is_committed_whole(buffer, now, threads, asked):
    commit(buffer, A, B)
    buffer.collect(2, 0)
    first, second = visit(buffer, now), visit(buffer, now)
    buffer.suspect = C.digest
    flushing = threads.submit(buffer.flush, [LINK])
    assert asked.wait(10)
    buffer.settle([], [])
    assert not wait([flushing], 0.05).done
    assert buffer.collect(2, 0)[:3] == ([first, second], [LINK], C.digest)
    buffer.settle([first], [])
    assert not wait([flushing], 0.05).done
    buffer.settle([second], [])
    flushing.result(10)


def test_a_flush_ends_with_the_lease(buffer, threads, asked):
    flushing = threads.submit(buffer.flush, [LINK])
    assert asked.wait(10)
    buffer.close(abandon=True)
    with pytest.raises(TurnOver):
        flushing.result(10)


def test_links_go_ahead_once_and_stay_with_their_result(buffer, now):
    commit(buffer, A)
    visit(buffer, now, [LINK])
    assert [buffer.links_ahead(1), buffer.links_ahead(1)] == [[LINK], []]
    assert commit(buffer).results[0].links == [LINK]


@pytest.mark.parametrize("obstacle", ["other URLs", "many links", "overdue", "suspect"])
def test_links_do_not_go_ahead_where_a_full_commit_is_better(buffer, now, obstacle):
    commit(buffer, A, *[B] * (obstacle == "other URLs"))
    visit(buffer, now, [LINK] * (101 if obstacle == "many links" else 1))
    now.time += 2 * (obstacle == "overdue")
    buffer.suspect = A.digest if obstacle == "suspect" else None
    assert buffer.links_ahead(1) == []
