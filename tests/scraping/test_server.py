import base64
import contextlib
import json
import socket
import ssl
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import psycopg
import pytest
import requests
from firecrawl import Firecrawl
from firecrawl.v2.utils.error_handler import BadRequestError, UnauthorizedError

from tests.scraping.conftest import KEY, SLOTS, UNVERIFIED_HOST
from tests.support.documents import PICTURE, SENTENCE, docx, line, pdf
from tests.support.postgres import sql
from tests.support.sites import gaps, in_turn, most_at_once, most_within, page, redirect, robots, scripted, site, tree
from tests.support.waiting import until
from tests.support.web import Reply, Web

HOUR = 3_600_000
ARTICLE = Reply("""<html lang=en><title>Moles</title><meta name=description content="On moles">
    <meta property=og:title content="Moles!"><nav><a href="/home">Home</a></nav>
    <main><h1>Moles</h1><p>They <a href="dig">dig</a>.<p class=advert>Buy spades</main>""")


@pytest.fixture
def post(ask):
    return lambda url, **options: ask("/v2/scrape", url=url, **options)


def outcome(answer):
    return answer.status_code, answer.json().get("code")


def test_firecrawls_own_client_works_unchanged_in_both_versions(server, serve):
    web = serve(site({"/old": redirect("/moles/"), "/moles/": ARTICLE}))
    client, markdown = Firecrawl(api_key=KEY, api_url=server.url), f"# Moles\n\nThey [dig]({web.url('/moles/dig')})."
    assert client.scrape(web.url("/old")).markdown == markdown + "\n\nBuy spades"

    formats = ["markdown", "html", "rawHtml", "links"]
    found = client.scrape(web.url("/old"), formats=formats, exclude_tags=[".advert"], headers={"X-Own": "1"})
    assert (found.markdown, found.raw_html) == (markdown, ARTICLE.body)
    assert found.html.startswith(f'<main><h1>Moles</h1><p>They <a href="{web.url("/moles/dig")}">')
    assert (found.links, web.pages[-1].headers["x-own"]) == ([web.url("/home"), web.url("/moles/dig")], "1")
    about = found.metadata
    assert (about.title, about.description, about.language, about.og_title) == ("Moles", "On moles", "en", "Moles!")
    assert "Moles!" in json.dumps(about.extras["structured"])
    assert (about.source_url, about.url, about.status_code) == (web.url("/old"), web.url("/moles/"), 200)

    assert client.v1.scrape_url(web.url("/moles/"), only_main_content=False).markdown.startswith("[Home]")
    assert client.v1.scrape_url(web.url("/moles/"), include_tags=["h1", "main h1"]).markdown == "# Moles"
    assert client.scrape(web.url("/gone")).metadata.status_code == 404
    with pytest.raises(BadRequestError, match="mobile"):
        client.scrape(web.url(), mobile=True)
    with pytest.raises(UnauthorizedError):
        Firecrawl(api_key="wrong", api_url=server.url).scrape(web.url())


def test_a_document_gives_markdown_and_metadata_or_the_reason_why_not(server, post, serve):
    files = {
        "/partly": pdf(line(SENTENCE), PICTURE, info="/Title(Tides)/Author(Ann Lee)"),
        "/word": docx(),
        "/scan": pdf(PICTURE),
        "/locked": pdf(line(SENTENCE), password="secret"),
        "/cut": docx()[:-100],
        "/image": b"\x89PNG\r\n\x1a\n",
    }
    web = serve(site({path: Reply(body, headers={"Content-Type": "text/html"}) for path, body in files.items()}))
    found = Firecrawl(api_key=KEY, api_url=server.url).scrape(web.url("/partly"), parsers=["pdf"])
    assert (found.markdown, found.metadata.title, found.warning[:15]) == (SENTENCE, "Tides", "partly_scanned:")
    word = post(web.url("/word"), render="always").json()["data"]
    assert (word["markdown"], word["metadata"]["author"], word["metadata"]["rendered"]) == (SENTENCE, "Ann Lee", False)
    codes = [outcome(post(web.url(path))) for path in list(files)[2:]]
    assert codes == [(422, "scanned"), (422, "encrypted"), (422, "damaged"), (422, "not_text")]


def test_a_page_is_rendered_when_it_needs_it_and_scrapes_share_no_state(server, serve):
    code = """show(document.cookie || "none"); document.cookie = "a=1";
        setTimeout(() => add("h1", {textContent: "late"}), 2100)"""
    web, client = serve(site({"/": scripted(code)})), Firecrawl(api_key=KEY, api_url=server.url)
    assert client.scrape(web.url()).markdown == "none"
    found = client.scrape(web.url(), formats=["markdown", "screenshot"], actions=[{"type": "wait", "selector": "h1"}])
    assert found.markdown == "none\n\n# late"
    assert base64.b64decode(found.screenshot.removeprefix("data:image/png;base64,")).startswith(b"\x89PNG")
    assert client.scrape(web.url(), fast_mode=True).markdown == ""


def test_a_scrape_opens_a_hash_route_and_lists_others(post, serve):
    web = serve(site({"/old": redirect("/"), "/": scripted("show(location.hash.slice(2)); link('#/b'); link('#top')")}))
    found = post(web.url("/old#/a"), formats=["markdown", "links"]).json()["data"]
    assert (found["markdown"][0], found["metadata"]["url"]) == ("a", web.url("/#/a"))
    assert (found["links"], web.paths) == ([web.url("/#/b"), web.url("/#/a")], ["/old", "/"])


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"location": {"country": "DE"}}, "location is not supported"),
        ({"formats": ["summary"]}, "'summary' is not supported"),
        ({"formats": [{"type": "screenshot", "quality": 5}]}, "quality is not supported"),
        ({"actions": [{"type": "fly"}]}, "fly"),
        ({"proxy": "stealth"}, "'stealth' is not supported"),
        ({"includeTags": ["a["]}, "includeTags.0: it is not a CSS selector"),
        ({"headers": {"Host": "other"}}, "'Host' cannot be set"),
        ({"waitFor": 5000, "timeout": 1000}, "shorter than timeout"),
        ({"url": "file:///etc/passwd"}, "url: it must be an http or https URL"),
    ],
)
def test_an_option_that_is_wrong_or_unsupported_is_named(post, serve, options, named):
    web = serve(tree(1))
    answer = post(**{"url": web.url()} | options)
    assert (answer.status_code, answer.json()["success"], web.requests) == (400, False, [])
    assert named in answer.json()["error"]


def test_what_cannot_be_scraped_gets_a_code_and_spoils_nothing(fleet, post, serve):
    # Each paragraph opens all the bold tags anew, which would make a tree of many gigabytes.
    unclosed = "<p>" + "".join(f"<b id={number}>" for number in range(8000)) + "<p>x" * 20_000
    packed = zlib.compress(b"BT /Font 9 Tf " + b"(a)Tj " * 5_000_000).decode("latin-1")  # each becomes an object
    replies = {
        "/robots.txt": robots("User-agent: *\nDisallow: /private"),
        "/loop": redirect("/loop"),
        "/slow": Reply(delay=30),
        "/large": Reply("x" * 6_000_000),
        "/file": Reply(b"%PDF", headers={"Content-Type": "application/pdf"}),
        "/bomb": Reply(pdf(packed).replace(b"<</Length", b"<</Filter/FlateDecode/Length")),
        "/unclosed": Reply(unclosed),
        "/swells": Reply(f"<base href=/{'a' * 2000}/>" + "".join(f"<a href={n}>x</a>" for n in range(1000))),
        "/": ARTICLE,
    }
    web = serve(site(replies))
    assert [outcome(post(web.url(path))) for path in ("/private", "/loop", "/large", "/file", "/bomb", "/")] == [
        *((403, "robots_disallowed"), (500, "too_many_redirects"), (422, "too_large"), (422, "not_text")),
        *((422, "too_costly"), (200, None)),
    ]
    assert outcome(post(web.url("/unclosed"))) == (200, None)
    assert outcome(post(web.url("/swells"))) == (422, "too_large")
    assert outcome(post(web.url("/slow"), timeout=500)) == (408, "timeout")
    assert [request.path for request in web.requests].count("/robots.txt") == 1
    fleet.sql("INSERT INTO domains (name, paused) VALUES (%s, true)", web.hosts[0])
    assert outcome(post(web.url())) == (403, "paused")


def test_a_map_renders_a_first_page_whose_links_come_from_its_script(ask, serve):
    web = serve(site({"/": scripted("link('/a')"), "/a": page()}))
    assert ask("/v1/map", url=web.url()).json()["links"] == [web.url(), web.url("/a")]


@pytest.fixture
def state_of(ask):
    return lambda url, **options: ask("/v2/scrape", url=url, **options).json()["data"]["metadata"]["cacheState"]


def test_a_recent_page_answers_unless_the_request_needs_more(fleet, server, state_of, serve):
    links = ("/old", "/app", "/gone")
    replies = {"/": page(*links), "/old": redirect("/new"), "/new": Reply("<p>Stored"), "/app": scripted("show('Hi')")}
    web = serve(site(replies))
    crawl = fleet.crawl(web.url()).finish()
    replies["/new"], before = Reply("<p>Fresh"), len(web.requests)

    found = Firecrawl(api_key=KEY, api_url=server.url).scrape(web.url("/old"), formats=["markdown"])
    about = found.metadata
    assert (found.markdown, about.cache_state, about.url, len(web.requests)) == (
        "Stored",
        "hit",
        web.url("/new"),
        before,
    )
    stored_at = crawl.rows("pages")[web.url("/new")].fetched_at
    assert abs(datetime.fromisoformat(about.cached_at) - stored_at).total_seconds() < 0.001

    for more in ({"maxAge": 0}, {"headers": {"X-Own": "1"}}, {"render": "always"}, {"formats": ["screenshot"]}):
        assert state_of(web.url("/new"), **{"maxAge": HOUR} | more) == "miss", more
    assert state_of(web.url("/new"), maxAge=HOUR, actions=[{"type": "wait", "milliseconds": 1}]) == "miss"
    assert state_of(web.url("/new").replace("//", "//ann:secret@"), maxAge=HOUR) == "miss"
    assert [state_of(web.url("/app"), maxAge=HOUR, fastMode=fast) for fast in (False, True)] == ["miss", "hit"]
    assert (state_of(web.url("/gone"), maxAge=HOUR), state_of(web.url("/new"))) == ("miss", "miss")
    fleet.sql("UPDATE crawls SET started_at = now() - interval '1 day' WHERE name = %s", crawl.name)
    fleet.sql("UPDATE engine.fetches SET fetched_at = now() - interval '2 hours' WHERE crawl = %s", crawl.name)
    assert [state_of(web.url("/new"), maxAge=age) for age in (HOUR, 3 * HOUR, 10**400)] == ["miss", "hit", "hit"]


def test_a_page_that_took_more_than_the_client_has_never_answers(fleet, state_of, serve):
    replies = {"/": page(), "/enter": Reply("<a href=/>Home</a>", headers={"Set-Cookie": "session=1"})}
    web = serve(site(replies), 8)
    seeds = web.homes
    crawls = [
        fleet.crawl(seeds[0]),
        fleet.crawl(seeds[1], headers=["X-Token: secret"]),
        fleet.crawl(seeds[2].replace("//", "//ann:secret@")),
        fleet.crawl(seeds[3] + "enter"),
        fleet.crawl(seeds[4], ignore_robots=True),
        fleet.crawl(seeds[5], allow_networks=["127.0.0.0/8"]),
        fleet.crawl(seeds[6], user_agent="A friend"),
    ]
    fleet.sql(
        """INSERT INTO frontier (crawl, url, headers) VALUES (%s, %s, '{"X-Token": "secret"}')""",
        crawls[0].name,
        seeds[7],
    )
    for crawl in crawls:
        crawl.finish()
    assert [state_of(url, maxAge=HOUR) for url in seeds] == ["hit"] + ["miss"] * 7

    # What the options or the seeds of the first crawl might have been.
    for change, undo in [
        ("proxies = '{http://proxy.test}'", "proxies = '{}'"),
        ("spider = 'shop'", "spider = NULL"),
        ("wait_for = 'p'", "wait_for = NULL"),
        ("run = 2", "run = 1"),
        ("started_at = now()", "started_at = '2000-01-01'"),
    ]:
        fleet.sql(f"UPDATE crawls SET {change} WHERE name = %s", crawls[0].name)
        fleet.sql("DELETE FROM engine.cache_exclusions WHERE crawl = %s", crawls[0].name)  # as if it had been so always
        assert state_of(seeds[0], maxAge=HOUR) == "miss", change
        fleet.sql(f"UPDATE crawls SET {undo} WHERE name = %s", crawls[0].name)
    assert state_of(seeds[0], maxAge=HOUR) == "hit"

    # What a crawl had counts after it is gone.
    for crawl in crawls[1:]:
        dropped = "headers = '{}', ignore_robots = false, allow_networks = '{}', user_agent = NULL"
        fleet.sql(f"UPDATE crawls SET {dropped} WHERE name = %s", crawl.name)
        fleet.sql("DELETE FROM engine.cookies WHERE crawl = %s", crawl.name)
    fleet.sql("UPDATE frontier SET headers = NULL WHERE crawl = %s", crawls[0].name)
    assert [state_of(url, maxAge=HOUR) for url in seeds] == ["hit"] + ["miss"] * 7


def test_a_page_on_an_address_that_only_its_seed_allowed_is_refused(fleet, ask, server):
    fleet.crawl(url := f"{server.url}/healthz").finish()
    assert fleet.value("SELECT status FROM pages WHERE url = %s", url) == 200
    assert ask("/v2/scrape", url=url, maxAge=HOUR).json()["code"] == "address_refused"


def test_only_the_operator_can_waive_a_certificate(post, authority):
    authority.issue_cert("another.test").configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    web = Web(tree(1), tls=context)
    web.hosts.append(UNVERIFIED_HOST)
    with web:
        assert post(web.url(host=1)).ok
        refused = post(web.url(), skipTlsVerification=True)
    assert (outcome(refused), {request.host for request in web.requests}) == ((500, "tls_error"), {UNVERIFIED_HOST})
    for name in ("skipTlsVerification", "PGCRAWL_CA_BUNDLE", "PGCRAWL_UNVERIFIED_HOSTS"):
        assert name in refused.json()["error"]


def test_with_all_slots_busy_it_answers_503_without_waiting(server, post, serve):
    release = threading.Event()
    web = serve(site({"/": Reply("page", until=release)}))
    with ThreadPoolExecutor(SLOTS) as threads:
        held = [threads.submit(post, web.url()) for _ in range(SLOTS)]
        until(lambda: len(web.pages) == SLOTS)
        refused = post(web.url())
        assert (outcome(refused), refused.headers["Retry-After"]) == ((503, "no_slot"), "1")
        assert requests.get(f"{server.url}/healthz").ok
        release.set()
    assert [answer.result().status_code for answer in held] == [200] * SLOTS
    assert (post(web.url()).status_code, len(web.requests)) == (200, SLOTS + 2)


@pytest.mark.parametrize(("route", "path"), [("/v2/scrape", "/hangs"), ("/v1/scrape", "/rendered")])
def test_a_client_that_hangs_up_frees_its_slot_and_ends_its_requests(server, post, serve, route, path):
    replies = {"/hangs": Reply(until=threading.Event()), "/rendered": scripted("fetch('/hangs')"), "/": ARTICLE}
    web = serve(site(replies))
    body = json.dumps({"url": web.url(path), "timeout": 300_000, "render": "always", "waitFor": 1})
    head = f"POST {route} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {KEY}\r\nContent-Type: application/json"
    with contextlib.ExitStack() as clients:
        for _ in range(SLOTS):
            client = clients.enter_context(socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2]))))
            client.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        until(lambda: web.paths.count(path) == SLOTS and "/hangs" in web.paths)
        assert outcome(post(web.url())) == (503, "no_slot")
    until(lambda: all(request.end for request in web.requests))
    until(lambda: post(web.url(), render="always").ok)


def test_scrapes_and_a_running_crawl_keep_to_one_limit_together(fleet, post, serve):
    web = serve(site({"/scraped": page(title="mine", delay=0.15)}, tree(1000, delay=0.15)))
    fleet.sql("INSERT INTO domains (name, rate_limit, concurrency) VALUES (%s, '10/s', 2)", web.hosts[0])
    crawl = fleet.crawl(web.url())
    until(lambda: len(web.pages) > 3)
    with ThreadPoolExecutor(3) as threads:
        assert {answer.status_code for answer in threads.map(post, [web.url("/scraped")] * 18)} == {200}
    assert crawl.state == "running"
    first, last = web.paths.index("/scraped"), len(web.paths) - web.paths[::-1].index("/scraped")
    assert last - first > 18 + 4, "the crawl goes on meanwhile"
    assert (most_at_once(web.requests), most_within(web.requests, 2) <= 21) == (2, True)


def test_a_crowd_of_scrapes_does_not_stop_a_crawl_and_their_429_slows_it(fleet, post, serve):
    web = serve(site({"/scraped": page(), "/strained": Reply(status=429)}, tree(1000)))
    fleet.sql("INSERT INTO domains (name, rate_limit, concurrency) VALUES (%s, '20/s', 1)", web.hosts[0])
    fleet.crawl(web.url())
    until(lambda: len(web.pages) > 3)
    with ThreadPoolExecutor(SLOTS - 1) as threads:
        list(threads.map(post, [web.url("/scraped")] * 25))
    scraped = [number for number, path in enumerate(web.paths) if path == "/scraped"]
    assert scraped[-1] - scraped[0] >= len(scraped) + 2
    fleet.sql("UPDATE domains SET rate_limit = '2/s' WHERE name = %s", web.hosts[0])  # half of it is easy to tell apart
    post(web.url("/strained"))
    until(lambda: web.paths[-1] != "/strained")
    assert gaps(web.pages)[web.paths.index("/strained")] > 0.6


def test_retry_after_also_holds_the_scrapes_that_were_already_waiting(fleet, post, serve):
    web = serve(site({"/": in_turn(Reply(status=503, headers={"Retry-After": "2"}), page())}))
    fleet.sql("INSERT INTO domains (name, rate_limit, concurrency) VALUES (%s, '2/s', 4)", web.hosts[0])
    with ThreadPoolExecutor(2) as threads:
        assert [answer.status_code for answer in threads.map(post, [web.url()] * 2)] == [200, 200]
    assert gaps(web.pages)[0] > 1.9


def test_a_domain_without_room_gives_503_and_the_time_to_come_back(fleet, post, serve):
    slow = serve(site({"/robots.txt": robots("User-agent: *\nCrawl-delay: 1")}, tree(1)))
    began = time.monotonic()  # a late arrival would shorten a gap
    assert [post(slow.url()).status_code for _ in range(2)] == [200, 200]
    assert all(request.start - began > number - 0.1 for number, request in enumerate(slow.requests))

    strained = serve(site({"/": in_turn(Reply(status=429, headers={"Retry-After": "120"}), page())}))
    assert post(strained.url()).json()["data"]["metadata"]["statusCode"] == 429
    began, refused = time.monotonic(), post(strained.url(), timeout=100_000)
    assert (outcome(refused), len(strained.pages)) == ((503, "busy"), 1)
    assert 120 - (time.monotonic() - began) - 5 < int(refused.headers["Retry-After"]) <= 120


def test_the_key_and_the_size_limit_guard_all_but_health_and_the_description(server, post, serve):
    assert requests.post(f"{server.url}/v1/scrape", json={}).headers["WWW-Authenticate"] == "Bearer"
    assert post(serve(tree(1)).url(), origin="x" * 100_000).status_code == 413
    assert [requests.get(f"{server.url}/{path}").status_code for path in ("healthz", "readyz", "other")] == [
        200,
        200,
        401,
    ]
    with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2]))) as endless:
        endless.sendall(b"POST /v2/scrape HTTP/1.1\r\nX: " + b"x" * 70_000)
        assert endless.recv(12) == b"HTTP/1.1 400"
    described = requests.get(f"{server.url}/openapi.json").json()
    assert set(described["paths"]) > {"/v1/scrape", "/v2/scrape", "/healthz", "/readyz"}
    assert "onlyMainContent" in described["components"]["schemas"]["ScrapeRequest"]["properties"]


def test_without_a_key_it_serves_only_this_machine_and_trusts_no_url(cluster, postgres, serve):
    assert "PGCRAWL_API_KEY" in cluster.pgcrawl("serve", "--host", "0.0.0.0", status=2).stderr
    url, web = cluster.start_server(environment={"PGCRAWL_LEASE_SECONDS": "30"}).url, serve(tree(1))
    assert outcome(requests.post(f"{url}/v2/scrape", json={"url": web.url()})) == (403, "address_refused")
    assert outcome(requests.post(f"{url}/v2/scrape", json={}, headers={"Host": "rebound.test"})) == (403, "forbidden")
    assert requests.post(f"{url}/v2/scrape", data="{}").status_code == 415
    assert web.requests == []

    assert requests.get(f"{url}/readyz").ok
    others = "datname = current_database() AND pid <> pg_backend_pid()"
    cluster.sql(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}")
    assert requests.get(f"{url}/readyz").ok
    assert outcome(requests.post(f"{url}/v2/scrape", json={"url": web.url()})) == (403, "address_refused")

    with psycopg.connect(cluster.database) as blocker:
        blocker.execute("LOCK engine.hosts")
        assert outcome(requests.post(f"{url}/v2/scrape", json={"url": web.url(), "timeout": 100})) == (408, "timeout")

    sql(postgres.create_database(), f"DROP DATABASE {cluster.value('SELECT current_database()')} WITH (FORCE)")
    assert [requests.get(f"{url}/{path}").status_code for path in ("healthz", "readyz")] == [200, 503]
    assert outcome(requests.post(f"{url}/v2/scrape", json={"url": web.url()})) == (503, "no_database")
