"""A clock that moves only when the code under test waits, and turns on a real database without a worker."""

import contextlib
import threading
import uuid
from types import SimpleNamespace

import pytest

from models.database import Database
from models.pipeline import PipelinedDatabase
from models.queries.scheduling import backlogs, fleet
from models.settings import Settings
from models.turn_messages import TurnId
from tasks.beat import admit
from tasks.beat.dispatch import Dispatcher
from tasks.politeness import limiter
from tasks.system import clock
from tasks.telemetry.attempts import AttemptRecorder
from tasks.turn import writer
from tasks.turn.lease import TurnLease
from tests.support.postgres import sql


class FakeClock:
    def __init__(self):
        self.time = 1000.0
        self.on_wait = lambda: None  # stands for what other threads do meanwhile

    def __call__(self):
        return self.time


@pytest.fixture
def now(monkeypatch):
    fake = FakeClock()

    class Condition(threading.Condition):
        def wait(self, timeout=None):
            if timeout is None:
                return super().wait()
            fake.time += max(timeout, 1e-9)
            super().wait(0)
            fake.on_wait()
            return False

    monkeypatch.setattr(clock, "now", fake)
    for module in (limiter, writer):
        monkeypatch.setattr(module, "threading", SimpleNamespace(Condition=Condition, get_ident=threading.get_ident))
    return fake


class Commits(PipelinedDatabase):
    """Notes whether each commit waited for the disk, and can lose the answer to one that succeeded."""

    def __init__(self, url):
        super().__init__(url)
        self.durable, self.errors_after_commit = [], []

    @contextlib.contextmanager
    def short_transaction(self, *, durable=True):
        with super().short_transaction(durable=durable) as connection:
            yield connection
        self.durable.append(durable)
        if self.errors_after_commit:
            raise self.errors_after_commit.pop()


class Bench:
    """The test plays beat, and the writer's thread."""

    lease_seconds = 36000

    def __init__(self, url):
        self.url, self.commits = url, Commits(url)
        self.writer = writer.Writer("worker", self.lease_seconds, 10**6, self.commits)
        self.recorder = AttemptRecorder(Settings(metrics=False), "worker")

    def sql(self, statement, *values):
        return sql(self.url, statement, *values)

    def states(self):
        return {row.url: row.reason or row.state for row in self.sql("SELECT url, state, reason FROM frontier")}

    def dispatch(self, *urls, **options):
        """Seeds the URLs, and returns the messages for their domains."""
        columns = {"name": "test", "rate_limit": "0", "timeout": 3600} | options
        places = ", ".join(["%s"] * len(columns))
        self.sql(
            f"INSERT INTO crawls ({', '.join(columns)}) VALUES ({places}) ON CONFLICT DO NOTHING", *columns.values()
        )
        self.sql("INSERT INTO frontier (crawl, url) SELECT 'test', unnest(%s::text[])", list(urls))
        messages = []
        with contextlib.closing(Database(self.url)) as database:
            with database.short_transaction() as connection:
                fleet.announce(connection, fleet.Presence("worker", None, 8, 8, None))
                admit.admit_seeds(connection)
                backlogs.fold_wakeups(connection)
            Dispatcher(database, messages.extend).dispatch()
        return sorted(messages)

    def join(self, message):
        """A lease without threads. It has asked for its claim."""

        def ask(*, urgent=True):
            self.writer.ask(lease, urgent=urgent)

        turn = TurnId(message.domain, message.token, str(uuid.uuid4()))
        lease = TurnLease(turn, message.queue, self.recorder, ask, on_commit=lambda: None)
        self.writer.join(lease)
        ask()
        return lease

    def claim(self, *urls, **options):
        leases = [self.join(message) for message in self.dispatch(*urls, **options)]
        self.writer.commit_once()
        return leases


@pytest.fixture
def bench(database, now):
    own = Bench(database)
    yield own
    own.commits.close()
