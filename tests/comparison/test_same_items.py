"""Runs the spiders of `project/` under Scrapy and under pgcrawl, against one site, and compares what they give."""

import contextlib
import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.comparison.library_site import library
from tests.support.forward_proxy import ForwardProxy
from tests.support.local import LocalUser
from tests.support.processes import open_folder
from tests.support.sites import on_host
from tests.support.web import Web

pytestmark = pytest.mark.slow

PROJECT = Path(__file__).with_name("project")
SPIDERS = ("failures", "extended", "tutorial", "rules", "sitemap", "xml", "csv", "sessions", "endless", "ordered")


def lines(file):
    return sorted(json.dumps(json.loads(line), sort_keys=True) for line in file.read_text().splitlines())


def files(folder, pattern):
    return {file.name: sorted(file.read_bytes().splitlines()) for file in folder.glob(pattern)}


@pytest.fixture(scope="module")
def runs(chromium):
    """Each crawler has its own copy of the project, and each spider its own host."""
    with (
        open_folder() as folder,
        Web(library(), len(SPIDERS)) as web,
        contextlib.closing(ForwardProxy()) as proxy,
        contextlib.closing(LocalUser(folder)) as user,
    ):
        theirs, ours = (shutil.copytree(PROJECT, folder / name) for name in ("theirs", "ours"))
        given = {name: {"home": web.url("", host), "proxy": proxy.url()} for host, name in enumerate(SPIDERS)}
        assert user.spawn(sys.executable, "with_scrapy.py", json.dumps(given), cwd=theirs).wait() == 0
        web.site, their_requests, user.folder = library(), web.requests.copy(), ours
        web.requests.clear()
        user.pgcrawl("up", environment={"PGCRAWL_CHROMIUM": str(chromium)})
        commands = {}
        for name in SPIDERS:
            arguments = [f"-a{key}={value}" for key, value in given[name].items()]
            flags = ["--spider", name, "--name", name, *arguments, "-o", f"{name}.jsonl"]
            commands[name] = user.start_pgcrawl("crawl", *flags)
        yield SimpleNamespace(
            theirs=theirs, ours=ours, commands=commands, user=user, web=web, their_requests=their_requests, given=given
        )


def finished(runs, name):
    """What the command said."""
    status, said = runs.commands[name].wait(120), runs.commands[name].log.read_text()
    assert status == 0, said
    return said


@pytest.mark.parametrize("name", SPIDERS)
def test_a_spider_gives_the_items_and_the_files_that_it_gives_under_scrapy(runs, name):
    finished(runs, name)
    assert lines(runs.ours / f"{name}.jsonl") == lines(runs.theirs / f"{name}.jsonl") != []
    assert files(runs.ours, f"{name}.ledger").keys() == {f"{name}.ledger"}
    assert lines(runs.ours / f"{name}.ledger") == lines(runs.theirs / f"{name}.ledger")


@pytest.mark.parametrize("name", [name for name in SPIDERS if name not in ("endless", "failures")])
def test_a_spider_makes_the_requests_that_it_makes_under_scrapy(runs, name):
    """Timing decides how far an endless start gets, and whether errors in a row have pgcrawl probe the host."""

    def made(requests):
        own = [one for one in requests if one.host == runs.web.hosts[SPIDERS.index(name)]]
        # Of the spellings of one URL, either crawler may meet any first.
        return sorted((one.method, one.path.partition("?")[0], one.body) for one in own if one.path != "/robots.txt")

    finished(runs, name)
    assert made(runs.web.requests) == made(runs.their_requests)


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("extended", "files/full/*"), ("ordered", "ordered.csv"), ("tutorial", "tags.xml"), ("tutorial", "reviews-*")],
)
def test_the_files_pipeline_and_feeds_write_the_same_files(runs, name, pattern):
    finished(runs, name)
    assert files(runs.ours, pattern) == files(runs.theirs, pattern) != {}


def test_the_summary_says_when_the_project_turns_robots_txt_off(runs):
    assert "robots.txt was not obeyed" in finished(runs, "ordered")
    assert "robots.txt was not obeyed" not in finished(runs, "rules")


def test_why_explains_a_request_and_reextract_repeats_the_run_without_one(runs):
    finished(runs, "tutorial")
    assert "for the callback author" in runs.user.pgcrawl("why", runs.given["tutorial"]["home"] + "/author").stdout
    requests = len(on_host(runs.web.requests, host := runs.web.hosts[SPIDERS.index("tutorial")]))
    said = runs.user.pgcrawl("reextract", "tutorial", "--spider", "tutorial", "-s", "TAX=0", "-o", "again.jsonl").stderr
    assert "Dumping Scrapy stats" not in said
    assert len(on_host(runs.web.requests, host)) == requests
    theirs = map(json.loads, lines(runs.theirs / "tutorial.jsonl"))
    untaxed = [item | {"price": item["price"] / 1.5} if "price" in item else item for item in theirs]
    assert lines(runs.ours / "again.jsonl") == sorted(json.dumps(item, sort_keys=True) for item in untaxed)


SCRIPT = """
import os, time, scrapy, pgcrawl

class Old(scrapy.Spider):
    name = "old"

    def start_requests(self):
        yield scrapy.Request(os.environ["LIBRARY_HOME"] + "/echo")

    def parse(self, response):
        yield {"agent": response.json()["user-agent"], "tax": self.settings["TAX"], "home": os.environ["LIBRARY_HOME"]}
        yield {"lower": os.getenv("shelf"), "built": os.getenv(f"KEY_{self.name.upper()}"), "zone": time.strftime("%z")}

if __name__ == "__main__":
    pgcrawl.crawl(Old, name="script", settings={"TAX": "2", "FEEDS": {"script.jsonl": {}}}).wait()
"""


def test_a_file_and_a_class_get_the_projects_settings_and_the_commands_environment(runs):
    """The stack was started without these variables."""
    (runs.ours / "old.py").write_text(SCRIPT)
    environment = {"LIBRARY_HOME": (home := runs.given["xml"]["home"]), "shelf": "a", "KEY_OLD": "b", "TZ": "JST-9"}
    variables = {"lower": "a", "built": "b", "zone": "+0900"}
    script = runs.user.spawn(sys.executable, "old.py", environment=environment)
    flags = ["--user-agent", "flag/1", "-s", "TAX=3", "-O", "file.out:jl"]
    runs.user.pgcrawl("crawl", "--spider", "old.py", *flags, environment=environment)
    assert runs.user.records("file.out") == [{"agent": "flag/1", "tax": "3", "home": home}, variables]
    assert script.wait(60) == 0, script.log.read_text()
    assert runs.user.records("script.jsonl") == [{"agent": "librarybot/1.0", "tax": "2", "home": home}, variables]


DRAWING = """
import types, scrapy

class Drawing(scrapy.Spider):
    name = "drawing"

    async def start(self):
        wait = types.SimpleNamespace(method="wait_for_selector", args=["h1"])  # as scrapy-playwright's PageMethod
        script = "(mark) => { document.querySelector('h1').append(mark); history.pushState(0, '', '?3') }"
        methods = [wait, types.SimpleNamespace(method="evaluate", args=[script], kwargs={"arg": "!"})]
        yield scrapy.Request(self.home + "/drawn?1", meta={"playwright": True, "playwright_page_methods": methods})
        yield scrapy.Request(self.home + "/drawn?2")

    def parse(self, response):
        yield {"heading": response.css("h1::text").get(), "flags": response.flags + [response.url[-2:]]}
"""


def test_only_a_request_that_asks_for_playwright_is_rendered(runs):
    (runs.ours / "drawing.py").write_text(DRAWING)
    runs.user.pgcrawl("crawl", "--spider", "drawing.py", f"-ahome={runs.given['csv']['home']}", "-o", "drawn.jsonl")
    found = {item["heading"]: item["flags"] for item in runs.user.records("drawn.jsonl")}
    assert found == {"late!": ["playwright", "?3"], None: ["?2"]}


def test_a_pipeline_that_cannot_open_stops_the_command_with_its_traceback(runs):
    flags = ["--spider", "csv", "-ahome=http://127.0.0.1:1", '-sITEM_PIPELINES={"library.pipelines.Offline": 1}']
    said = runs.user.pgcrawl("crawl", *flags, status=1, traceback=True).stderr
    assert "could not start the spider csv" in said and "ConnectionError: no database" in said
