import contextlib

import pytest

from models.database import Database
from models.queries.admin import crawls
from models.queries.storage import site_templates
from models.settings import get_settings
from tasks.extract.template import LEAST_PAGES, Template
from tasks.maintain import templates
from tasks.maintain.templates import Templates
from tests.support.postgres import sql
from tests.support.stored import store

HOME = ("a.test", "http://a.test/")


def pages(numbers, design="old", site="a.test"):
    menu = "".join(f"<li><a href='/{design}{n}'>Section {n} of the {design} site</a>" for n in range(8))
    frame = f"<div class={design}><ul>{menu}</ul><p>All that this {design} site says is true.</div>"
    return {f"http://{site}/{n}": f"{frame}<div><h1>Page {n}</h1><p>This is what page {n} says.</div>" for n in numbers}


@pytest.fixture
def connection(database):
    with contextlib.closing(Database(database)) as own:
        yield own


@pytest.fixture
def fresh(connection):
    return lambda: Templates(connection, "default")


def versions(database):
    return sql(database, "SELECT site, version, run, cardinality(sample) FROM engine.templates ORDER BY 1, 2")


def test_a_site_is_a_host_and_a_port_with_enough_distinct_bodies(database, fresh):
    copies = dict.fromkeys(pages(range(10), site="b.test"), *pages([0]).values())
    store(database, pages(range(10)) | pages(range(LEAST_PAGES - 1), site="a.test:81") | copies)
    for expected in ([], ["a.test", "b.test"]):
        (own := fresh()).expect(expected)
        assert own.current(*HOME) != Template()
        assert own.current("a.test", "http://a.test:81/") == own.current("b.test", "http://b.test/") == Template()
    assert versions(database) == [("a.test", 1, 1, 10)]


def test_a_growing_site_is_sampled_when_it_doubles_and_when_the_run_ends(database, fresh):
    sql(database, "UPDATE crawls SET state = 'running'")
    for size, sampled in ((10, 10), (19, 10), (20, 20), (25, 20)):
        store(database, pages(range(size)))
        fresh().current(*HOME)
        assert versions(database) == [("a.test", 1, 1, sampled)]
    sql(database, "UPDATE crawls SET state = 'finished'")
    fresh().current(*HOME)
    assert versions(database) == [("a.test", 1, 1, 25)]


@pytest.mark.parametrize("was_exported", [True, False])
def test_a_redesign_is_noticed_and_the_earlier_template_is_still_known(database, fresh, was_exported):
    store(database, pages(range(10)) | pages(range(10), site="same.test") | pages([0], site="late.test"))
    old = fresh().current(*HOME) if was_exported else fresh().current("same.test", "http://same.test/")
    ((moment,),) = sql(database, "UPDATE crawls SET run = 2 RETURNING now()")
    store(database, pages(range(10), "new") | pages(range(10), site="late.test"))
    own, late = fresh(), ("late.test", "http://late.test/")
    assert own.current(*HOME) not in (old, Template())
    assert own.earlier(*HOME, run=2) == own.earlier(*HOME, moment=moment) == old
    assert own.current(*late) != own.earlier(*late, run=2) == Template()


def test_the_first_of_two_that_learn_at_once_decides(database, fresh, monkeypatch):
    store(database, pages(range(10)))
    learn, other = templates.learn, []

    def overtaken(outlines):
        monkeypatch.undo()
        store(database, pages(range(10), "new"))
        other.append(fresh().current(*HOME))
        return learn(outlines)

    monkeypatch.setattr(templates, "learn", overtaken)
    assert [fresh().current(*HOME)] == other
    assert len(versions(database)) == 1


@pytest.mark.parametrize("option", ["default_transaction_read_only%3Don", "role%3Dpg_read_all_data"])
def test_one_who_cannot_write_learns_the_same(database, fresh, option):
    store(database, pages(range(10)))
    with contextlib.closing(Database(f"{database}&options=-c{option}")) as reader:
        learned = Templates(reader, "default").current(*HOME)
    assert versions(database) == []
    assert learned == fresh().current(*HOME) != Template()


def test_retention_keeps_the_previous_run_s_template_and_deletion_none(database, connection, fresh):
    for run, design in enumerate(("one", "two", "three"), 1):
        sql(database, "UPDATE crawls SET run = %s", run)
        store(database, pages(range(10), design))
        fresh().current(*HOME)
    with connection.transaction() as own:
        site_templates.delete_old(own, "default", 0)
    assert [row.run for row in versions(database)] == [2, 3]
    with connection.transaction() as own:
        crawls.delete_crawl(own, "default")
    assert versions(database) == []


def test_learning_keeps_the_heartbeat_going(database, fresh, monkeypatch, tmp_path):
    monkeypatch.setattr(get_settings(), "heartbeat_file", tmp_path / "heartbeat")
    store(database, pages(range(LEAST_PAGES)))
    fresh().current(*HOME)
    assert (tmp_path / "heartbeat").exists()
