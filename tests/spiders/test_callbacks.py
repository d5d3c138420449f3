import asyncio
import threading
from dataclasses import replace

from tests.support.processes import CHECKOUT
from tests.support.sites import gaps, in_turn, most_at_once, on_host, page, redirect, robots, site, tree
from tests.support.web import Reply

SPIDERS = CHECKOUT / "tests" / "support" / "spiders.py"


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
    assert [sent[path].headers.get("referer") for path in ("/", "/json", "/there")] == [None, web.url(), web.url()]
    assert "/not-asked-for" not in sent
    assert "X-Own" not in crawl.rows("pages")[web.url("/json")].request_headers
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
    assert crawl.titles() == sorted(["home", *names[3:]])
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
    pages, full = tree(7, delay=0.1), threading.Event()

    def five_together(request):
        if request.host != web.hosts[0] or not request.path[1:].isdigit():
            return pages(request)
        if len(on_host(web.pages, request.host)) == 1 + 5:
            asyncio.get_running_loop().call_later(0.1, full.set)  # time for one too many to show
        return replace(pages(request), until=full)

    web = serve(five_together, hosts=2)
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
    assert sum(gaps(on_host(web.pages, web.hosts[1]))) > 6 * 0.2


def test_strict_fails_when_the_spider_yields_nothing(fleet, serve):
    fleet.pgcrawl("crawl", serve(tree(1)).url(), "--spider", f"{SPIDERS}:Listing", "--strict", status=3)


def test_very_many_items_go_ahead_of_their_page_in_pieces_and_count_only_with_it(fleet, serve):
    web = serve(site({"/": in_turn(Reply("10001"), Reply("10001 "), Reply("10002"))}))
    crawl = fleet.crawl(web.url(), spider="Rows").finish()
    shown = "SELECT count(*) FROM items WHERE crawl = %s AND position = (data->>'n')::int + 1"
    assert fleet.value(shown, crawl.name) == 10_001
    assert fleet.value("SELECT count(DISTINCT xmin::text) FROM engine.items WHERE crawl = %s", crawl.name) == 2

    # As if a worker had died after its first piece.
    fleet.sql(
        """INSERT INTO engine.items (crawl, domain, digest, fetch_id, position, data)
           SELECT crawl, domain, digest, nextval('engine.fetches_id_seq'), 1, '{}' FROM frontier WHERE crawl = %s""",
        crawl.name,
    )
    assert fleet.value("SELECT count(*) FROM item_history WHERE crawl = %s", crawl.name) == 10_001
    assert [crawl.run_again().changes(), crawl.run_again().changes()] == [{}, {web.url(): "changed"}]
    assert fleet.value("SELECT count(*) FROM engine.items WHERE crawl = %s", crawl.name) == 30_004

    fleet.pgcrawl("reextract", crawl.name, "--spider", f"{SPIDERS}:Rows")
    assert fleet.value(shown, crawl.name) == 10_002


def test_a_request_is_repeated_with_its_arguments_and_signed_each_time(fleet, serve):
    web = serve(site({}, lambda request: page()))
    crawl = fleet.crawl(web.url("/a"), spider="Signing").finish()
    assert crawl.items() == [{"url": web.url("/a"), "times": times} for times in (1, 2, 3)]
    assert [(one.path, one.headers["x-signature"]) for one in web.pages] == [("/a?signed", "a")] * 3
