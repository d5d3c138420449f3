"""Workers, beat and the reaper on connections of their own, with transactions that are open at the same time."""

import contextlib
import itertools
import queue
import random
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from models.database import Database
from models.queries.frontier import ending
from models.queries.frontier.commit import add_links, commit
from models.queries.scheduling import backlogs, fleet
from models.records import Fetch, Link, Result
from models.turn_messages import Claim, End, Findings, Progress, TurnId
from tasks.beat import admit, link_updates
from tasks.beat.dispatch import Dispatcher
from tasks.policy.urls import request_digest
from tasks.system import clock
from tests.support.postgres import sql
from tests.support.waiting import until


def link_to(url):
    return Link("default", url.split("/")[2], request_digest("GET", url), url, 1, None, "")


def done(lease, *urls):
    return Result(lease, "done", fetch=Fetch(clock.now(), 0, {}, 200), links=[*map(link_to, urls)])


def send(connection, *messages):
    return commit(connection, "worker", 3600, messages, clock.now)


def claim_of(message):
    return Claim(TurnId(message.domain, message.token, str(uuid.uuid4())), message.queue, [message.domain])


def tick(beat, publish):
    for step in (admit.admit_seeds, link_updates.apply_link_updates, ending.reap, backlogs.fold_wakeups):
        with beat.short_transaction() as connection:
            step(connection)
    with beat.short_transaction() as connection:
        fleet.announce(connection, fleet.Presence("worker", None, 8, 8, None))
    Dispatcher(beat, publish).dispatch()


@pytest.fixture
def connect(database):
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(contextlib.closing(Database(database)))


@pytest.fixture
def threads(connect):
    with ThreadPoolExecutor(8) as pool:
        yield pool


@pytest.fixture
def two_turns(database, connect):
    """Each with the lease on its seed."""
    sql(database, "INSERT INTO frontier (url) VALUES ('http://a.test/'), ('http://b.test/')")
    tick(beat := connect(), (messages := []).extend)
    claims = [claim_of(message) for message in sorted(messages)]
    with beat.short_transaction() as connection:
        replies = send(connection, *claims)
    return [(claim.turn, replies[claim.turn.claim].leases[0]) for claim in claims]


def report(worker, turn, result):
    with worker.short_transaction() as connection:
        return send(connection, Progress(turn, None, Findings([result])))


def blocked(database):
    statement = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    return len(sql(database, statement))


def test_commits_that_find_the_same_links_in_opposite_orders_do_not_deadlock(database, connect, threads, two_turns):
    """A third holds the middle link, so that both are halfway through theirs when it lets go."""
    urls = [f"http://{name}.test/" for name in "xyz"]
    with connect().short_transaction() as connection:
        add_links(connection, [link_to(urls[1])], set(), set())
        commits = [
            threads.submit(report, connect(), turn, done(lease, *urls[::order]))
            for (turn, lease), order in zip(two_turns, (1, -1), strict=True)
        ]
        until(lambda: blocked(database) == 2)
    assert all(own.result(30) for own in commits)
    assert Counter(row.state for row in sql(database, "SELECT state FROM frontier")) == {"done": 2, "pending": 3}


def test_a_commit_that_waits_for_a_link_has_not_yet_locked_its_own_page(database, connect, threads, two_turns):
    """The commit that it waits for may link to that page."""
    (turn, lease), url = two_turns[0], "http://x.test/"
    with connect().short_transaction() as connection:
        add_links(connection, [link_to(url)], set(), set())
        waiting = threads.submit(report, connect(), turn, done(lease, url))
        until(lambda: blocked(database))
        is_free = sql(database, "SELECT 1 FROM frontier WHERE url = %s FOR UPDATE SKIP LOCKED", lease.url)
    assert waiting.result(30)
    assert is_free


def test_a_commit_that_waits_behind_the_reaper_stores_nothing(database, connect, threads, two_turns):
    turn, lease = two_turns[0]
    sql(database, "UPDATE engine.turns SET expires_at = now() WHERE domain = %s", turn.domain)
    with connect().short_transaction() as connection:
        assert [reaped.domain for reaped in ending.reap(connection)] == [turn.domain]
        late = threads.submit(report, connect(), turn, done(lease, "http://x.test/"))
        until(lambda: blocked(database))
    assert late.result(30) == {}
    rows = sql(database, "SELECT url, state, crashes FROM frontier ORDER BY url")
    assert rows == [("http://a.test/", "pending", 1), ("http://b.test/", "leased", 0)]


def test_the_reaper_leaves_a_turn_that_is_committing(database, connect, two_turns):
    turn, lease = two_turns[0]
    sql(database, "UPDATE engine.turns SET expires_at = now() WHERE domain = %s", turn.domain)
    with connect().short_transaction() as connection, connect().short_transaction() as beat:
        send(connection, Progress(turn, None, Findings([done(lease)])))
        assert ending.reap(beat) == []
    assert sql(database, "SELECT state FROM frontier WHERE url = %s", lease.url) == [("done",)]


def test_two_workers_cannot_both_take_the_last_of_a_total_concurrency(database, connect, threads, two_turns):
    sql(database, "UPDATE crawls SET total_concurrency = 5; INSERT INTO engine.controls VALUES ('default')")
    (first, _), (second, _) = two_turns

    def ask(connection, turn):
        return send(connection, Progress(turn, None, Findings(), threads_wanted=4))[turn.claim].threads

    def ask_elsewhere(worker):
        with worker.short_transaction() as connection:
            return ask(connection, second)

    with connect().short_transaction() as connection:
        assert ask(connection, first) == 4
        later = threads.submit(ask_elsewhere, connect())
        until(lambda: blocked(database) or later.done())
    assert later.result(30) == 1


DOMAINS, PAGES = 6, 25
URLS = [f"http://{domain}.test/{page}" for domain in range(DOMAINS) for page in range(PAGES)]


def links_of(url):
    """The next page makes each one reachable, and the others make commits collide."""
    return [URLS[(URLS.index(url) + 1) % len(URLS)], *random.Random(url).sample(URLS, 6)]


class Workers:
    """They commit several turns together, send some commits twice, and let leases run out under their hands."""

    def __init__(self, database):
        self.database, self.messages, self.is_over = database, queue.Queue(), threading.Event()
        self.spans, self.lost_leases = [], 0

    def run(self, worker, seed):
        chance, held = random.Random(seed), {}
        while not self.is_over.is_set():
            batch = [self.next_message(turn, leases, chance) for turn, leases in held.items()]
            with contextlib.suppress(queue.Empty):
                batch += [claim_of(self.messages.get(block=not held, timeout=0.05))] if len(held) < 2 else []
            for is_repeat in [False, True][: 1 + (chance.random() < 0.2)] if batch else []:
                with worker.short_transaction() as connection:
                    began = time.monotonic()
                    replies = commit(connection, "worker", 3600, batch, clock.now, repeated=is_repeat)
                    self.spans.append((began, time.monotonic()))
                for message in batch:
                    reply, known = replies.get(message.turn.claim), held.pop(message.turn, {})
                    if reply and not isinstance(message, End):
                        held[message.turn] = known | {lease.url: lease for lease in reply.leases}
                    self.lost_leases += not reply and isinstance(message, Progress)
            if held and chance.random() < 0.2:
                sql(self.database, "UPDATE engine.turns SET expires_at = now() WHERE domain = %s", min(held).domain)
                with worker.short_transaction() as connection:
                    ending.reap(connection)

    def next_message(self, turn, leases, chance):
        results = [done(leases.pop(url), *links_of(url)) for url in list(leases)[:2]]
        if results and chance.random() < 0.9:
            return Progress(turn, None, Findings(results), urls_wanted=2, refresh=chance.random() < 0.3)
        return End(turn, None, Findings(results))


def test_nothing_is_lost_or_stored_twice_and_nothing_deadlocks_when_commits_overlap(database, connect, threads):
    sql(database, "INSERT INTO frontier (url) SELECT unnest(%s::text[])", URLS[::PAGES])
    workers, beat = Workers(database), connect()
    running = [threads.submit(workers.run, connect(), seed) for seed in range(3)]

    def is_finished():
        tick(beat, lambda turns: [workers.messages.put(turn) for turn in turns * 2])
        is_open = sql(database, "SELECT 1 FROM frontier WHERE state IN ('pending', 'leased') LIMIT 1")
        return not is_open or any(worker.done() for worker in running)

    try:
        until(is_finished)
    finally:
        workers.is_over.set()
    for worker in running:
        worker.result(30)

    stored = sql(database, "SELECT url, state FROM engine.fetches JOIN frontier USING (crawl, domain, digest)")
    assert sorted(stored) == sorted((url, "done") for url in URLS)
    tallies = sql(database, "SELECT state, sum(urls) FROM engine.tallies GROUP BY 1 HAVING sum(urls) <> 0")
    assert tallies == [("done", len(URLS))]
    spans = sorted(workers.spans)
    assert any(later[0] < earlier[1] for earlier, later in itertools.pairwise(spans))
    assert workers.lost_leases
