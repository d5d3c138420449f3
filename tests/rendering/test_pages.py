import base64
import struct

import pytest

from tests.support.processes import CHECKOUT
from tests.support.sites import (
    app,
    gaps,
    in_turn,
    most_at_once,
    most_within,
    on_host,
    page,
    redirect,
    robots,
    script,
    scripted,
    site,
)
from tests.support.waiting import until
from tests.support.web import Reply

PROSE = "<p>" + "A page that has something to say. " * 10
ANYONE = {"Access-Control-Allow-Origin": "*"}
ASK = """const ask = (url) =>
    fetch(url).then((answer) => answer.text()).then(show, () => show("refused"));"""
FEED = """let batches = 0;
    const more = () => add("p", {textContent: `batch ${++batches}`, style: "height: 2000px"});
    more();
    onscroll = () => innerHeight + scrollY > document.body.scrollHeight - 50 && batches < 3 && more();"""


def texts(crawl):
    return {record["url"]: record["text"] for record in crawl.records("pages", "url,text")}


def test_what_scripts_add_is_stored_and_followed_and_a_shared_script_is_fetched_once(fleet, serve):
    web = serve(app(5))
    crawl = fleet.crawl(web.url(), render="always").finish()
    assert sorted(texts(crawl).values()) == [f"Page {number}" for number in range(5)]
    assert {row.rendered for row in crawl.rows("pages").values()} == {True}
    assert (web.paths.count("/app.js"), len(web.paths)) == (1, len(set(web.paths)))
    assert "rendered" in fleet.pgcrawl("why", web.url()).stdout
    assert [browser.kind for browser in fleet.sql("SELECT kind FROM engine.browsers")] == ["local"]


def test_late_shadowed_and_oddly_encoded_content_arrives_and_a_restless_page_ends(fleet, serve):
    shadow = """const host = document.querySelector("div").attachShadow({mode: "open"});
        host.innerHTML = "inside <slot></slot>";"""
    replies = {
        "/late": scripted("setTimeout(() => setTimeout(() => show('late'), 300), 300)"),
        "/shadow": scripted(shadow, "<div>slotted</div>"),
        "/legacy": Reply("<meta charset=cp1251><body><script>document.write('Привет')</script>".encode("cp1251")),
        "/polls": scripted("show('polling'); setInterval(() => fetch('/ping'), 50)"),
        "/data.json": Reply('{"a": 1}', headers={"Content-Type": "application/json"}),
    }
    web = serve(site(replies))
    crawl = fleet.crawl(*map(web.url, [*replies, "/missing"]), render="always").finish()
    assert list(texts(crawl).values()) == ["late", "inside slotted", "Привет", "polling", None, "not found"]
    assert {url for url, row in crawl.rows("pages").items() if not row.rendered} == set(
        map(web.url, ["/data.json", "/missing"])
    )


def test_common_idioms_render_as_in_a_browser(fleet, serve):
    fallback = "<img src=/a.png onerror=\"this.src = '/b.png'\">"
    preload = "<link rel=preload href=/data as=fetch crossorigin><link rel=prefetch href=/unwanted>"
    chain = "const step = (n) => n ? setTimeout(() => step(n - 1), 20) : show('chain'); step(6)"
    pages = {
        "fallback": scripted("onload = () => show('fallback')", fallback),
        "data": scripted(ASK + "ask('/data')", preload),
        "module": Reply("<body><script type=module src=/package></script>"),
        "chain": scripted(chain),
        "tick": scripted("let n = 0; setInterval(() => ++n == 3 && show('tick'), 50)"),
        "open": scripted("onload = () => setTimeout(() => { document.open(); document.write('<p>open</p>'); })"),
        "xhtml": Reply(
            '<html xmlns="http://www.w3.org/1999/xhtml"><head><script src="/none.js"/></head><body>xhtml</body></html>',
            headers={"Content-Type": "application/xhtml+xml"},
        ),
        "above below": Reply("<p>above<script>location = 'app://open'</script><p>below" + " " * 100),
    }
    parts = {
        "/data": Reply("data"),
        "/package": redirect("/package@1/index.js"),
        "/package@1/index.js": script('import {text} from "./text.js"; document.body.append(text)'),
        "/package@1/text.js": script("export const text = 'module'"),
    }
    web = serve(site(parts | {f"/{number}": reply for number, reply in enumerate(pages.values())}))
    crawl = fleet.crawl(*(web.url(f"/{n}") for n in range(len(pages))), render="always", timeout=9, concurrency=4)
    assert list(texts(crawl.finish()).values()) == list(pages)
    assert "/unwanted" not in web.paths


def test_a_panel_is_scrolled_and_a_burst_of_requests_is_no_poll(fleet, serve):
    feed = """const panel = document.querySelector("div"); let n = 0;
        const more = () => panel.insertAdjacentHTML("beforeend", `<p style="height: 900px">${++n}</p>`);
        more(); panel.onscroll = () => panel.scrollTop + 350 > panel.scrollHeight && n < 3 && more();"""
    burst = ASK + "for (let n = 0; n < 40; n++) ask('/item?' + n); ask('/gone')"
    replies = {"/": scripted(feed, '<div style="height: 300px; overflow: auto"></div>'), "/burst": scripted(burst)}
    web = serve(
        site(replies | {"/gone": Reply(status=403), "/robots.txt": robots("")}, lambda _: Reply("x", delay=0.05))
    )
    crawl = fleet.crawl(web.url(), web.url("/burst"), render="always", scroll=5).finish()
    assert list(texts(crawl).values()) == ["1 2 3", " ".join("x" * 40)]
    assert crawl.rows()[web.url("/burst")].detail == f"rendered without {web.url('/gone')} (HTTP 403)"


def test_one_broken_record_or_a_cdn_outage_does_not_empty_other_pages(fleet, serve):
    bundle = script(ASK + "fetch('/api' + location.search).then((a) => a.text()).then((t) => document.body.append(t))")
    cdn = serve(site({"/app.js": in_turn(*[Reply(status=502)] * 3, bundle)}))
    shell = Reply(f"<body><script src='{cdn.url('/app.js')}'></script>")
    replies = {f"/?{n}": shell for n in range(6)} | {"/api?3": Reply(status=500), "/robots.txt": robots("")}
    web = serve(site(replies, lambda _: Reply("data", delay=0.3)))
    seeds = [web.url(f"/?{n}") for n in range(6)]
    crawl = fleet.crawl(*seeds, render="auto", retries=0, concurrency=1, allow_networks=cdn.hosts).finish()
    assert list(texts(crawl).values()) == ["", "", "", "", "data", "data"]
    assert ["HTTP 50" in (crawl.rows()[seed].detail or "") for seed in seeds] == [True] * 4 + [False] * 2


def test_sub_requests_keep_to_the_limits_of_their_own_domains_across_workers(fleet, serve):
    cdn = serve(site({"/robots.txt": robots("")}, lambda _: Reply("x", headers=ANYONE, delay=0.05)))
    code = f"for (const n of [1, 2, 3, 4]) {{ ask('/own' + n); ask('{cdn.url()}' + location.hostname + n); }}"
    web = serve(site({"/": scripted(ASK + code), "/robots.txt": robots("")}, lambda _: Reply("x", delay=0.05)), 3)
    fleet.sql("INSERT INTO domains (name, rate_limit, concurrency) VALUES (%s, '5/s', 1)", cdn.hosts[0])
    crawl = fleet.crawl(*web.homes, render="always", rate_limit="4/s", concurrency=1, allow_networks=cdn.hosts).finish()
    assert set(texts(crawl).values()) == {" ".join("x" * 8)}
    assert (most_at_once(cdn.requests), len(cdn.pages)) == (1, 12)
    assert most_within(cdn.requests, 1) <= 6
    for host in web.hosts:
        assert most_at_once(own := on_host(web.requests, host)) == 1
        assert sum(gaps(own)) > 5 * 0.25 * 0.9


def loading_from_each_other(serve):
    """Two sites, whose pages each ask both the other site and a third for data."""
    data = site({"/robots.txt": robots("")}, lambda _: Reply("x", headers=ANYONE, delay=0.05))
    replies = {}
    web = serve(site(replies, data), 3)
    code = f"""for (const home of {web.homes}) for (const n of [1, 2, 3])
        if (!home.includes(location.host)) ask(home + location.hostname + n)"""
    replies["/"] = scripted(ASK + code)
    return web


@pytest.mark.parametrize("most", [1, 2])
def test_requests_to_other_domains_count_towards_the_total_concurrency(fleet, serve, most):
    web = loading_from_each_other(serve)
    options = {"total_concurrency": most, "concurrency": 4, "allow_networks": web.hosts}
    crawl = fleet.crawl(*web.homes[:2], render="always", **options).finish()
    assert list(texts(crawl).values()) == [" ".join("x" * 6)] * 2
    assert most_at_once(web.requests) <= most


def test_requests_to_other_domains_count_towards_the_total_rate(fleet, serve):
    web = loading_from_each_other(serve)
    options = {"total_rate_limit": "5/s", "concurrency": 4, "allow_networks": web.hosts}
    crawl = fleet.crawl(*web.homes[:2], render="always", **options).finish()
    assert list(texts(crawl).values()) == [" ".join("x" * 6)] * 2
    assert most_within(web.requests, 1) <= 7


def test_sub_requests_obey_robots_and_the_guard_and_the_browser_has_no_way_round(fleet, serve):
    private = serve(lambda _: Reply("secret", headers=ANYONE))
    cdn = serve(site({"/robots.txt": robots("User-agent: *\nDisallow: /")}))
    inside = private.url()
    code = f"""{ASK} ask("/forbidden"); ask("/bounce"); ask("{inside}"); ask("{cdn.url("/data")}");
        new WebSocket("{inside.replace("http", "ws")}"); new EventSource("{inside}"); navigator.sendBeacon("{inside}");
        new Worker(URL.createObjectURL(new Blob(['fetch("{inside}")'])));
        add("a", {{href: "{inside}", download: "f"}}); document.querySelector("a").click(); setTimeout(() => 0, 500)"""
    hints = "".join(f'<link rel="{rel}" href="{inside}" as="script">' for rel in ("prefetch", "preload", "preconnect"))
    replies = {
        "/": scripted(code, f'{hints}<iframe src="{inside}"></iframe>'),
        "/bounce": redirect(inside),
        "/robots.txt": robots("User-agent: *\nDisallow: /forbidden"),
    }
    web = serve(site(replies))
    crawl = fleet.crawl(web.url(), render="always", allow_networks=cdn.hosts).finish()
    assert texts(crawl) == {web.url(): "refused refused refused refused"}
    assert (private.requests, private.transports, cdn.pages, sorted(web.paths)) == ([], set(), [], ["/", "/bounce"])
    assert "(address_refused)" in fleet.pgcrawl("why", web.url()).stdout


def test_cookies_and_headers_go_both_ways_but_not_to_other_sites_or_crawls(fleet, serve):
    other = serve(site({"/open": Reply("open", headers=ANYONE), "/closed": Reply("closed")}))
    code = f"""{ASK} show(`[${{document.cookie}}|${{localStorage.seen}}]`); localStorage.seen = 1;
        document.cookie = "js=3";
        ask("/api").then(() => ask("{other.url("/open")}")).then(() => ask("{other.url("/closed")}"))
            .then(() => ask("/elsewhere")); link("/plain.txt")"""
    home = scripted(code)
    home.headers = {"Set-Cookie": "seen=1\r\nSet-Cookie: hidden=2; HttpOnly"}
    text = Reply(headers={"Content-Type": "text/plain"})
    web = serve(
        site({"/": home, "/api": Reply("api"), "/elsewhere": redirect(other.url("/closed")), "/plain.txt": text})
    )
    for _ in range(2):
        web.requests.clear()
        options = {"headers": ["X-Key: k"], "user_agent": "mine", "allow_networks": other.hosts}
        crawl = fleet.crawl(web.url(), render="always", **options).finish()
        assert texts(crawl)[web.url()] == "[seen=1|undefined] api open refused refused"
        for request in web.pages[1:]:
            assert sorted(request.headers["cookie"].split("; ")) == ["hidden=2", "js=3", "seen=1"]
            assert (request.headers["x-key"], request.headers["user-agent"]) == ("k", "mine")
    assert not any({"cookie", "x-key"} & set(request.headers) for request in other.requests)


def test_images_fonts_and_media_are_loaded_only_on_request(fleet, serve):
    body = """<style>@font-face {font-family: f; src: url(/f.woff)} p {font-family: f}</style>
        <link rel=stylesheet href=/s.css><p>text<img src=/i.png><video src=/v.mp4></video>"""
    web = serve(site({"/": Reply(body)}))
    fleet.crawl(web.url(), render="always").finish()
    assert web.paths == ["/", "/s.css"]
    fleet.crawl(web.url(), render="always", load_media=True).finish()
    assert set(web.paths) == {"/", "/s.css", "/f.woff", "/i.png", "/v.mp4"}


def test_dialogs_pop_ups_downloads_and_scripted_moves_break_nothing(fleet, serve):
    click = "const a = document.querySelector('a'); a.click(); show('after')"
    file = Reply("data", headers={"Content-Type": "application/zip", "Content-Disposition": "attachment"})
    replies = {
        "/dialogs": scripted("alert(1); confirm(2); prompt(3); print(); onbeforeunload = () => 'stay'; show('after')"),
        "/popup": scripted(f"open('/advert'); {click}; a.remove()", "<a href=/advert target=_blank></a>"),
        "/saves": scripted(f"{click}; a.remove()", "<a href='data:,x' download=x></a>"),
        "/starts": scripted("onload = () => location = '/file.zip'", PROSE),
        "/moves": scripted("location.replace('/target')"),
        "/reloads": scripted("document.cookie ? show('again') : (document.cookie = 'a=1', location.reload())"),
    }
    web = serve(site(replies | {"/file.zip": file, "/target": page(title="target")}))
    crawl = fleet.crawl(*map(web.url, replies), render="always").finish()
    found, pages = texts(crawl), crawl.rows("pages")
    assert [found[web.url(path)] for path in ("/dialogs", "/popup", "/saves", "/reloads")] == [*["after"] * 3, "again"]
    assert (pages[web.url("/moves")].location, pages[web.url("/starts")].location) == (web.url("/target"), None)
    assert (crawl.count("done"), set(web.paths)) == (8, {*replies, "/file.zip", "/target"})


def test_a_page_that_spins_or_never_gets_ready_times_out(fleet, serve):
    web = serve(site({"/spins": scripted("while (true);"), "/empty": Reply("<body>")}))
    seeds = map(web.url, ["/spins", "/empty"])
    crawl = fleet.crawl(*seeds, render="always", wait_for="p", timeout=5, retries=0).finish()
    assert {url: (row.reason, row.detail) for url, row in crawl.rows().items()} == {
        web.url("/spins"): ("render_timeout", "the page did not finish loading within 5 s"),
        web.url("/empty"): ("render_timeout", "nothing matched 'p' within 5 s"),
    }
    assert not any("is dropped" in worker.log.read_text() for worker in fleet.workers)


def test_a_page_that_spins_holds_up_no_other(fleet, serve):
    spin = "const ask = new XMLHttpRequest(); ask.open('GET', '/spinning', false); ask.send(); while (true);"
    web = serve(site({"/spins": scripted(spin), "/spinning": Reply()}, app(3)))
    crawl = fleet.crawl(web.url("/spins"), render="always", timeout=600)
    until(lambda: "/spinning" in web.paths)
    fleet.sql("INSERT INTO frontier (crawl, url) VALUES (%s, %s)", crawl.name, web.url())
    until(lambda: crawl.count("done") == 3)
    assert crawl.outcomes()[web.url("/spins")] == "leased"


def test_a_page_whose_data_failed_is_tried_again_and_at_last_kept_with_a_note(fleet, serve):
    replies = {"/": scripted(ASK + "ask('/flaky')"), "/flaky": in_turn(Reply(status=500), Reply("data"))}
    web = serve(site(replies | {"/other": scripted(ASK + "show('text'); ask('/dead')"), "/dead": Reply(status=500)}))
    crawl = fleet.crawl(web.url(), web.url("/other"), render="always", retries=1).finish()
    assert list(texts(crawl).values()) == ["data", "text"]
    details = {url: row.detail for url, row in crawl.rows().items()}
    assert details == {web.url(): None, web.url("/other"): f"rendered without {web.url('/dead')} (HTTP 500)"}


def test_a_rendered_page_is_rendered_again_although_its_shell_is_unchanged(fleet, serve):
    shell = scripted(ASK + "ask('/data')")
    shell.headers = {"ETag": '"1"'}
    replies = {"/data": in_turn(Reply("old"), Reply("new"))}
    web = serve(
        site(replies | {"/": lambda request: Reply(status=304) if "if-none-match" in request.headers else shell})
    )
    crawl = fleet.crawl(web.url()).finish()
    fleet.sql("UPDATE crawls SET render = 'auto' WHERE name = %s", crawl.name)
    assert [texts(crawl.run_again())[web.url()] for _ in range(2)] == ["old", "new"]


def test_auto_renders_only_the_kinds_of_page_that_scripts_change(fleet, serve):
    def article(request):
        return Reply(f"<main>Article {request.path}</main><script src='/banner.js'></script>")

    articles = [f"/article{number}" for number in range(20)]
    replies = dict.fromkeys(articles, article) | {
        "/start": page(*articles, "/"),
        "/banner.js": script("document.body.append('We use cookies')", **{"Cache-Control": "no-store"}),
    }
    web = serve(site(replies, app(5)))
    crawl = fleet.crawl(web.url("/start"), render="auto", concurrency=1).finish()
    rendered = {url for url, row in crawl.rows("pages").items() if row.rendered}
    assert rendered == set(map(web.url, ["/", "/1", "/2", "/3", "/4"]))
    assert (crawl.count("done"), web.paths.count("/banner.js")) == (26, 3)


def test_a_spider_has_single_requests_rendered_scrolled_and_photographed(fleet, serve):
    late = scripted(
        "setTimeout(() => add('p', {id: 'late', textContent: 'late', style: 'height: 1500px'}), 2100); link('/next')"
    )
    web = serve(site({"/": scripted("show(1)"), "/shot": late, "/feed": scripted(FEED), "/next": scripted("show(2)")}))
    crawl = fleet.crawl(web.url(), spider="Shots").finish()
    expected = [
        {"texts": ["late"], "picture": b"\x89PNG".hex(), "n": 1},
        {"texts": ["batch 1", "batch 2", "batch 3"], "picture": None},
        {"texts": [], "picture": None, "n": 1},
    ]
    assert crawl.items() == expected
    [shot] = crawl.rows("screenshots").values()
    width, height = struct.unpack(">II", shot.png[16:24])
    assert (shot.url, width, height > 1500) == (web.url("/shot"), 1280, True)
    assert [
        base64.b64decode(one["screenshot"]) for one in crawl.records("pages", "screenshot") if one["screenshot"]
    ] == [shot.png]
    fleet.pgcrawl("reextract", crawl.name, "--spider", f"{CHECKOUT}/tests/support/spiders.py:Shots")
    assert crawl.items() == expected


def test_wrong_wishes_in_a_row_are_explained(fleet, serve):
    web = serve(app(1))
    crawl = fleet.crawl(web.url()).finish()
    wrong = '{"pgcrawl.render": {"scroll": "far"}}'
    fleet.sql("INSERT INTO frontier (crawl, url, meta) VALUES (%s, %s, %s)", crawl.name, web.url("/a"), wrong)
    row = crawl.finish().rows()[web.url("/a")]
    assert (row.reason, row.detail[:12]) == ("invalid_request", "scroll takes")


def test_a_page_whose_data_is_lost_to_a_fault_of_ours_waits_and_is_rendered_whole(fleet, serve):
    """The site is its own proxy, and at first refuses our login for the data."""
    url, data = "http://127.0.0.2/", in_turn(Reply(status=407), Reply("the data"))
    proxy = serve(
        site(
            {url: scripted(ASK + "ask('/data')"), url + "data": data},
            lambda request: Reply(status=407 if "invalid" in request.path else 404),
        )
    )
    row = fleet.crawl(url, render="always", retries=0, proxies=[proxy.url("")]).finish().rows()[url]
    assert (row.state, row.detail, proxy.paths.count(url + "data")) == ("done", None, 2)
