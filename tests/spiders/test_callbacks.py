import itertools
import json

from tests.support.processes import CHECKOUT
from tests.support.shop import Shop
from tests.support.sites import gaps, in_turn, most_at_once, on_host, page, redirect, robots, site, tree
from tests.support.waiting import until
from tests.support.web import Reply

SPIDERS = CHECKOUT / "tests" / "support" / "spiders.py"


def titles(crawl):
    return sorted(item["title"] for item in crawl.items())


def test_a_spider_yields_every_kind_of_item_and_request(fleet, serve):
    replies = {
        "/robots.txt": robots("User-agent: *\nDisallow: /private"),
        "/moved": redirect("/there"),
        "/gone": Reply(status=410),
        "/broken": Reply(status=500),
    }
    web = serve(site(replies | dict.fromkeys(["/", "/json", "/form", "/there"], page("/not-asked-for"))))
    options = {"arguments": '{"colour": "red"}', "scope": "any", "allowed_domains": web.hosts, "retries": 0}
    crawl = fleet.crawl(web.url(), spider="Varied", **options).finish()
    assert crawl.items() == [
        {"price": "1.10"},
        {"day": "2030-01-31"},
        {"argument": "red", "nul": "ab"},
        {"n": [1], "status": 200},
        {"n": 2, "status": 200},
        {"n": 4, "status": 410},
        {"reason": "http_error", "status": 404},
        {"reason": "http_error", "status": 500},
        {"reason": "robots_disallowed", "status": None},
        {"n": 3, "status": 200},
    ]
    sent = {request.path: request for request in web.pages}
    assert (sent["/json"].method, sent["/json"].body, sent["/json"].headers["x-own"]) == ("POST", b'{"a":1}', "1")
    assert (sent["/form"].body, sent["/gone"].method) == (b"a=b+c", "PUT")
    assert "/not-asked-for" not in sent
    assert crawl.outcomes()["http://127.0.0.1:1/"] == "out_of_scope"
    assert (
        fleet.value(
            "SELECT data->>'price' FROM items WHERE crawl = %s AND position = 1 AND url = %s", crawl.name, web.url()
        )
        == "1.10"
    )


def test_a_callback_that_raises_hangs_or_crashes_fails_only_its_url(fleet, serve):
    names = ["raise", "hang", "crash", *map(str, range(20))]
    web = serve(site({"/": page(*names, title="home")} | {f"/{name}": page(title=name) for name in names}))
    crawl = fleet.crawl(web.url(), spider="Titles").finish()
    assert {url: outcome for url, outcome in crawl.outcomes().items() if outcome != "done"} == {
        web.url("/raise"): "callback_error",
        web.url("/hang"): "callback_timeout",
        web.url("/crash"): "callback_error",
    }
    assert titles(crawl) == sorted(["home", *names[3:]])
    assert len(web.pages) == len(names) + 1
    assert "<title>raise" in {r["url"]: r["html"] for r in crawl.records("pages", "url,html")}[web.url("/raise")]
    explained = fleet.pgcrawl("why", web.url("/raise"), traceback=True).stdout
    assert "ValueError: no price here" in explained
    assert 'spiders.py", line' in explained
    assert "in parse" in crawl.rows()[web.url("/hang")].detail


def test_deferred_requests_wait_until_all_are_known_and_then_go_by_priority(fleet, serve):
    lists = {f"/list{n}": page(f"/item{n}a", f"/item{n}b", f"/list{min(n + 1, 3)}", delay=0.1) for n in range(4)}
    web = serve(site(lists, lambda request: page(title=request.path)))
    crawl = fleet.crawl(web.url("/list0"), spider="Listing", deferred_callbacks=["item"], concurrency=1).finish()
    assert web.paths[:4] == list(lists)
    assert [path[-1] for path in web.paths[4:]] == [*"bbbbaaaa"]
    assert len(crawl.items()) == 8


def test_a_later_run_starts_from_the_seeds_and_reports_what_the_items_did(fleet, serve):
    replies = {"/": page("/a", "/b", "/c", "/d", title="home"), "/d": page("/behind", title="d")}
    web = serve(site(replies, lambda request: page(title=request.path)))
    crawl = fleet.crawl(web.url(), spider="Titles", retries=0).finish()
    replies |= {
        "/": page("/a", "/b", "/d", "/new", title="home"),
        "/a": page(title="other"),
        "/b": Reply("<title>/b</title>text that no item has"),
        "/d": Reply(status=503),
    }
    web.requests.clear()
    crawl.run_again()
    assert "/c" not in web.paths
    assert crawl.records("items", changed=True) == [
        {"title": "other", "_url": web.url("/a"), "_change": "changed"},
        {"_url": web.url("/c"), "_change": "removed"},
        {"title": "/new", "_url": web.url("/new"), "_change": "added"},
    ]
    assert titles(crawl) == ["/b", "/behind", "/new", "d", "home", "other"]
    history = [(item["_run"], item["title"]) for item in crawl.records("history") if item["_url"] == web.url("/a")]
    assert history == [(1, "/a"), (2, "other")]


def test_a_worker_without_the_spider_leaves_its_urls_alone(fleet, serve):
    web = serve(tree(3), hosts=2)
    (fleet.folder / "late.py").write_text(
        "import pgcrawl\nclass Late(pgcrawl.Spider):\n    def parse(self, response): yield {'url': response.url}"
    )
    crawl = fleet.crawl(web.url(), spider="Late")
    fleet.crawl(web.url("/", 1)).finish()
    assert crawl.held_back_by() == "no_spider"
    assert (on_host(web.requests, web.hosts[0]), crawl.outcomes()) == ([], {web.url(): "pending"})
    workers = fleet.start_pgcrawl("worker", "--processes", 1, "--spider", "late.py")
    assert crawl.finish().items() == [{"url": web.url()}]
    workers.terminate()
    workers.wait()


def test_a_spiders_attributes_set_the_limits(fleet, serve):
    web = serve(tree(7, delay=0.1), hosts=2)
    (fleet.folder / "limited.py").write_text(f"""
from tests_spiders import Titles as Base
class Titles(Base):
    start_urls = {web.homes}
    download_delay = 0
    concurrent_requests_per_domain = 5
    per_domain = {{"{web.hosts[1]}": {{"download_delay": 0.25, "concurrent_requests": 1}}}}
""")
    (fleet.folder / "tests_spiders.py").write_text(SPIDERS.read_text())
    done = fleet.pgcrawl("crawl", "--spider", "limited.py", "--strict", "-o", "-")
    assert len(done.stdout.splitlines()) == 14
    assert most_at_once(on_host(web.pages, web.hosts[0])) == 5
    assert min(gaps(on_host(web.pages, web.hosts[1]))) > 0.2


def test_strict_fails_when_the_spider_yields_nothing(fleet, serve):
    fleet.pgcrawl("crawl", serve(tree(1)).url(), "--spider", f"{SPIDERS}:Listing", "--strict", status=3)


def member(fleet, web, password, pages):
    arguments = json.dumps({"shop": web.url(), "password": password})
    return fleet.crawl(
        *(web.url(f"/{n}") for n in range(pages)), spider="Member", arguments=arguments, concurrency=4, retries=0
    )


def test_an_expired_login_is_renewed_and_no_request_is_lost(fleet, serve):
    web = serve(shop := Shop(requests_per_login=7))
    crawl = member(fleet, web, "sesame", 40).finish()
    assert sorted(item["page"] for item in crawl.items()) == sorted(f"/{n}" for n in range(40))
    assert 6 <= shop.logins <= 8
    assert web.url("/login") not in crawl.rows()


def test_a_wrong_password_is_tried_three_times_and_a_retry_follows_its_repair(fleet, serve):
    web = serve(shop := Shop())
    crawl = member(fleet, web, "wrong", 20).finish()
    assert (set(crawl.outcomes().values()), shop.refusals) == ({"login_failed"}, 3)
    assert "wrong" not in "".join(row.detail for row in crawl.rows().values())
    fleet.sql("""UPDATE crawls SET arguments = arguments || '{"password": "sesame"}' WHERE name = %s""", crawl.name)
    fleet.pgcrawl("retry", crawl.name)
    assert len(crawl.finish().items()) == 20


def test_a_bearer_token_is_renewed_and_never_stored_with_a_page(fleet, serve):
    tokens, current = itertools.count(), []

    def token(_):
        current[:] = [f"Bearer secret{next(tokens)}"] * 3
        return Reply(current[0].split()[1])

    def data(request):
        return Reply(current.pop() and "ok") if request.headers.get("authorization") in current else Reply(status=401)

    web = serve(site({"/token": token, "/robots.txt": robots("")}, data))
    seeds, arguments = [web.url(f"/{n}") for n in range(7)], json.dumps({"api": web.url()})
    crawl = fleet.crawl(*seeds, spider="Bearer", arguments=arguments, concurrency=1).finish()
    assert crawl.items() == [{"page": "ok"}] * 7
    assert "secret" not in str(crawl.rows("pages"))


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
