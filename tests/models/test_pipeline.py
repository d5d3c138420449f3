import contextlib

import psycopg
import pytest
from sqlalchemy import text

from models.database import is_refusal
from models.pipeline import PipelinedDatabase
from models.settings import get_settings
from tests.support.postgres import sql
from tests.support.waiting import until

ADD = text("INSERT INTO domains (name) VALUES (:name)")
LENGTH = text("SELECT length(CAST(:data AS bytea)) AS size, current_setting('synchronous_commit') AS waits")


@pytest.fixture
def writer(database):
    with contextlib.closing(PipelinedDatabase(database)) as own:
        yield own


def test_an_error_in_a_statement_that_nobody_waited_for_undoes_all(database, writer):
    with pytest.raises(psycopg.Error) as caught, writer.short_transaction() as connection:
        for name in ("a.test", "NOT A HOST", "b.test"):
            connection.execute(ADD, {"name": name})
    assert is_refusal(caught.value)
    with writer.short_transaction() as connection:
        connection.execute(ADD, {"name": "c.test"})
    assert sql(database, "SELECT name FROM domains") == [("c.test",)]


def test_large_values_arrive_and_only_the_transaction_that_asks_skips_the_disk(writer):
    for durable, waits in ((False, "off"), (True, "on")):
        with writer.short_transaction(durable=durable) as connection:
            answers = [connection.execute(LENGTH, {"data": bytes(size)}) for size in (0, 20_000_000, 1)]
            assert [(row.size, row.waits) for answer in answers for row in answer.all()] == [
                (size, waits) for size in (0, 20_000_000, 1)
            ]


def test_a_writer_that_stops_between_two_statements_loses_its_locks(database, writer, monkeypatch):
    monkeypatch.setattr(get_settings(), "lease_seconds", 1.5)
    holders = "SELECT FROM pg_locks l JOIN pg_database d ON d.oid = database WHERE datname = current_database()"
    holders += " AND relation = 'domains'::regclass"
    with pytest.raises(psycopg.Error), writer.short_transaction() as connection:
        connection.execute(ADD, {"name": "a.test"})
        connection.execute(text("SELECT 1")).all()
        connection.execute(LENGTH, {"data": bytes(100_000)})
        until(lambda: not sql(database, holders), 20)
    assert sql(database, "SELECT FROM domains") == []
