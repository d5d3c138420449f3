import json
import sys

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
