import json
import sys
from urllib.parse import urlencode

import psycopg
import pytest

import pgcrawl
from models.database import connect
from models.queries.admin import crawls
from models.queries.storage import spider_logs
from tasks.spider import capture, host
from tasks.spider.capture import log_line
from tasks.spider.messages import Call, Output, Purpose, SpiderError
from tests.spiders.conftest import SPIDERS
from tests.support.sites import page, redirect, site

OPEN = """
import json, sys, pgcrawl
with pgcrawl.open(sys.argv[1]) as crawl:
    found = [crawl.run, list(crawl.items()), crawl.stats()["state"]]
    try:
        crawl.wait(0)
    except pgcrawl.PgcrawlError as error:
        found.append(str(error))
json.dump(found, open("opened.json", "w"))
"""


def test_open_reads_a_crawl_and_does_not_resume_it(fleet, serve):
    web = serve(site({"/": page(title="home")}))
    crawl = fleet.crawl(web.url(), spider="Titles").finish()

    def opened():
        assert fleet.spawn(sys.executable, "-c", OPEN, crawl.name).wait() == 0
        return json.loads((fleet.folder / "opened.json").read_text())

    assert opened() == [1, [{"title": "home"}], "finished"]
    fleet.sql("UPDATE crawls SET state = 'paused' WHERE name = %s", crawl.name)
    assert opened() == [1, [{"title": "home"}], "paused", f"the run of {crawl.name} is not over: it is paused"]
    assert len(web.pages) == 1


def test_the_summary_has_the_commonest_traceback_and_a_run_of_failures_is_one(fleet, serve):
    web = serve(site({"/moved": redirect("/b")}, lambda request: page(title=request.path[1:])))
    seeds = [web.url(path) for path in ("/rare", "/a", "/moved")]
    done = fleet.pgcrawl("crawl", *seeds, "--spider", f"{SPIDERS}:Faulty", status=1, traceback=True)
    assert f"commonest fault (2 of 3), first on {web.url('/a')}" in done.stderr
    assert "KeyError: 'a'" in done.stderr
    assert "ZeroDivisionError" not in done.stderr


def test_what_a_spider_prints_is_shown_live_and_later_even_if_it_then_fails(fleet, serve):
    web = serve(site({"/": page("/raise", "/crash", "/flood", title="home")}, lambda r: page(title=r.path[1:])))
    command = ("crawl", web.url(), "--spider", f"{SPIDERS}:Talkative", "--name", "talk", "--verbose")
    live = fleet.pgcrawl(*command, traceback=True).stderr
    later = fleet.pgcrawl("logs", "talk", "--follow", traceback=True).stdout
    for expected in (
        "PRINT   -  created\n",
        f"DEBUG   {web.url()}  [Talkative] two\n    lines \\x1b[2J\\x00\n",
        f"PRINT   {web.url()}  no end of line\n",
        f"PRINT   {web.url('/raise')}  title: raise\n",
        f"ERROR   {web.url('/raise')}  Traceback",
        f"PRINT   {web.url('/crash')}  title: crash\n",
        "more lines are left out\n",
    ):
        assert expected in live
        assert expected in later
    assert len(later.splitlines()) < 2000


def test_a_role_that_only_seeds_and_reads_cannot_read_the_log(fleet):
    fleet.pgcrawl("grant", "log_seeker")
    with (
        psycopg.connect(fleet.database, user="log_seeker") as connection,
        pytest.raises(psycopg.errors.InsufficientPrivilege),
    ):
        connection.execute("TABLE engine.logs")
    parts = psycopg.conninfo.conninfo_to_dict(fleet.database) | {"user": "log_seeker"}
    login = {"PGCRAWL_DATABASE_URL": f"postgresql://?{urlencode(parts)}"}
    assert "this role may not read it" in fleet.pgcrawl("logs", "any", environment=login, status=1).stderr


def test_open_takes_only_a_name():
    with pytest.raises(pgcrawl.UsageError, match="a crawl's name, and not None"):
        pgcrawl.open(None)


def test_a_long_fault_keeps_its_start_and_its_end(monkeypatch):
    fault = f"ValueError: {'x' * 10**5} the end"
    outcomes = [SpiderError(fault), Output(error=fault)]
    monkeypatch.setattr(host, "_loaded", [lambda _: outcomes.pop(0)])
    call = Call(Purpose.LOGIN)
    for kept in (
        str(capture.perform(call)),
        capture.perform(call).error,
        json.loads(log_line("ERROR", None, fault))[3],
    ):
        assert (kept[:12], kept[-8:], len(kept) < 10**4) == ("ValueError: ", " the end", True)


def test_a_log_keeps_its_newest_lines_and_goes_with_its_crawl(database, monkeypatch):
    monkeypatch.setattr(spider_logs, "KEPT_LINES", 2)
    with connect(database) as connection:
        connection.exec_driver_sql("INSERT INTO crawls (name) VALUES ('own'), ('other')")
        for crawl in ("other", "own"):
            spider_logs.add(connection, crawl, 1, [log_line("INFO", None, text) for text in ("a", "b", "\ud800")])
        spider_logs.trim(connection, "own")
        assert [row.message for row in spider_logs.read(connection, "own", 0)] == ["b", "\\ud800"]
        crawls.delete_crawl(connection, "own")
        spider_logs.add(connection, "own", 1, [log_line("INFO", None, "late")])
        assert [len(spider_logs.read(connection, crawl, 0)) for crawl in ("own", "other")] == [0, 3]
