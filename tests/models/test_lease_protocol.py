"""Drives the real lease statements through random interleavings of beat, workers and users."""

import contextlib
import threading
import uuid
from collections import Counter
from dataclasses import dataclass, field

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from sqlalchemy import text

from models.database import DATABASE_ERRORS, Database
from models.queries.frontier import ending
from models.queries.frontier.commit import commit
from models.queries.scheduling import backlogs, fleet
from models.records import Fetch, Link, Result
from models.turn_messages import Claim, End, Findings, Progress, TurnId
from tasks.beat import admit, finish, link_updates
from tasks.beat.dispatch import Dispatcher
from tasks.policy.urls import request_digest
from tasks.system import clock
from tests.support.postgres import sql
from tests.support.waiting import until

DOMAINS = ["a.test", "b.test", "c.test"]
CAP = 6
PAGES = st.tuples(st.sampled_from(DOMAINS), st.integers(0, 4))
ANY = st.integers(0, 1000)
TABLES = ["frontier", *(f"engine.{name}" for name in ("turns", "backlogs", "wakeups", "tallies", "fetches"))]


def href(page):
    return "http://{}/{}".format(*page)


@dataclass
class Holder:
    """A worker's belief that it has a turn. It may be wrong."""

    crawl: str
    domain: str
    token: str
    claim: str = field(default_factory=lambda: str(uuid.uuid4()))
    leases: dict = field(default_factory=dict)

    @property
    def turn(self):
        return TurnId(self.domain, self.token, self.claim)

    def claiming(self, queue):
        return Claim(self.turn, queue, [self.domain], urls_wanted=2)

    def progress(self, *results):
        return Progress(self.turn, None, Findings(list(results)), urls_wanted=2)

    def ending(self):
        return End(self.turn, None, Findings())


class Frontier(RuleBasedStateMachine):
    def __init__(self, database):
        super().__init__()
        self.database = database
        self.messages, self.holders, self.claimed = [], [], set()
        self.expected, self.stored = set(), Counter()
        self.dispatcher = Dispatcher(database, self.messages.extend)
        for table in TABLES:
            self.sql(f"DELETE FROM {table}")

    def sql(self, statement, **values):
        with self.database.transaction() as connection:
            result = connection.execute(text(statement), values)
            return result.all() if result.returns_rows else None

    def step(self, function, *arguments):
        with self.database.short_transaction() as connection:
            return function(connection, *arguments)

    def send(self, holder, message, repeated=False):
        with self.database.short_transaction() as connection:
            reply = commit(connection, "worker", 3600, [message], clock.now, repeated=repeated).get(holder.claim)
        if reply:
            holder.leases |= {lease.url: lease for lease in reply.leases}
        return reply

    @rule(crawl=st.sampled_from(["free", "capped"]), page=PAGES)
    def insert_seed(self, crawl, page):
        self.sql("INSERT INTO frontier (crawl, url) VALUES (:crawl, :url)", crawl=crawl, url=href(page))
        self.expected.add((crawl, href(page)))

    @rule()
    def fold(self):
        self.step(backlogs.fold_wakeups)
        self.step(backlogs.fold_tallies)

    @rule()
    def tick(self):
        self.step(fleet.announce, fleet.Presence("worker", None, 8, 8, None))
        for step in (admit.admit_seeds, backlogs.fold_wakeups):
            self.step(step)
        finish.review_crawls(lambda _, step: self.step(step))
        self.dispatcher.dispatch()
        self.sql("UPDATE engine.turns SET expires_at = now() + '1 hour'")  # only `expire` ends a lease

    @precondition(lambda self: self.messages)
    @rule(which=ANY, doubled=st.booleans())
    def deliver(self, which, doubled):
        message = self.messages[which % len(self.messages)]
        if not doubled:
            self.messages.remove(message)
        holder = Holder(message.crawl, message.domain, message.token)
        if self.send(holder, holder.claiming(message.queue)):
            [(claimed,)] = self.sql("SELECT token FROM engine.turns WHERE domain = :domain", domain=holder.domain)
            assert claimed not in self.claimed
            self.claimed.add(claimed)
            self.holders.append(holder)

    @precondition(lambda self: self.holders)
    @rule(which=ANY, links=st.lists(PAGES, max_size=3), fails=st.booleans(), repeated=st.booleans())
    def report(self, which, links, fails, repeated):
        holder = self.holders[which % len(self.holders)]
        if not holder.leases:
            self.send(holder, holder.progress())
            return
        lease = holder.leases.pop(min(holder.leases))
        found = [Link(holder.crawl, to[0], request_digest("GET", href(to)), href(to), 1, None, "") for to in links]
        result = Result(lease, "done", fetch=Fetch(clock.now(), 0, {}, 200), links=found)
        if fails:
            result = Result(lease, "pending", charged=True, retry_in=0)
        if self.send(holder, holder.progress(result)) and not fails:
            self.stored[holder.crawl, lease.url] += 1
            self.expected |= {(holder.crawl, link.url) for link in found}
        if repeated:
            self.send(holder, holder.progress(result), repeated=True)

    @precondition(lambda self: self.holders)
    @rule(which=ANY)
    def end(self, which):
        holder = self.holders[which % len(self.holders)]
        self.send(holder, holder.ending())

    @rule(domain=st.sampled_from(DOMAINS))
    def expire(self, domain):
        self.sql("UPDATE engine.turns SET expires_at = now() - interval '1 s' WHERE domain = :domain", domain=domain)
        self.step(ending.reap)

    @invariant()
    def each_result_is_stored_once(self):
        rows = self.sql("SELECT crawl, url FROM engine.fetches JOIN frontier USING (crawl, domain, digest)")
        assert Counter(map(tuple, rows)) == self.stored
        assert set(self.stored.values()) <= {1}
        assert sum(crawl == "capped" for crawl, _ in self.stored) <= CAP

    @invariant()
    def each_leased_url_has_its_turn(self):
        assert not self.sql("""
            SELECT 1 FROM frontier f LEFT JOIN engine.turns t USING (crawl, domain, token)
            WHERE (f.state = 'leased') <> (t.token IS NOT NULL)""")

    @invariant()
    def the_tallies_are_exact(self):
        counted = self.sql("SELECT crawl, state, count(*) FROM frontier GROUP BY 1, 2")
        tallied = self.sql("SELECT crawl, state, sum(urls) FROM engine.tallies GROUP BY 1, 2 HAVING sum(urls) <> 0")
        assert set(counted) == set(tallied)

    def teardown(self):
        """Whatever has happened, every worker now dies, and healthy ones finish the crawl."""
        for domain in DOMAINS:
            self.expire(domain)
        for _ in range(40):
            self.messages.clear()
            self.holders.clear()
            self.tick()
            while self.messages:
                self.deliver(0, doubled=False)
            for number, holder in enumerate(self.holders):
                while holder.leases:
                    self.report(number, [], fails=False, repeated=False)
                self.end(number)
            if not self.sql("SELECT 1 FROM frontier WHERE state IN ('pending', 'leased')"):
                break
        rows = self.sql("SELECT crawl, url, coalesce(reason, state) AS outcome FROM frontier")
        assert {(row.crawl, row.url) for row in rows} == self.expected
        assert {row.outcome for row in rows if row.crawl == "free"} <= {"done"}
        capped = [row.outcome for row in rows if row.crawl == "capped"]
        assert sorted(capped) == (["done"] * CAP + ["max_pages"] * 15)[: len(capped)]
        self.each_result_is_stored_once()


def test_a_url_that_arrives_while_its_domains_turn_ends_is_not_forgotten(database):
    beat, worker = Frontier(Database(database)), Database(database)
    beat.insert_seed("free", ("a.test", 0))
    beat.tick()
    beat.deliver(0, doubled=False)
    beat.report(0, [], fails=False, repeated=False)
    beat.insert_seed("free", ("a.test", 1))
    [holder] = beat.holders

    def end_turn():
        with worker.short_transaction() as connection:
            commit(connection, "worker", 3600, [holder.ending()], clock.now)

    ending = threading.Thread(target=end_turn)
    with beat.database.short_transaction() as connection:
        admit.admit_seeds(connection)
        backlogs.fold_wakeups(connection)
        ending.start()
        until(lambda: sql(database, "SELECT FROM pg_locks WHERE NOT granted"))
    ending.join()
    beat.tick()
    assert [message.domain for message in beat.messages] == ["a.test"]


def test_a_message_that_outlived_its_turn_claims_the_next_one_on_its_queue(database):
    beat = Frontier(Database(database))
    beat.insert_seed("free", ("a.test", 0))
    beat.tick()
    beat.expire("a.test")
    beat.tick()
    stale = beat.messages[0]
    late = Holder(stale.crawl, stale.domain, stale.token)
    assert not beat.send(late, late.claiming("another"))
    beat.deliver(0, doubled=False)
    beat.deliver(0, doubled=False)
    assert [list(holder.leases) for holder in beat.holders] == [["http://a.test/0"]]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("other_is_redirect", [False, True])
def test_a_redirect_keeps_its_address_beside_another_link_to_the_same_url(database, order, other_is_redirect):
    """The two have one digest, as when the crawl ignores `sid`."""
    beat = Frontier(Database(database))
    beat.insert_seed("free", ("a.test", 0))
    beat.tick()
    beat.deliver(0, doubled=False)
    [holder] = beat.holders
    [lease] = holder.leases.values()
    target = f"{lease.url}?sid=1"
    links = [
        Link("free", "a.test", lease.digest, url, 0, None, "", redirected=redirected)
        for url, redirected in [(lease.url, other_is_redirect), (target, True)][::order]
    ]
    fetch = Fetch(clock.now(), 0, {}, 302, location=target)
    beat.send(holder, holder.progress(Result(lease, "done", fetch=fetch, links=links)))
    beat.step(link_updates.apply_link_updates)
    assert beat.sql("SELECT url, state FROM frontier") == [(target, "pending")]


@pytest.mark.slow
def test_a_beat_that_freezes_just_after_begin_loses_the_lead(database):
    def leads(beat):
        with beat.transaction() as connection:
            return fleet.try_to_lead(connection, "beat", 1)

    frozen, standby = Database(database), Database(database)
    assert leads(frozen)
    with contextlib.suppress(*DATABASE_ERRORS), frozen.transaction() as connection:
        connection.execute(text("SELECT"))
        until(lambda: leads(standby), 10)


@pytest.mark.slow
def test_nothing_is_lost_or_stored_twice_in_any_interleaving(database):
    connection = Database(database)
    with connection.transaction() as transaction:
        transaction.execute(text(f"INSERT INTO crawls (name, max_pages) VALUES ('free', NULL), ('capped', {CAP})"))
    run_state_machine_as_test(
        seed(20261225)(lambda: Frontier(connection)),
        settings=settings(
            max_examples=60,
            stateful_step_count=60,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
    connection.close()
