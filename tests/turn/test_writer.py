import threading

import psycopg
import pytest

from models.records import Fetch, Link, Result
from tasks.policy.urls import request_digest
from tasks.system import clock


def pages(count, domain="a.test"):
    return [f"http://{domain}/{n}" for n in range(count)]


def finish(bench, lease, links=(), urgent=True, status=200, body=b""):
    """Plays one of the turn's threads."""
    url, _ = lease.buffer.take()
    found = [Link("test", lease.turn.domain, request_digest("GET", to), to, 1, None, url.url) for to in links]
    lease.buffer.report(Result(url, "done", fetch=Fetch(clock.now(), 0, {}, status), links=found, screenshot=body))
    bench.writer.ask(lease, urgent=urgent)


def test_a_claim_brings_the_limits_and_the_first_urls_and_a_doubled_message_nothing(bench, now):
    [message] = bench.dispatch(*pages(3), rate_limit="2/s")
    first = bench.join(message)
    bench.writer.commit_once()
    second = bench.join(message)
    bench.writer.commit_once()
    assert (first.buffer.ready, first.limiter.gap, first.is_over) == (3, 0.5, False)
    assert now() < first.limiter.valid_until < now() + bench.lease_seconds
    assert (second.buffer.ready, second.limiter, second.is_over) == (0, None, True)


def test_results_of_several_turns_wait_briefly_and_share_one_commit(bench, now):
    leases = bench.claim(*pages(2), *pages(2, "b.test"))
    began, commits = now(), len(bench.commits.durable)
    for lease in leases:
        finish(bench, lease, urgent=False)
    bench.writer.commit_once()
    assert now() - began == pytest.approx(0.05)
    assert len(bench.commits.durable) == commits + 1
    assert [lease.outcomes for lease in leases] == [{"done": 1}] * 2


def test_a_lone_turn_with_an_idle_thread_does_not_wait(bench, now):
    [lease], began = bench.claim(*pages(1)), now()
    finish(bench, lease, links=["http://a.test/next"])
    bench.writer.commit_once()
    assert now() == began
    assert lease.buffer.take()[0].url == "http://a.test/next"


def test_a_silent_turn_is_renewed_each_second_and_hears_of_a_pause(bench, now):
    [lease] = bench.claim(*pages(1))
    valid_until = lease.limiter.valid_until
    bench.sql("UPDATE crawls SET state = 'paused'")
    bench.writer.commit_once()
    assert lease.limiter.valid_until - valid_until == pytest.approx(1)
    assert lease.limiter.is_shut and lease.buffer.is_closed


def test_a_turn_whose_lease_was_taken_stores_nothing_and_stops(bench):
    [lease] = bench.claim(*pages(1))
    bench.sql("UPDATE engine.turns SET claim = gen_random_uuid()")
    finish(bench, lease, links=["http://a.test/next"])
    bench.writer.commit_once()
    assert lease.is_over and lease.limiter.is_shut and not lease.outcomes
    assert bench.states() == {"http://a.test/0": "leased"}


def test_a_turn_stops_when_the_database_has_lost_its_last_commit(bench):
    [lease] = bench.claim(*pages(1))
    bench.sql("UPDATE engine.turns SET expires_at = expires_at - interval '1 s'")
    bench.writer.commit_once()
    assert lease.is_over


def test_a_commit_whose_answer_is_lost_stores_once_and_loses_no_lease(bench):
    [lease] = bench.claim(*pages(1))
    finish(bench, lease, links=["http://a.test/next"])
    bench.commits.errors_after_commit.append(psycopg.OperationalError("the connection was lost"))
    bench.writer.commit_once()
    assert len(bench.sql("SELECT 1 FROM engine.fetches")) == 1
    assert (lease.buffer.ready, lease.buffer.held) == (1, 1)
    assert bench.states() == {"http://a.test/0": "done", "http://a.test/next": "leased"}


def test_a_result_that_postgres_refuses_fails_alone(bench):
    own, other = bench.claim(*pages(4), *pages(1, "b.test"))
    for status in (200, 200, 10**6, 200):
        finish(bench, own, status=status)
    finish(bench, other)
    bench.writer.commit_once()
    expected = dict.fromkeys([*pages(4), *pages(1, "b.test")], "done") | {"http://a.test/2": "store_refused"}
    assert bench.states() == expected
    assert (own.outcomes, own.is_over, own.buffer.held) == ({"done": 3, "failed": 1}, False, 0)


def test_threads_wait_while_too_many_bytes_await_their_commit(bench):
    [lease] = bench.claim(*pages(1))
    bench.writer.make_room(2 * 10**6)
    finish(bench, lease, body=bytes(2 * 10**6))
    (waiting := threading.Thread(target=bench.writer.make_room, args=(1,), daemon=True)).start()
    waiting.join(0.05)
    assert waiting.is_alive()
    bench.writer.commit_once()
    waiting.join(10)
    assert not waiting.is_alive()


def test_turns_divide_a_crawls_total_concurrency(bench):
    leases = bench.claim(*pages(8), *pages(8, "b.test"), concurrency=4, total_concurrency=5)
    bench.writer.commit_once()
    assert sorted(lease.limiter.concurrency for lease in leases) == [1, 4]
