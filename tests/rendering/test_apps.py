"""Pages that change their address, hash routes, virtual lists, and endless lists above a tall footer."""

import re

import pytest

from tests.support.sites import page, redirect, robots, script, scripted, site
from tests.support.web import Reply

ROUTER = Reply("""<nav><a href="#/fares">1</a><a href="#!/boats#deck">2</a><a href="#!crew">3</a><a href="#/admin">4</a>
    <a href="#top">5</a><a href="#/">6</a><a href="#!">7</a><a href="/closed#/in">8</a></nav><link rel=canonical href=/>
    <main>home</main><script>if (location.hash) document.querySelector("main").textContent = location.hash</script>""")
ROWS = 40
# Two rows in three say the same, and have no link to tell them apart.
VIRTUAL = """const list = document.querySelector("#list"), panel = document.querySelector("#panel");
    const label = (n) => n %% 3 ? "same" : `<a href="/row${n}">row${n}</a>`;
    const row = (n) => `<p style="margin: 0; height: 100px">${label(n)}</p>`;
    const inView = () => {
        const top = panel ? panel.scrollTop : scrollY - list.parentNode.offsetTop;
        const first = Math.min(Math.max(0, Math.floor(top / 100)), 30);
        return Array.from({length: 10}, (_, n) => first + n);
    };
    const replace = (rows) => { list.style.top = rows[0] * 100 + "px"; list.innerHTML = rows.map(row).join(""); };
    let timer;
    const draw = %s;
    (panel ?? window).onscroll = () => draw(inView());
    draw(inView());"""
DRAWS = {
    "replaced": "replace",
    "recycled": """(rows) => rows.forEach((n) => {
        while (list.children.length < 10) list.insertAdjacentHTML("beforeend", row(0));
        const node = list.children[n % 10];
        Object.assign(node.style, {position: "absolute", width: "200px", transform: `translateY(${n * 100}px)`});
        node.innerHTML = label(n);
    })""",
    "paged": "() => replace([...Array(10).keys()].map((n) => n + Math.floor((scrollY + 400) / 1000) * 10))",
    "debounced": "(rows) => { clearTimeout(timer); timer = setTimeout(() => replace(rows), 80); }",
    "fetched": """(rows) => {
        for (const node of list.children) node.textContent = "loading";
        fetch("/rows").then(() => replace(rows));
    }""",
}
LIST = '<div style="height: 4000px; position: relative"><div id=list style="position: absolute"></div></div>'
FOOTER = '<footer style="height: 2500px">end</footer>'
ENDLESS = """const list = document.querySelector("main"), end = document.querySelector("#end");
    let batches = 0, isBusy, timer;
    const grow = () => list.insertAdjacentHTML("beforeend", `<p style="height: 1100px">batch${++batches}</p>`);
    const more = (load) => { if (!isBusy && batches < 3) isBusy = load().then(() => { grow(); isBusy = false; }); };
    const fetched = () => fetch("/rows"), late = () => new Promise((resolve) => setTimeout(resolve, 900));
    const isInView = () => end.getBoundingClientRect().top < innerHeight && end.getBoundingClientRect().top > 0;
    const observe = (load) => new IntersectionObserver((seen) => seen.at(-1).isIntersecting && more(load)).observe(end);
    grow();"""
WATCHES = {
    "observed": "observe(fetched)",
    "late": "observe(late)",
    "debounced": "onscroll = () => { clearTimeout(timer); timer = setTimeout(() => isInView() && more(fetched), 60); }",
}


def markdown(crawl):
    return {record["url"]: record["markdown"] for record in crawl.records("pages", "url,markdown")}


def test_links_are_resolved_against_the_address_that_a_page_has_moved_to(fleet, serve):
    move = 'history.pushState(0, "", "/app/home/"); add("a", {href: "%s", textContent: "on"});'
    replies = {
        "/": scripted(move % "fares" + 'add("img", {src: "boat.png"})', '<script src="early.js"></script>'),
        "/based": scripted(move % "crew", '<base href="/own/">'),
        "/early.js": script(""),
    }
    web = serve(site(replies))
    crawl = fleet.crawl(web.url(), web.url("/based"), render="always", assets=True).finish()
    assert set(web.paths) == {*replies, "/app/home/fares", "/app/home/boat.png", "/own/crew"}
    assert f"[on]({web.url('/app/home/fares')})" in markdown(crawl)[web.url()]


@pytest.mark.parametrize("mode", ["always", "auto"])
def test_each_hash_route_is_a_page_under_the_crawls_rules(fleet, serve, mode):
    web = serve(site({"/": ROUTER, "/robots.txt": robots("User-agent: *\nDisallow: /closed$")}))
    crawl = fleet.crawl(web.url(), render=mode, exclude=["/#/admin"]).finish()
    routes = ["#/fares", "#!/boats", "#!crew"]
    assert {url: text.replace("\\", "") for url, text in markdown(crawl).items()} == {
        web.url("/" + route): route or "home" for route in ["", *routes]
    }
    refused = {url: row.reason for url, row in crawl.rows().items() if row.reason}
    assert refused == {web.url("/#/admin"): "excluded", web.url("/closed#/in"): "robots_disallowed"}
    assert web.paths == ["/"] * 4
    assert not any("#" in value for request in web.requests for value in request.headers.values())
    assert fleet.pgcrawl("why", web.url("/#/admin")).stdout.startswith(
        f"{web.url('/#/admin')} in {crawl.name}: skipped"
    )


def test_a_route_lasts_through_a_seed_a_redirect_and_a_scripted_move(fleet, serve):
    replies = {
        "/app": redirect("/app/"),
        "/old": redirect("/app/#/told"),
        "/moves": scripted("location = '/app/#/moved'"),
        "/app/": scripted("show('at ' + location.hash.slice(2))"),
    }
    web = serve(site(replies))
    crawl = fleet.crawl(*map(web.url, ["/app#/kept", "/old#/lost", "/moves"]), render="auto").finish()
    found = {url: text for url, text in markdown(crawl).items() if text}
    assert found == {web.url(f"/app/#/{name}"): f"at {name}" for name in ("kept", "told", "moved")}


def test_without_rendering_a_route_is_the_page_itself(fleet, serve):
    web = serve(site({"/": page("#/fares", "/old#/x"), "/old": redirect("/#/y")}))
    crawl = fleet.crawl(web.url("/#/seed")).finish()
    assert set(crawl.rows()) == {web.url(), web.url("/old")}
    assert fleet.pgcrawl("why", web.url("/#/fares")).stdout.startswith(f"{web.url()} in {crawl.name}: done")


def scrolled(fleet, serve, pages, scroll=10):
    web = serve(site({f"/{name}": page for name, page in pages.items()} | {"/rows": Reply(delay=0.05)}))
    crawl = fleet.crawl(*(web.url(f"/{name}") for name in pages), render="always", scroll=scroll, max_depth=0)
    records = crawl.finish().records("pages", "url,text,links")
    return {record["url"].rpartition("/")[2]: record for record in records}


def test_a_virtual_list_gives_each_row_once_and_in_order(fleet, serve):
    header = '<div style="position: sticky; top: 0">head</div>'
    pages = {name: scripted(VIRTUAL % draw, header + LIST) for name, draw in DRAWS.items()}
    panel = f'{header}<div id=panel style="height: 600px; overflow: auto">{LIST}</div>{FOOTER}'
    pages["panel"] = scripted(VIRTUAL % DRAWS["recycled"], panel)
    found = scrolled(fleet, serve, pages)
    rows = " ".join("same" if n % 3 else f"row{n}" for n in range(ROWS))
    assert {name: one["text"].removesuffix(" end") for name, one in found.items()} == dict.fromkeys(
        pages, f"head {rows}"
    )
    for record in found.values():
        assert [link.rpartition("/")[2] for link in record["links"]] == re.findall(r"row\d+", rows)


def test_a_feed_keeps_the_rows_that_it_drops_but_a_page_not_what_it_dismisses(fleet, serve):
    feed = """const list = document.querySelector("main"); let n = 0;
        const one = () => list.insertAdjacentHTML("beforeend", `<p style="height: 300px">${++n}</p>`);
        const more = () => [1, 2, 3, 4, 5].forEach(one);
        onscroll = () => {
            if (innerHeight + scrollY < document.body.scrollHeight - 100 || n >= 25) return;
            more();
            while (list.children.length > 10) list.firstChild.remove();
        };
        more();"""
    plain = """onscroll = () => { if (scrollY > 900) { banner?.remove(); clock.textContent = "late"; } };
        const banner = document.querySelector("aside"), clock = document.querySelector("b")"""
    body = '<aside>banner</aside><p><b>early</b><p style="height: 3000px">text'
    found = scrolled(fleet, serve, {"feed": scripted(feed, "<main></main>"), "plain": scripted(plain, body)})
    assert (found["feed"]["text"], found["plain"]["text"]) == (" ".join(map(str, range(1, 26))), "late text")


def test_an_endless_list_goes_on_above_a_tall_footer(fleet, serve):
    body = f"<main></main><div id=end></div>{FOOTER}"
    found = scrolled(fleet, serve, {name: scripted(ENDLESS + watch, body) for name, watch in WATCHES.items()})
    assert {name: one["text"] for name, one in found.items()} == dict.fromkeys(WATCHES, "batch1 batch2 batch3 end")


def test_a_pages_referrer_policy_holds_for_its_sub_requests(fleet, serve):
    replies = {
        "/": Reply("<script src=told.js></script>"),
        "/secret": Reply("<script src=untold.js></script>", headers={"Referrer-Policy": "no-referrer"}),
    }
    web = serve(site(replies, lambda _: script("")))
    fleet.crawl(web.url(), web.url("/secret"), render="always").finish()
    sent = {request.path: request.headers.get("referer") for request in web.pages}
    assert (sent["/told.js"], sent["/untold.js"]) == (web.url(), None)
