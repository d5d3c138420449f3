import contextlib
import os
import signal

import psutil

from tasks.system.meter import usable_cores
from tests.support.sites import tree
from tests.support.waiting import until

PACED = ("--rate-limit", "20/s", "-o", "pages.jsonl")


def workers(laptop):
    return {int(row.name.rpartition("/")[2]) for row in laptop.sql("SELECT name FROM engine.workers")}


def test_the_demo_needs_nothing_else_and_leaves_no_process(laptop):
    for name in ("tasks.py", "models.py"):
        (laptop.folder / name).write_text("raise SystemExit('the user has files with these names')")
    for _ in range(2):
        assert "22 pages stored" in laptop.pgcrawl("demo", "-o", "pages.jsonl").stderr
        assert laptop.stack_processes() == []
    assert laptop.records("pages.jsonl")[0]["title"] == "The Solar System"


def test_ctrl_c_and_the_same_command_resumes(laptop, serve):
    web = serve(tree(80))
    command = laptop.start_pgcrawl("crawl", web.url(), *PACED)
    until(lambda: len(web.pages) > 10)
    command.send_signal(signal.SIGINT)
    assert command.wait(30) == 130
    assert laptop.stack_processes() == []
    seen = len(web.pages)
    assert "interrupted" in laptop.pgcrawl("status").stdout
    assert len(web.pages) == seen < 80
    assert "Resuming" in laptop.pgcrawl("crawl", web.url(), *PACED).stderr
    assert len(laptop.records("pages.jsonl")) == len(web.pages) == 80


def test_kill_9_of_the_command_or_the_supervisor_leaves_no_process_and_loses_nothing(laptop, serve):
    web = serve(tree(100))
    laptop.environment["PGCRAWL_LEASE_SECONDS"] = "4"
    for victim_of in (lambda command: command, lambda command: psutil.Process(command.pid).children()[0]):
        command, goal = laptop.start_pgcrawl("crawl", web.url(), *PACED), len(web.pages) + 10
        until(lambda goal=goal: len(web.pages) > goal)
        assert len(laptop.stack_processes()) > 5
        victim_of(command).kill()
        assert command.wait(30) != 0
        until(lambda: not laptop.stack_processes(), 30)
    laptop.pgcrawl("crawl", web.url(), *PACED)
    assert len(laptop.records("pages.jsonl")) == 100


def test_two_commands_that_start_together_share_one_stack(laptop, serve):
    short, long = serve(tree(3)), serve(tree(60))
    first = laptop.start_pgcrawl("crawl", short.url(), "-o", "short.csv")
    second = laptop.start_pgcrawl("crawl", long.url(), *PACED)
    assert (first.wait(60), second.wait(60)) == (0, 0)
    assert len(laptop.records("pages.jsonl")) == len(long.pages) == 60
    assert laptop.stack_processes() == []


def test_up_serves_sql_seeds_and_restarts_what_dies_or_freezes_until_down(laptop, serve):
    web = serve(tree(3))
    laptop.environment["PGCRAWL_LEASE_SECONDS"] = "3"
    assert "postgresql://" in laptop.pgcrawl("up").stdout
    for process in laptop.stack_processes():
        with contextlib.suppress(psutil.NoSuchProcess):  # like the session of the command itself
            assert not process.net_connections("inet")
    victims = set()
    for fate in (signal.SIGKILL, signal.SIGSTOP):
        victim = psutil.Process(min(until(lambda: workers(laptop) - victims)))
        victims.add(victim.pid)
        victim.send_signal(fate)
        until(lambda victim=victim: not victim.is_running())
    brokers = []
    for process in laptop.stack_processes():
        with contextlib.suppress(psutil.NoSuchProcess):  # like a session of the worker that has just died
            brokers += [process] if process.name().endswith("-server") else []
    [broker] = brokers
    broker.kill()
    laptop.sql("INSERT INTO frontier (url) VALUES (%s)", web.url())
    until(lambda: len(laptop.sql("SELECT FROM pages")) == 3)
    laptop.pgcrawl("down")
    assert laptop.stack_processes() == []


def test_servers_are_fetched_once_when_none_is_installed(laptop):
    laptop.environment |= {"PGCRAWL_DOWNLOAD_SERVERS": "1", "PGCRAWL_CACHE_DIR": str(laptop.folder / "cache")}
    assert "Fetching postgresql-17" in laptop.pgcrawl("demo").stderr
    assert (laptop.data / "postgres" / "PG_VERSION").read_text() == "17\n"
    # The data keeps to its own major version, whichever is installed.
    del laptop.environment["PGCRAWL_DOWNLOAD_SERVERS"]
    done = laptop.pgcrawl("sql", "-c", "SELECT count(*) FROM pages")
    assert (done.stdout.split(), done.stderr) == (["count", "22"], "")


def test_each_worker_keeps_to_a_core_and_its_spider_processes_do_not(laptop, serve):
    (laptop.folder / "cores.py").write_text(
        "import os, pgcrawl\n"
        "class Cores(pgcrawl.Spider):\n"
        f"    start_urls = [{serve(tree(1)).url()!r}]\n"
        "    def parse(self, response):\n"
        "        yield {'own': len(os.sched_getaffinity(0)), 'worker': len(os.sched_getaffinity(os.getppid()))}\n"
    )
    cores = len(os.sched_getaffinity(0))
    for wanted, workers in (("true", 1 if usable_cores() == cores else cores), ("false", cores)):
        laptop.pgcrawl("crawl", "--spider", "cores.py", "-o", "out.jsonl", environment={"PGCRAWL_PIN_WORKERS": wanted})
        assert laptop.records("out.jsonl") == [{"own": cores, "worker": workers}]
