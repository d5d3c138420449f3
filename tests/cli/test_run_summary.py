"""What `crawl` says while it runs, and at its end."""

import contextlib
import itertools
import json
import os
import pty
import re
import select
import signal
import subprocess
import threading

import pytest

from models.database import Database
from pgcrawl import status
from pgcrawl.cli import run_summary
from tests.support.cluster import Crawl
from tests.support.processes import kill
from tests.support.sites import NOT_FOUND, in_turn, page, redirect, robots, site, tree
from tests.support.waiting import until
from tests.support.web import Reply

FAST = ("--rate-limit", "0")
ODD_NAME = """-it's $(touch owned) "a"; * é"""


def advice(text):
    return dict(re.findall(r"^ *(.+?): (pgcrawl .*)$", text, re.MULTILINE))


def values(lines, *fields):
    return sorted(tuple(json.loads(line)[field] for field in fields) for line in lines.splitlines())


def test_the_summary_tells_of_errors_moved_seeds_and_changes_with_commands_that_can_be_pasted(fleet, serve):
    links = ["/same", "/edited", "/dropped", "/missing", "/gone", "/down?a=1&b=$x", "/shaky"]
    pages = {"/": page(*links), "/gone": Reply(status=410), "/down?a=1&b=$x": Reply(status=500)}
    pages |= {path: page(title="old") for path in ("/same", "/edited", "/dropped", "/new")}
    web = serve(site(pages | {"/shaky": in_turn(Reply(status=502), page())}))
    seed = serve(site({"/": redirect("/on"), "/on": redirect(web.url())}))
    command = ("crawl", seed.url(), *FAST, "--retries", 1, "--allow-network", "127.0.0.0/8", "--name", ODD_NAME)

    first = fleet.pgcrawl(*command).stderr
    assert f"1 seed redirected to another host:\n    {seed.url()} -> {web.url()}\n" in first
    assert "error statuses: 1 page with HTTP 404, 1 page with HTTP 410, 1 page with HTTP 500\n" in first
    assert "since run" not in first

    changed = {"/edited": page("/new", title="new"), "/dropped": NOT_FOUND, "/shaky": page(), "/gone": NOT_FOUND}
    web.site = site(pages | changed)
    second = fleet.pgcrawl(*command, "--retries", 0).stderr
    assert "error statuses: 3 pages with HTTP 404, 1 page with HTTP 500\n" in second
    assert "pages since run 1: 1 added, 1 changed, 1 removed\n" in second

    shown = {purpose: fleet.paste(line) for purpose, line in advice(second).items()}
    assert values(shown["See where each seed led"], "seed", "url") == [(seed.url(), web.url())]
    assert values(shown["List the links to them"], "status") == [(404,), (404,), (404,), (500,)]
    assert "HTTP 500" in shown["Look at one"]
    assert values(shown["List the changes"], "change", "url") == [
        ("added", web.url("/new")),
        ("changed", web.url("/edited")),
        ("removed", web.url("/dropped")),
    ]
    assert len((fleet.folder / "pages.jsonl").read_text().splitlines()) == 11
    assert not (fleet.folder / "owned").exists()


def test_a_clean_crawls_summary_is_short_although_its_seed_goes_to_another_host_and_back(fleet, serve):
    hops = {"/in": lambda _: redirect(web.url("/back", 1)), "/back": lambda _: redirect(web.url())}
    web = serve(site(hops, tree(3)), hosts=2)
    command = ("crawl", web.url("/in"), *FAST, "--allow-network", "127.0.0.0/8")
    *_, headline, last = fleet.pgcrawl(*command).stderr.splitlines()
    assert headline.endswith("5 pages stored") and last.startswith("Save the results")
    *_, changes, _ = fleet.pgcrawl(*command).stderr.splitlines()
    assert changes == "  pages since run 1: 0 added, 0 changed, 0 removed"


def test_a_crawl_that_fetches_nothing_names_a_url_to_ask_about(fleet, serve):
    web = serve(site({"/robots.txt": robots("User-agent: *\nDisallow: /")}))
    [line] = re.findall(r"`(pgcrawl .*)`", fleet.pgcrawl("crawl", web.url("/?a=1&b=2"), status=1).stderr)
    assert "robots.txt forbids it" in fleet.paste(line)


def test_a_count_that_takes_too_long_is_given_up_and_its_command_is_still_shown(idle_cluster, user, monkeypatch):
    name = idle_cluster.crawl(run=2, state="finished").name
    monkeypatch.setattr(run_summary, "_PATIENCE", 0.05)
    with contextlib.closing(Database(idle_cluster.database)) as database:
        with database.transaction() as connection:
            crawl = status.find_crawl(connection, name)
        user.execute("LOCK engine.fetches")
        text = "\n".join(run_summary.RunSummary(database, crawl).lines(1))
    assert "error statuses: not counted (it takes too long)" in text
    assert f"pgcrawl export {name} --changed" in advice(text).values()


@contextlib.contextmanager
def in_a_terminal(user, *arguments):
    """Yields the process, and a function that gives all that it has shown."""
    ours, theirs = pty.openpty()
    command, shown = list(map(str, [user.programs / "pgcrawl", *arguments])), bytearray()
    environment = user.environment | {"TERM": "xterm", "COLUMNS": "120"}
    process = subprocess.Popen(command, env=environment, stdout=theirs, stderr=theirs, start_new_session=True)

    def screen():
        while select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 65536))
        return shown.decode(errors="replace")

    try:
        yield process, screen
    finally:
        kill(process)
        os.close(ours)
        os.close(theirs)


def test_progress_and_time_left_keep_to_max_pages_also_on_a_resumed_and_a_second_run(fleet, serve):
    gates, numbers = {"first": threading.Event(), "rest": threading.Event()}, itertools.count()

    def leaf(_):
        return Reply(until=gates["first" if next(numbers) < 3 else "rest"])

    web = serve(site({"/": page(*(f"/{n}" for n in range(100))), "/robots.txt": NOT_FOUND}, leaf))
    command = ("crawl", web.url(), *FAST, "--name", "capped", "--timeout", 300, "--max-pages")
    with in_a_terminal(fleet, *command, 10) as (process, screen):
        until(lambda: "1 done, 9 to go" in screen())
        gates["first"].set()
        until(lambda: re.search(r"4 done, 6 to go.*pages/s, \S+ left", screen()))
        described = until(lambda: (own := Crawl(fleet, "capped").status())["seconds_left"] and own)
        assert described["seconds_left"] * described["urls_per_second"] == pytest.approx(6)
        assert "for the 6 that --max-pages still allows" in fleet.pgcrawl("status", "capped").stdout
        process.send_signal(signal.SIGINT)
        until(lambda: "Interrupted" in screen())
    with in_a_terminal(fleet, *command, 20) as (_, screen):
        until(lambda: "4 done, 16 to go" in screen())
        gates["rest"].set()
        until(lambda: "20 pages stored" in screen())
    gates["rest"] = threading.Event()
    with in_a_terminal(fleet, *command, 15) as (_, screen):
        until(lambda: "1 done, 14 to go" in screen())
    gates["rest"].set()
