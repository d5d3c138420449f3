import pytest

from tests.support.sites import page, redirect, robots, scripted, site
from tests.support.waiting import until
from tests.support.web import Reply

pytestmark = pytest.mark.slow

OWN = """
import pgcrawl
class Titles(pgcrawl.Spider):
    @pgcrawl.request_hook
    def sign(self, request):
        request.headers["X-Signed"] = "yes"
    def parse(self, response):
        yield from response.follow_all(css="a", callback=self.child, cb_kwargs={"n": 1})
    def child(self, response, n):
        breakpoint()
        yield {"n": n, **response.meta}
        yield response.follow("/next", cb_kwargs={"k": n})
"""
SCRAPY = """
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule
class Replacing:
    def process_item(self, item):
        return {"piped": True}
class Ruled(CrawlSpider):
    name = "ruled"
    custom_settings = {"ITEM_PIPELINES": {Replacing: 1}}
    rules = [Rule(LinkExtractor(restrict_css="nav")), Rule(LinkExtractor(allow="/p/"), "product", follow=True)]
    def product(self, response, n):
        yield {"n": n, "url": response.url}
"""


def test_the_shell_follows_redirects_under_robots_txt_and_the_guard(idle_cluster, serve):
    replies = {"/robots.txt": robots("User-agent: *\nDisallow: /private"), "/moved": redirect("/there")}
    web = serve(site(replies, lambda request: page(title=request.path)), hosts=2)
    replies["/away"] = redirect(web.url("/", 1))
    script = """
print(response.css("title::text").get())
for path in ("/private", "/away"):
    try:
        fetch(path)
    except pgcrawl.ScrapeError as error:
        print(error.reason)
fetch(response.follow("/other", json={}))
response.url
"""
    script = f"\ufefffirst = response.url; fetch({web.url('/typed', 1)!r}); fetch(first)" + script
    shown = idle_cluster.pgcrawl("shell", web.url("/moved"), "--header", "X-Key: k", stdin=script).stdout
    assert shown.split() == ["/there", "robots_disallowed", "address_refused", web.url("/other")]
    assert web.paths == ["/moved", "/there", "/typed", "/there", "/away", "/other"]
    assert [request.path for request in web.pages if "x-key" not in request.headers] == ["/typed"]
    assert web.pages[-1].method == "POST"


def test_parse_stops_at_a_breakpoint_and_shows_items_and_requests(idle_cluster, serve):
    web = serve(site({"/": page()}))
    (idle_cluster.folder / "own.py").write_text(OWN)
    flags = ("--spider", "own.py", "--callback", "child", "--cb-kwargs", '{"n": 6}', "--meta", '{"m": 1}')
    shown = idle_cluster.pgcrawl("parse", web.url(), *flags, stdin="p n * 7\nc\n").stdout
    assert "(Pdb) 42\n" in shown
    assert shown.endswith(
        f"""1 item\n  {{"n": 6, "m": 1}}\n1 request\n  GET {web.url("/next")} -> parse  cb_kwargs={{'k': 6}}\n"""
    )
    assert [request.headers["x-signed"] for request in web.pages] == ["yes"]


def test_a_stored_page_comes_with_its_callback_and_meta_and_costs_no_request(fleet, serve):
    web = serve(site({"/": page("/moved"), "/moved": redirect("/raise"), "/raise": page(title="raise")}))
    crawl = fleet.crawl(web.url(), spider="Titles").finish()
    fleet.sql(
        """UPDATE frontier SET callback = 'child', meta = '{"pgcrawl.cb_kwargs": {"n": 3}}' WHERE crawl = %s""",
        crawl.name,
    )
    (fleet.folder / "own.py").write_text(OWN)
    web.requests.clear()
    shown = fleet.pgcrawl("parse", web.url("/moved"), "--spider", "own.py", "--crawl", crawl.name, stdin="c\n").stdout
    assert '  {"n": 3}\n' in shown
    missing = fleet.pgcrawl("shell", web.url("/raise"), "--crawl", crawl.name, "-c", "fetch('/new')", status=1)
    assert f"no stored page for {web.url('/new')}" in missing.stderr
    assert web.requests == []


def test_another_callback_or_spider_gets_only_what_it_takes_of_a_stored_request(fleet, serve):
    web = serve(site({"/": page(title="home")}))
    crawl = fleet.crawl(web.url(), spider="Titles").finish()
    fleet.sql(
        """UPDATE frontier SET callback = 'old', meta = '{"m": 1, "pgcrawl.cb_kwargs": {"n": 3, "k": 4}}'
           WHERE crawl = %s""",
        crawl.name,
    )
    (fleet.folder / "own.py").write_text(OWN)
    (fleet.folder / "other.py").write_text(OWN.replace("Titles", "Other"))
    command = ("parse", web.url(), "--crawl", crawl.name, "--spider")
    assert "callback is old, which Titles lacks" in fleet.pgcrawl(*command, "own.py", status=2).stderr
    assert '  {"n": 3, "m": 1}\n' in fleet.pgcrawl(*command, "own.py", "-c", "child", stdin="c\n").stdout
    assert "since they are for Titles" in fleet.pgcrawl(*command, "other.py").stderr


def test_the_shell_and_parse_render(idle_cluster, serve, chromium):
    web, browser = serve(site({"/": scripted("link('/late')")})), {"PGCRAWL_CHROMIUM": str(chromium)}
    (idle_cluster.folder / "own.py").write_text(OWN)
    flags = (web.url(), "--render", "always", "--timeout", 120)
    for command in (("shell", "-c", "response.css('a').get()"), ("parse", "--spider", "own.py")):
        assert "/late" in idle_cluster.pgcrawl(*command, *flags, environment=browser).stdout
    assert "never, auto, always" in idle_cluster.pgcrawl("shell", "--render", web.url(), status=2).stderr


def test_parse_explains_common_mistakes(idle_cluster, serve):
    web = serve(site({"/": page(), "/down": Reply("down", 500)}))
    (idle_cluster.folder / "own.py").write_text(OWN + "    handle_httpstatus_list = [500]\n")

    def said(path, *flags, status=1, stdin=""):
        command = ("parse", web.url(path), "--spider", "own.py", *flags)
        return idle_cluster.pgcrawl(*command, status=status, stdin=stdin).stderr

    assert """--cb-kwargs '{"n": ...}'""" in said("/", "-c", "child")
    assert "the debugger was left" in said("/", "-c", "child", "--cb-kwargs", '{"n": 1}', stdin="q\n")
    assert "a crawl would try again" in said("/down")
    assert "cannot be stored as JSON" in said("/", "--meta", f'{{"n": {2**70}}}', status=2)


def test_in_a_scrapy_project_the_response_is_scrapys_and_parse_finds_the_rule(idle_cluster, serve):
    web = serve(site({"/p/old": redirect("/p/1"), "/p/1": page("/p/2")}))
    (idle_cluster.folder / "scrapy.cfg").write_text("[settings]\ndefault = own_settings\n")
    (idle_cluster.folder / "own_settings.py").write_text("USER_AGENT = 'own'\nSPIDER_MODULES = ['ruled_spider']\n")
    (idle_cluster.folder / "ruled_spider.py").write_text(SCRAPY)
    shown = idle_cluster.pgcrawl("shell", web.url("/p/1"), "-c", "type(response).__name__").stdout
    assert shown == "HtmlResponse\n"
    done = idle_cluster.pgcrawl("parse", web.url("/p/old"), "--spider", "ruled", "--cb-kwargs", '{"n": 1}')
    assert f'  {{"n": 1, "url": "{web.url("/p/1")}"}}\n' in done.stdout
    assert f"GET {web.url('/p/2')} -> product" in done.stdout
    assert "--pipelines" in done.stderr
    assert "no callback gets HTTP 404" in idle_cluster.pgcrawl("parse", web.url("/p/0"), "--spider", "ruled").stderr
    assert {request.headers["user-agent"] for request in web.pages} == {"own"}


def test_a_dry_run_leaves_a_scrapy_projects_pipelines_out_unless_it_is_asked(fleet, serve):
    web = serve(site({"/": page()}))
    (fleet.folder / "piped.py").write_text(f"""
import pathlib, scrapy
class Marking:
    def process_item(self, item):
        pathlib.Path("marked").touch()
        return item | {{"piped": True}}
class Piped(scrapy.Spider):
    name, start_urls, custom_settings = "piped", [{web.url()!r}], {{"ITEM_PIPELINES": {{Marking: 1}}}}
    def parse(self, response):
        breakpoint()
        yield {{"n": 1}}
""")
    worker = fleet.start_pgcrawl("worker", "--processes", 1, "--spider", "piped.py")
    until(lambda: fleet.value("SELECT count(*) FROM engine.workers WHERE 'piped' = ANY (spiders)"))
    fleet.pgcrawl("crawl", "--spider", "piped.py", "--name", "piped")
    assert "breakpoint() does not stop" in fleet.pgcrawl("logs", "piped").stdout
    assert (
        fleet.pgcrawl("shell", web.url(), "--crawl", "piped", "-c", "type(response).__name__").stdout
        == "HtmlResponse\n"
    )
    worker.terminate()
    worker.wait()
    (marked := fleet.folder / "marked").unlink()
    command = ("reextract", "piped", "--spider", "piped.py", "--dry-run")
    assert "true -> (no such field)" in fleet.pgcrawl(*command).stdout
    assert not marked.exists()
    assert "1 the same, 0 changed" in fleet.pgcrawl(*command, "--pipelines").stdout
