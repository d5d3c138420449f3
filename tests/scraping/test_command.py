import json
import sys

from tests.support.sites import app, page, redirect, robots, site
from tests.support.web import Reply

CROWD = """
import sys, multiprocessing.pool, pgcrawl
def is_right(number):
    return pgcrawl.scrape(f"{sys.argv[1]}{number}", rate_limit=0).markdown == f"page {number}"
for pool in (multiprocessing.pool.ThreadPool, multiprocessing.get_context("fork").Pool):
    with pool(3) as workers:
        print(all(workers.map(is_right, range(12))))
print(is_right(0))
"""
SCRIPT = """
import sys, pgcrawl
page = pgcrawl.scrape(sys.argv[1])
print(page.status, page.markdown, page.links, page.rendered)
try:
    pgcrawl.scrape(sys.argv[1] + "private")
except pgcrawl.ScrapeError as error:
    print(error.reason)
"""
CRASH = """
import os, sys, pgcrawl
from pgcrawl.scraping import scraper
class Crash:
    def __reduce__(self):
        return os.abort, ()
sound, scraper.read_page = scraper.read_page, Crash()
try:
    pgcrawl.scrape(sys.argv[1])
except pgcrawl.ScrapeError as error:
    print(error.reason)
scraper.read_page = sound
print(pgcrawl.scrape(sys.argv[1]).markdown)
"""


def test_a_parser_that_dies_fails_only_its_own_scrape(cluster, serve):
    script = cluster.spawn(sys.executable, "-c", CRASH, serve(site({"/": Reply("<p>Text")})).url())
    assert (script.wait(), script.log.read_text()) == (0, "crashed\nText\n")


def test_a_script_scrapes_on_the_local_stack_and_leaves_nothing_running(laptop, serve, chromium):
    web = serve(site({"/robots.txt": robots("User-agent: *\nDisallow: /private")}, app(2)))
    script = laptop.spawn(sys.executable, "-c", SCRIPT, web.url(), environment={"PGCRAWL_CHROMIUM": str(chromium)})
    assert script.wait() == 0
    assert script.log.read_text().startswith("200 Page 0 [")
    assert script.log.read_text().endswith(f"['{web.url('/1')}'] True\nrobots_disallowed\n")
    assert laptop.stack_processes() == []


def test_threads_and_forked_processes_each_get_their_own_pages(cluster, serve):
    web = serve(lambda request: Reply(f"<p>page {request.path[1:]}"))
    script = cluster.spawn(sys.executable, "-c", CROWD, web.url())
    assert (script.wait(), script.log.read_text()) == (0, "True\nTrue\nTrue\n")


def test_the_command_prints_each_format_and_keeps_credentials_to_their_site(cluster, serve):
    other = serve(site({"/": Reply("<title>T</title><nav>menu</nav><main><h1>Hi</h1><a href=/a>a</a></main>")}))
    web = serve(site({"/": Reply("<meta http-equiv=refresh content='0; /on'>"), "/on": redirect(other.url())}))
    scrape = ["scrape", web.url(), "--allow-network", other.hosts[0], "--rate-limit", 0]
    assert cluster.pgcrawl(*scrape, "--auth", "u:p").stdout == f"# Hi\n\n[a]({other.url('/a')})\n"
    assert ["authorization" in one.headers for one in (*web.pages, *other.pages)] == [True, True, False]
    found = json.loads(cluster.pgcrawl(*scrape, "--format", "json", "--select", "nav").stdout)
    assert (found["url"], found["markdown"], found["metadata"]) == (other.url(), "menu", {"title": "T"})
    assert "address_refused" in cluster.pgcrawl("scrape", web.url(), status=1).stderr
    assert "HTTP 404" in cluster.pgcrawl("scrape", web.url("/gone"), status=1).stderr


def test_without_a_browser_auto_warns_and_always_fails(cluster, serve):
    web, off = serve(site({"/plain": page()}, app(1))), {"PGCRAWL_LOCAL_BROWSER": "false"}
    assert "its scripts were not run" in cluster.pgcrawl("scrape", web.url(), environment=off).stderr
    refused = cluster.pgcrawl("scrape", web.url("/plain"), "--wait-for", "a", environment=off, status=1)
    assert ("run `pgcrawl browser`" in refused.stderr, "/plain" in web.paths) == (True, False)
