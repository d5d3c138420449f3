from tests.support.sites import in_turn, page, redirect, site
from tests.support.waiting import until

MENDED = """
import pgcrawl
class Titles(pgcrawl.Spider):
    def parse(self, response):
        yield {"home": True}
        yield from response.follow_all(css="a", callback=self.child, meta={"from": "home"})
    def child(self, response):
        title = response.css("title::text").get()
        assert title != "b", "a new fault"
        yield {"name": title} | response.meta
        yield from response.follow_all(css="a", callback=self.child)
"""


def test_reextract_replaces_the_items_without_a_request_and_reports_new_urls(fleet, serve):
    replies = {"/": page("/a", "/b", "/raise"), "/a": redirect("/moved"), "/raise": page("/behind", title="raise")}
    web = serve(site(replies, lambda request: page(title=request.path[1:])))
    crawl = fleet.crawl(web.url(), spider="Titles").finish()
    (fleet.folder / "mended.py").write_text(MENDED)
    web.requests.clear()
    done = fleet.pgcrawl("reextract", crawl.name, "--spider", "mended.py", "--strict", status=3, traceback=True)
    assert (web.requests, done.stdout.split()) == ([], [web.url("/behind")])
    assert crawl.items() == [
        {"home": True},
        {"title": "b"},
        {"name": "raise", "from": "home"},
        {"name": "moved", "from": "home"},
    ]
    assert {url for url, outcome in crawl.outcomes().items() if outcome != "done"} == {web.url("/b")}
    assert "a new fault" in done.stderr
    assert crawl.changes()[web.url("/raise")] == "added"

    fleet.pgcrawl("pause", crawl.name)
    fleet.pgcrawl("reextract", crawl.name, "--spider", "mended.py", "--queue", traceback=True)
    assert (crawl.rows()[web.url("/behind")].state, len(crawl.items())) == ("pending", 4)


def test_reextract_finds_the_page_on_which_a_later_run_failed(fleet, serve):
    web = serve(site({"/": in_turn(page(title="old"), page(title="raise"))}))
    crawl = fleet.crawl(web.url(), spider="Titles").finish().run_again()
    assert (crawl.items(), crawl.outcomes()) == ([{"title": "old"}], {web.url(): "callback_error"})
    (fleet.folder / "plain.py").write_text(
        "import pgcrawl\nclass Titles(pgcrawl.Spider):\n def parse(self, r): yield {'t': r.css('title::text').get()}"
    )
    fleet.pgcrawl("reextract", crawl.name, "--spider", "plain.py")
    assert (crawl.items(), crawl.changes()) == ([{"t": "raise"}], {web.url(): "changed"})
    until(lambda: crawl.outcomes() == {web.url(): "done"})


def reextract(fleet, crawl, body):
    (fleet.folder / "own.py").write_text(f"import pgcrawl\nclass Titles(pgcrawl.Spider):\n def parse(self, r): {body}")
    fleet.pgcrawl("reextract", crawl.name, "--spider", "own.py")
    return crawl


def test_reextract_drops_the_items_of_pages_that_are_no_longer_asked_for_and_can_bring_them_back(fleet, serve):
    web = serve(site({"/": page("/a", "/b", title="/")}, lambda request: page(title=request.path)))
    crawl = fleet.crawl(web.url(), spider="Titles").finish()
    body = """return [{'title': r.css('title::text').get()}, *r.follow_all(css=%r)]"""
    assert reextract(fleet, crawl, body % "a[href='/a']").titles() == ["/", "/a"]
    assert reextract(fleet, crawl, body % "a").titles() == ["/", "/a", "/b"]


def test_a_crawl_that_had_no_spider_goes_on_following_every_link(fleet, serve):
    replies = {"/": page("/a", title="/")}
    web = serve(site(replies, lambda request: page(title=request.path)))
    crawl = fleet.crawl(web.url()).finish()
    for _ in range(2):
        assert reextract(fleet, crawl, "yield {'title': r.css('title::text').get()}").titles() == ["/", "/a"]
    fleet.sql("UPDATE crawls SET spider = 'Heading' WHERE name = %s", crawl.name)
    replies["/"] = page("/new", title="/")
    assert (crawl.run_again().changes(), crawl.titles()) == ({web.url("/new"): "added"}, ["/", "/a", "/new"])


def test_a_dry_run_shows_the_differences_and_writes_no_row(fleet, serve):
    web = serve(site({"/": page("/a", "/b", "/c", title="home")}, lambda request: page(title=request.path[1:])))
    crawl = fleet.crawl(web.url(), spider="Titles").finish()
    (fleet.folder / "dry.py").write_text("""
import pgcrawl
class Other(pgcrawl.Spider):
    def parse(self, response):
        yield from [{"new": 1}, {"title": "home"}, response.follow("/unknown")]
        yield from response.follow_all(["/a", "/b"], self.child, meta={"n": 7})
    def child(self, response):
        assert not (self.fails and response.url.endswith("b"))
        yield {"title": response.css("title::text").get().upper(), **response.meta}
""")

    def versions():
        tables = [("frontier", "crawl"), ("engine.items", "crawl"), ("crawls", "name")]
        return [fleet.sql(f"SELECT xmin::text FROM {t} WHERE {key} = %s ORDER BY 1", crawl.name) for t, key in tables]

    before, command = versions(), ("reextract", crawl.name, "--spider", "dry.py", "--dry-run", "-a")
    done = fleet.pgcrawl(*command, "fails=")
    assert done.stdout.splitlines()[0] == "Items: 1 the same, 2 changed, 1 added, 1 removed"
    for example, path in [('"a" -> "A"', "/a"), ("(no such field) -> 7", "/b"), ('{"title":"c"}', "/c")]:
        assert f"  {example}  on {web.url(path)}\n" in done.stdout
    assert web.url("/unknown") in done.stderr
    assert "failed on 1 page" in fleet.pgcrawl(*command, "fails=yes", traceback=True).stderr
    assert versions() == before
