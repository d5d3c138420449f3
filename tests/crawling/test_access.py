import base64

from tests.support.cluster import Crawl
from tests.support.sites import on_host, page, redirect, site, tree
from tests.support.waiting import until
from tests.support.web import Reply

LOOPBACK = ("--allow-network", "127.0.0.0/8", "--rate-limit", 0)


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


def hand_out(cookie, location):
    return Reply(status=302, headers={"Location": location, "Set-Cookie": cookie})


def test_redirects_that_hand_out_a_cookie_lead_to_the_page(fleet, serve):
    def behind(cookie, otherwise):
        return lambda request: page(title="In") if cookie in request.headers.get("cookie", "") else otherwise

    replies = {
        "/self": behind("a=1", hand_out("a=1", "/self")),
        "/away": behind("b=1", redirect("/gate")),
        "/gate": hand_out("b=1", "/away"),
        "/never": lambda _: hand_out(f"c={len(web.requests)}", "/never"),
    }
    web = serve(site(replies))
    crawl = fleet.crawl(web.url("/self"), web.url("/away"), web.url("/never")).finish()
    assert [crawl.rows("pages")[web.url(path)].title for path in ("/self", "/away")] == ["In", "In"]
    assert (crawl.outcomes()[web.url("/never")], web.paths.count("/never")) == ("redirect_loop", 3)


def test_cookies_pass_from_worker_to_worker_but_not_from_crawl_to_crawl(cluster, serve):
    web = serve(
        site({"/in": Reply(headers={"Set-Cookie": "a=1"}), "/out": Reply(headers={"Set-Cookie": "a=; Max-Age=0"})})
    )
    crawl = cluster.start(workers=1).crawl(web.url("/in")).finish()
    cluster.workers[0].terminate()
    cluster.start_worker()
    cluster.crawl(web.url("/other")).finish()
    for path in ("/out", "/after"):
        cluster.sql("INSERT INTO frontier (crawl, url) VALUES (%s, %s)", crawl.name, web.url(path))
        crawl.finish()
    assert [request.headers.get("cookie") for request in web.pages] == [None, None, "a=1", None]


def test_a_parent_domains_cookie_reaches_a_turn_that_is_running(fleet, serve):
    """The name is not looked up: the proxy is the site."""
    proxy = serve(lambda request: page("/" + "x" * len(proxy.requests)) if "//b." in request.path else page())
    crawl = fleet.crawl(
        "http://b.site.localhost/", proxies=[proxy.url("")], rate_limit="5/s", allow_networks=["127.0.0.0/8", "::1"]
    )
    until(lambda: proxy.pages)
    earlier, setter = proxy.site, Reply(headers={"Set-Cookie": "a=1; Domain=site.localhost"})
    proxy.site = lambda request: setter if "//a." in request.path else earlier(request)
    fleet.sql("INSERT INTO frontier (crawl, url) VALUES (%s, 'http://a.site.localhost/')", crawl.name)
    until(lambda: any("//b." in request.path and request.headers.get("cookie") == "a=1" for request in proxy.pages))


def test_credentials_go_only_to_their_site_and_show_nowhere(fleet, serve, proxies):
    other = serve(lambda _: page())
    own = Reply(f'<a href="{other.url("/link")}"><a href="/leave">', headers={"Set-Cookie": "new=secret4; Path=/"})
    web = serve(site({"/": own, "/leave": redirect(other.url("/hop"))}))
    (fleet.folder / "cookies.txt").write_text(f"{web.hosts[0]}\tFALSE\t/\tFALSE\t0\told\tsecret3\n")
    done = fleet.pgcrawl(
        *("crawl", web.url(), "--name", "private", "--scope", "any", *LOOPBACK, "--cookies", "cookies.txt"),
        *("--header", "X-Pass: secret1", "--header", "Accept-Language: de", "--auth", "me:secret2"),
        *("--user-agent", "tester", "--proxy", proxies[0].url(), "--proxy", proxies[1].url("socks5")),
        *("-o", "-", "--fields", "url,error,headers,seed,parent,links"),
    )
    sent = web.pages[-1].headers
    assert (sent["x-pass"], sent["authorization"]) == ("secret1", basic("me:secret2"))
    assert sent["cookie"] == "old=secret3; new=secret4"
    assert sorted(other.paths) == ["/hop", "/link"]
    for request in other.requests:
        assert (request.headers["accept-language"], request.headers["user-agent"]) == ("de", "tester")
        assert not {"x-pass", "authorization", "cookie"} & set(request.headers)
    assert all(proxy.targets for proxy in proxies)

    shown = [done.stdout, done.stderr, fleet.pgcrawl("status", "--json").stdout, fleet.pgcrawl("why", web.url()).stdout]
    shown += [process.log.read_text() for process in (fleet.beat, *fleet.workers)]
    shown += [str(Crawl(fleet, "private").rows(source)) for source in ("frontier", "pages")]
    assert "new=...; Path=/" in done.stdout
    assert [text for text in shown if any(word in text for word in ("secret", basic("me:secret2"), "pa%40ss"))] == []


def test_each_seeds_own_login_stays_with_its_origin(fleet, serve):
    web = serve(tree(3), 2)
    seeds = [web.url("/", n).replace("//", f"//user{n}:p%40ss@") for n in range(2)]
    name = fleet.pgcrawl("crawl", seeds[0], *LOOPBACK).stderr.split()[1].rstrip(",")
    fleet.sql("INSERT INTO frontier (crawl, url) VALUES (%s, %s)", name, seeds[1])
    assert "p%40ss" not in str(Crawl(fleet, name).finish().rows())
    for n, host in enumerate(web.hosts):
        assert {request.headers["authorization"] for request in on_host(web.requests, host)} == {basic(f"user{n}:p@ss")}
