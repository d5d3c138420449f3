import contextlib
import threading

import psycopg
import pytest

from models.database import Database
from models.queries.frontier import ending
from models.reasons import Reason
from models.records import Cookie, Fetch, HostState, Link, Result, RobotsFile, Root
from models.turn_messages import End, Handover
from tasks.policy.urls import request_digest
from tasks.system import clock
from tasks.turn import writer
from tests.support.waiting import until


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


def ask_to_end(bench, lease):
    """Plays the turn's first thread."""
    threading.Thread(target=lease.end, args=(0,), daemon=True).start()
    until(lambda: lease.buffer.is_closed)


def test_a_result_whose_row_a_user_holds_waits_alone_and_is_stored_later(bench, user):
    own, other = bench.claim(*pages(2), *pages(1, "b.test"))
    user.execute("UPDATE frontier SET priority = 1 WHERE url = 'http://a.test/0'")
    bench.writer.make_room(2 * 10**6)
    finish(bench, own, body=bytes(2 * 10**6)), finish(bench, own), finish(bench, other)
    ask_to_end(bench, own)
    for _ in range(5):
        bench.writer.commit_once()
    assert bench.states() == {"http://a.test/0": "leased", "http://a.test/1": "done", "http://b.test/0": "done"}
    assert (own.is_over, bench.writer._backlog_bytes) == (False, 0)
    user.commit()
    bench.writer.commit_once()
    assert (own.is_over, own.outcomes, bench.writer._backlog_bytes) == (True, {"done": 2}, 0)
    assert set(bench.states().values()) == {"done"}


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["time", "other turns", "another crawl"])
def test_a_turn_gives_up_its_domain_when_a_user_holds_its_urls_for_too_long(bench, user, now, cause):
    [lease] = bench.claim(*pages(3))
    user.execute("UPDATE frontier SET priority = 1 WHERE url <> 'http://a.test/2'")
    finish(bench, lease)
    ask_to_end(bench, lease)
    bench.writer.holder.others_wait = cause == "other turns"
    if cause == "another crawl":
        bench.sql("INSERT INTO engine.backlogs (domain, crawl, due_at) VALUES ('a.test', 'default', now())")
    bench.writer.commit_once()
    now.time += bench.lease_seconds if cause == "time" else 3
    bench.writer.commit_once()
    assert lease.is_over and not bench.sql("SELECT FROM engine.turns")
    assert bench.states() == dict(zip(pages(3), ["leased", "leased", "pending"], strict=True))
    user.rollback()
    with contextlib.closing(Database(bench.url)) as beat, beat.short_transaction() as connection:
        ending.hand_back_strays(connection)
    assert bench.sql("SELECT DISTINCT state, attempts, crashes FROM frontier") == [("pending", 0, 0)]


@pytest.mark.slow
@pytest.mark.parametrize("is_ahead", [False, True])
def test_a_page_is_not_done_before_its_spiders_request_for_a_locked_url(bench, user, is_ahead):
    own, other = bench.claim(*pages(1), *pages(1, "b.test"))
    link = Link("test", "a.test", request_digest("GET", url := "http://a.test/old"), url, 1, None, "")
    columns = "crawl, domain, digest, url, admitted, state, reason"
    values = "'test', 'a.test', %s, %s, true, 'skipped', 'not_reached'"
    bench.sql(f"INSERT INTO frontier ({columns}) VALUES ({values})", link.digest, url)
    bench.sql("UPDATE crawls SET spider = 'any'")
    bench.writer.commit_once()
    user.execute("UPDATE frontier SET priority = 1 WHERE url = %s", [url])
    (flushing := threading.Thread(target=own.buffer.flush, args=([link] * is_ahead,), daemon=True)).start()
    until(lambda: own.buffer._awaited)
    finish(bench, own, links=[url] * (not is_ahead)), finish(bench, other)
    bench.writer.commit_once()
    assert bench.states() == {"http://a.test/0": "leased", url: "not_reached", "http://b.test/0": "done"}
    assert flushing.is_alive()
    user.commit()
    bench.writer.commit_once()
    flushing.join(10)
    assert not flushing.is_alive()
    assert bench.states()["http://a.test/0"] == "done" and bench.states()[url] in ("pending", "leased")


@pytest.mark.slow
@pytest.mark.parametrize("search_seconds", [1, -1])
def test_whatever_else_postgres_refuses_is_left_out_alone(bench, monkeypatch, search_seconds):
    monkeypatch.setattr(writer, "_LONGEST_SEARCH", search_seconds)
    [lease] = bench.claim(*pages(2))
    bench.sql("ALTER TABLE frontier ADD CHECK (url NOT LIKE '%bad')")
    finish(bench, lease, links=["http://a.test/bad", "http://a.test/good"]), finish(bench, lease)
    message = lease.message

    def with_more(*, refresh):
        lease.message, findings = message, message(refresh=refresh).findings
        findings.cookies = [Cookie("a.test", True, "/", name, name, False, None) for name in ("\0", "good")]
        findings.robots = [RobotsFile("http://a.test", 200, "\0"), RobotsFile("https://a.test", 200, "good")]
        findings.host, findings.session = HostState(probe_url="\0"), {"problem": "\0"}
        findings.results[1].root = Root("a.test", "", "\0", False, False)
        return End(lease.turn, None, findings, handover=Handover(b"good", {"problem": "\0"}))

    lease.message = with_more
    until(lambda: bench.writer.commit_once() or lease.outcomes == {"done": 2})
    assert bench.states().keys() == {*pages(2), "http://a.test/good"}
    assert "http://a.test/bad" in bench.sql("SELECT detail FROM frontier WHERE url = 'http://a.test/0'")[0].detail
    assert bench.sql("SELECT value, content FROM engine.cookies, engine.robots") == [("good", "good")]
    assert lease.is_over == (search_seconds > 0)
    assert bench.sql("SELECT traps FROM engine.backlogs") == [(b"good" if lease.is_over else None,)]


def test_every_final_result_gets_a_revisit_and_ends_the_count_of_crashes(bench):
    [lease] = bench.claim(*pages(5))
    bench.sql("UPDATE crawls SET recrawl_seconds = 1000; UPDATE frontier SET crashes = 5, trials = 1")
    finish(bench, lease), finish(bench, lease, status=10**6)
    for state, reason in [("failed", Reason.INTERNAL_ERROR), ("failed", Reason.CRASHED), ("pending", Reason.TIMEOUT)]:
        lease.buffer.report(Result(lease.buffer.take()[0], state, reason, retry_in=60 if state == "pending" else None))
    bench.writer.commit_once()
    in_time = "revisit_at - now() BETWEEN '400 s' AND '500 s'"
    assert bench.sql(f"SELECT reason, {in_time}, crashes, trials FROM frontier ORDER BY url") == [
        (None, True, 0, 0),
        ("store_refused", True, 0, 0),
        ("internal_error", True, 0, 0),
        ("crashed", True, 5, 0),
        ("timeout", None, 5, 1),
    ]
