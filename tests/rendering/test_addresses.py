"""Pages that change their address, and apps whose pages are hash routes."""

import pytest

from tests.support.sites import page, redirect, robots, script, scripted, site
from tests.support.web import Reply

ROUTER = Reply("""<nav><a href="#/fares">1</a><a href="#!/boats#deck">2</a><a href="#!crew">3</a><a href="#/admin">4</a>
    <a href="#top">5</a><a href="#/">6</a><a href="#!">7</a><a href="/closed#/in">8</a></nav><link rel=canonical href=/>
    <main>home</main><script>if (location.hash) document.querySelector("main").textContent = location.hash</script>""")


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
