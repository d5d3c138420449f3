import json

from tests.support.sites import page, redirect, site
from tests.support.waiting import until
from tests.support.web import Reply


def referers(web):
    return {request.path: request.headers.get("referer") for request in web.pages}


def test_each_request_names_the_page_that_a_browser_would(fleet, serve):
    replies = {}
    web = serve(site(replies, lambda _: page()), 2)
    home = page("/link", "/moved", web.url("/other-host", 1), "/refresh", "/header", "/meta")
    replies |= {
        "/seed": redirect("/?home"),
        "/?home": Reply(home.body + "<img src=/image>"),
        "/moved": redirect("/moved-again"),
        "/moved-again": redirect(web.url("/moved-away", 1)),
        "/refresh": Reply('<meta http-equiv=refresh content="0; /refreshed">'),
        "/header": Reply("<a href=/untold>", headers={"Referrer-Policy": "no-referrer"}),
        "/untold": redirect("/still-untold"),
        "/meta": Reply("<meta name=referrer content=origin><a href=/origin-only>"),
    }
    fleet.crawl(web.url("/seed"), scope="any", assets=True, allow_networks=web.hosts).finish()
    assert referers(web) == {
        **dict.fromkeys(["/seed", "/?home", "/untold", "/still-untold"]),
        **dict.fromkeys(
            ["/link", "/image", "/moved", "/moved-again", "/refresh", "/header", "/meta"], web.url("/?home")
        ),
        **dict.fromkeys(["/other-host", "/moved-away", "/origin-only"], web.url()),
        "/refreshed": web.url("/refresh"),
    }


def test_a_page_that_brings_a_url_nearer_does_not_become_its_referer(fleet, serve):
    replies = {"/": page("/a"), "/a": page("/b"), "/b": page("/deep")}
    replies["/secret"] = Reply("<a href=/deep>", headers={"Referrer-Policy": "no-referrer"})
    web = serve(site(replies, lambda _: page()))
    crawl = fleet.crawl(web.url(), max_depth=2).finish()
    fleet.sql("INSERT INTO frontier (crawl, url) VALUES (%s, %s)", crawl.name, web.url("/secret"))
    until(lambda: "/deep" in web.paths, 60)
    assert referers(web)["/deep"] == web.url("/b")


def test_a_redirects_referer_does_not_keep_out_a_later_seeds_headers(fleet, serve):
    web = serve(site({"/": page("/moved"), "/moved": redirect("/closed")}, lambda _: page()))
    crawl = fleet.crawl(web.url(), exclude=["closed"]).finish()
    assert crawl.rows()[web.url("/closed")].headers == {"Referer": web.url()}
    own = {"X-Own": "1"}
    insert = "INSERT INTO frontier (crawl, url, headers) VALUES (%s, %s, %s)"
    fleet.sql(insert, crawl.name, web.url("/closed#again"), json.dumps(own))
    assert crawl.finish().rows()[web.url("/closed")].headers == own
