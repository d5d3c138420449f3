"""`pgcrawl audit`, on sites whose faults are known."""

import contextlib
import csv
import gzip
import hashlib
import io
import json
import socket

import pytest

from models.faults import Fault
from tests.compatibility import scenario
from tests.support.cluster import Cluster
from tests.support.processes import CHECKOUT
from tests.support.sites import NOT_FOUND, redirect, robots, site
from tests.support.web import Reply, Web

FAST = ("--rate-limit", 0, "--address-rate-limit", 0, "--retries", 0)


def html(name, *links, head="", title=None, description=None, text=None, headers=None):
    """A faultless page, unless it is told otherwise. A link is a URL, or a URL and its text."""
    words = " ".join(hashlib.md5(f"{text or name} {n}".encode()).hexdigest()[:6] for n in range(300))
    pairs = (link if isinstance(link, tuple) else (link, "link") for link in links)
    menu = " ".join(f'<a href="{href}">{label}</a>' for href, label in pairs)
    title, description = (name if own is None else own for own in (title, description))
    top = f'<meta charset=utf-8>{head}<title>{title}</title><meta name=description content="{description}">'
    return Reply(f"<!doctype html>{top}<nav>{menu}</nav><main><p>{words}</p></main>", headers=headers or {})


def canonical(href):
    return f'<link rel=canonical href="{href}">'


def sitemap(*paths, compressed=False):
    def answer(request):
        entries = "".join(f"<url><loc>http://{request.headers['host']}{path}</loc></url>" for path in paths)
        body = f"<urlset>{entries}</urlset>".encode()
        headers = {"Content-Type": "application/xml", "X-Robots-Tag": "noindex"}
        return Reply(gzip.compress(body) if compressed else body, headers=headers)

    return answer


def audit(cluster, *arguments, status=0):
    """Returns the rows, and all that the command said."""
    done = cluster.pgcrawl("audit", *arguments, "-o", "-", status=status)
    return [tuple(json.loads(line).values()) for line in done.stdout.splitlines()], done.stderr


def on(web, rows):
    return sorted(tuple(value.replace(web.url(""), "") for value in row) for row in rows)


@pytest.fixture(scope="module")
def faulty(running_cluster):
    """One audit of a site with every fault."""
    targets = ["/a", "/b", "/untitled", "/hidden", "/by-header", "/note.txt", "/astray", "/named", "/based", "/copy"]
    targets += ["/original", "/ping", "/pong", "/c1", "/l1", "/self", "/endless/0", "/error", "/quiet"]
    replies = {
        "/robots.txt": lambda request: robots(f"Sitemap: http://{request.headers['host']}/map.xml.gz"),
        "/map.xml.gz": sitemap("/", "/a", "/orphan", "/listed", compressed=True),
        "/": html("Home", *targets, ("/gone#top", ""), ("/gone", "Tide\x1b[2J <b>tables</b>"), ("/moved", "Old")),
        "/a": html("A", ("/gone", "Ebbe über Nacht"), title="=1+1", description="Twice"),
        "/b": html("B", title="=1+1", description="Twice"),
        "/untitled": html("Untitled", title=" ", description=""),
        "/hidden": html("Hidden", head='<meta name=ROBOTS content="NoIndex, follow">', title="Home", description=""),
        "/by-header": html("By header", headers={"X-Robots-Tag": "googlebot: none"}),
        "/note.txt": Reply("A note", headers={"Content-Type": "text/plain", "X-Robots-Tag": "noindex"}),
        "/astray": html("Astray", head=canonical("/nowhere")),
        "/named": html("Named", headers={"Link": '</moved>; rel="Canonical"'}),
        "/based": html("Based", head="<base href=/else/>" + canonical("where")),
        "/ping": html("Ping", head=canonical("/pong")),
        "/pong": html("Pong", head=canonical("/pung")),
        "/pung": html("Pung", head=canonical("/ping")),
        "/copy": html("Copy", text="shared"),
        "/original": html("Original", text="shared"),
        "/orphan": html("Orphan", "/orphan#top"),
        "/quiet": html("Quiet", head="<meta name=robots content='max-image-preview:none'>"),
        "/moved": redirect("/lost", 301),
        "/c1": redirect("/c2", 301),
        "/c2": redirect("/c3"),
        "/c3": Reply('<meta http-equiv=refresh content="0; url=/b">'),
        "/l1": redirect("/l2"),
        "/l2": redirect("/l1"),
        "/self": redirect("/self"),
        "/error": Reply("<title>Home</title>", 500),
    } | {f"/endless/{n}": redirect(f"/endless/{n + 1}") for n in range(30)}
    with Web(site(replies)) as web:
        rows, _ = audit(running_cluster, web.url(), *FAST, "--name", "faulty", "--strict", status=3)
        yield web, rows


def test_each_fault_has_its_row_and_nothing_else_has_one(faulty):
    web, rows = faulty
    endless = " -> ".join(f"/endless/{n}" for n in range(22))
    assert on(web, rows) == [
        ("broken_canonical", "/astray", "its canonical URL is /nowhere: HTTP 404"),
        ("broken_canonical", "/based", "its canonical URL is /else/where: HTTP 404"),
        ("broken_canonical", "/named", "its canonical URL is /moved: redirects to /lost, which gives HTTP 404"),
        ("broken_canonical", "/ping", "its canonical URL is /pong: that leads back to this page"),
        ("broken_canonical", "/pong", "its canonical URL is /pung: that leads back to this page"),
        ("broken_canonical", "/pung", "its canonical URL is /ping: that leads back to this page"),
        ("broken_link", "/error", 'HTTP 500; linked from / as "link"'),
        ("broken_link", "/gone", 'HTTP 404; linked from / as "Tide\x1b[2J tables"'),
        ("broken_link", "/gone", 'HTTP 404; linked from /a as "Ebbe über Nacht"'),
        ("broken_link", "/listed", "HTTP 404; listed in /map.xml.gz"),
        ("broken_link", "/moved", 'redirects to /lost, which gives HTTP 404; linked from / as "Old"'),
        ("duplicate_description", "/a", '"Twice" is also on /b'),
        ("duplicate_description", "/b", '"Twice" is also on /a'),
        ("duplicate_page", "/original", "the same main text, or nearly, as /copy"),
        ("duplicate_title", "/a", '"=1+1" is also on /b'),
        ("duplicate_title", "/b", '"=1+1" is also on /a'),
        ("missing_description", "/untitled", "it has no meta description"),
        ("missing_title", "/untitled", "it has no title"),
        ("noindex", "/by-header", 'the header X-Robots-Tag says "googlebot: none"'),
        ("noindex", "/hidden", 'a robots meta tag says "NoIndex, follow"'),
        ("noindex", "/note.txt", 'the header X-Robots-Tag says "noindex"'),
        ("orphan_page", "/orphan", "listed in /map.xml.gz, but no page links to it"),
        ("redirect_chain", "/c1", "3 redirects: /c1 -> /c2 -> /c3 -> /b; linked from /"),
        ("redirect_loop", "/endless/0", f"no end after 21 redirects: {endless}; linked from /"),
        ("redirect_loop", "/l1", "a loop: /l1 -> /l2 -> /l1; linked from /"),
        ("redirect_loop", "/self", "a loop: /self -> /self; linked from /"),
    ]
    assert list(dict.fromkeys(code for code, *_ in rows)) == list(Fault)


def test_a_stored_crawl_gives_the_same_rows_and_a_summary_without_a_request(running_cluster, faulty):
    (web, rows), requests = faulty, len(faulty[0].requests)
    shown = running_cluster.pgcrawl("audit", "faulty", "-o", "faults.csv").stdout
    written = io.StringIO((running_cluster.folder / "faults.csv").read_text())
    assert list(map(tuple, csv.reader(written))) == [("code", "url", "detail"), *rows]
    assert shown.startswith(f"{len(rows)} faults in 16 pages\n")
    assert f"broken_link: 5, to 4 URLs\n  {web.url('/gone')}\n" in shown and "\x1b" not in shown
    assert len(web.requests) == requests


def test_codes_that_are_ignored_do_not_fail_the_job(running_cluster, faulty):
    others = ",".join(code for code in Fault if code != "orphan_page")
    rows, _ = audit(running_cluster, "faulty", "--strict", "--ignore-code", others, status=3)
    assert [code for code, *_ in rows] == ["orphan_page"]
    assert (
        audit(running_cluster, "faulty", "--strict", "--ignore-code", others, "--ignore-code", "orphan_page")[0] == []
    )


def test_a_clean_site_passes_and_other_sites_are_checked_only_on_request(fleet, serve):
    outside = serve(site({"/shy": Reply(status=403), "/up": Reply("<p>No title")}))
    targets = ["/index.html", "/docs", "/docs/index.html#top", "/old", "/shoes?sort=price", "/syndicated", "/private/x"]
    targets += ["/a.bin", "/b.bin", "/members", "/refresh", "mailto:a@a.test", "/gallery/1", "/gallery/2", "/?ref=menu"]
    feed = "<rss><channel><item><link>/news</link></item></channel></rss>"
    gallery = "<title>Picture {0}</title><meta name=description content={0}><img src=/{0}.png><p>Click to enlarge"
    replies = {
        "/robots.txt": robots("User-agent: *\nDisallow: /private"),
        "/sitemap.xml": sitemap("/", "/docs/", "/new", "/shoes", "/private/y", "/was-new"),
        "/": html(
            "Home",
            *targets,
            *map(outside.url, ("/gone", "/shy", "/up")),
            head="<link rel=alternate type=application/rss+xml href=/feed>",
        ),
        "/feed": Reply(feed, headers={"Content-Type": "application/rss+xml"}),
        "/news": html("News"),
        "/docs": redirect("/docs/", 301),
        "/docs/": html("Docs", head=canonical("/docs")),
        "/old": redirect("/new", 301),
        "/was-new": redirect("/new", 301),
        "/refresh": Reply('<meta http-equiv=refresh content="0; url=/new">'),
        "/new": html("New", headers={"X-Robots-Tag": "otherbot: noindex"}),
        "/shoes": html("Shoes", head=canonical("/shoes")),
        "/syndicated": html("New", head=canonical(outside.url("/first"))),
        "/members": Reply("<title>Home</title>", 401),
    }
    replies |= {f"/gallery/{n}": Reply(gallery.format(n)) for n in (1, 2)}
    replies |= dict.fromkeys(("/a.bin", "/b.bin"), Reply(b"\0\1", headers={"Content-Type": "application/octet-stream"}))
    replies |= {"/index.html": replies["/"], "/docs/index.html": replies["/docs/"]}
    web = serve(site(replies | {"/shoes?sort=price": replies["/shoes"]}))
    flags = (web.url(), *FAST, "--ignore-param", "ref", "--strict")

    rows, said = audit(fleet, *flags)
    assert rows == outside.requests == []
    assert "No faults in " in said and "2 URLs, robots_disallowed" in said and "4 URLs, other_site" in said

    rows, _ = audit(fleet, *flags, "--check-links", "--allow-network", outside.hosts[0], status=3)
    assert [row[:2] for row in rows] == [
        ("broken_link", outside.url("/gone")),
        ("broken_canonical", web.url("/syndicated")),
    ]


def test_a_second_audit_sees_the_site_as_it_is_now(fleet, serve):
    def unchanged(**headers):
        reply = html("Same", headers={"ETag": '"1"'} | headers)
        return lambda request: Reply(status=304) if "if-none-match" in request.headers else reply

    replies = {
        "/": html("Home", "/same", "/dropped", "/fine", "/typo?utm_source=a", "/typo?utm_source=b"),
        "/same": unchanged(**{"X-Robots-Tag": "noindex", "Link": "</nowhere>; rel=canonical"}),
        "/dropped": html("Dropped", "/gone", title=""),
        "/fine": html("Fine"),
    }
    # A site that answers for any path has no sitemap either.
    web = serve(site(replies | {"/sitemap.xml": html("Home", "/stray")}))
    rows, _ = audit(fleet, web.url(), *FAST, "--ignore-tracking")
    assert [row[:2] for row in on(web, rows)] == [
        ("broken_canonical", "/same"),
        *(("broken_link", path) for path in ("/gone", "/typo?utm_source=a", "/typo?utm_source=b")),
        ("missing_title", "/dropped"),
        ("noindex", "/same"),
    ]
    web.site = site(replies | {"/": html("Home", "/same", ("/fine", "Fine")), "/same": unchanged(), "/fine": NOT_FOUND})
    rows, said = audit(fleet, web.url(), *FAST, "--ignore-tracking")
    assert on(web, rows) == [("broken_link", "/fine", 'HTTP 404; linked from / as "Fine"')]
    assert "Run 2 of the crawl audit-" in said


@pytest.mark.parametrize("limit", [("--max-pages", 6), ("--max-depth", 1)], ids=str)
def test_a_crawl_that_is_cut_short_says_so_and_claims_no_orphan(fleet, serve, limit):
    replies = {f"/{n or ''}": html(f"Page {n}", f"/{n + 1}") for n in range(5)} | {"/5": html("Last")}
    web = serve(site(replies | {"/sitemap.xml": sitemap("/", "/5")}))
    rows, said = audit(fleet, web.url(), *FAST, *limit, "--concurrency", 1, "--strict", status=3)
    assert rows == []
    assert "the audit is incomplete" in said and limit[0] in said and "no link to 1 sitemap URL was seen" in said


def test_a_site_that_cannot_be_crawled_is_an_error(fleet, serve):
    web = serve(site({"/robots.txt": robots("User-agent: *\nDisallow: /")}))
    rows, said = audit(fleet, web.url(), *FAST, status=1)
    assert rows == [] and "robots.txt forbids it" in said and "No faults" not in said
    with socket.socket() as closed:
        closed.bind((web.hosts[0], 0))
        rows, _ = audit(fleet, f"{web.hosts[0]}:{closed.getsockname()[1]}", *FAST, status=1)
    assert [(code, detail.split()[0]) for code, _, detail in rows] == [("broken_link", "connection_error")]


@pytest.mark.slow
def test_the_crawls_of_an_earlier_release_are_audited(folder, postgres):
    with contextlib.closing(Cluster(folder, postgres.create_database("template0"))) as cluster:
        cluster.pgcrawl("restore", scenario.RELEASES[0] / "backup.dump")
        home = scenario.home("finished")
        rows, _ = audit(cluster, "finished", "--ignore-code", "missing_description")
        assert rows == [("broken_link", home + "missing", f'HTTP 404; linked from {home} as "link"')]
        _, said = audit(cluster, "unfinished", "--ignore-code", ",".join(Fault), "--strict", status=3)
        assert "the audit is incomplete" in said


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "faults.warc"], "jsonl, json, csv or parquet"),
        (["-o", "faults/"], "jsonl, json, csv or parquet"),
        (["--format", "csv"], "add -o FILE"),
        (["--ignore-code", "ugly"], "choose from broken_link"),
        (["--rate-limit", "fast"], "is not a rate"),
    ],
)
def test_a_wrong_flag_is_refused_before_anything_starts(idle_laptop, serve, arguments, message):
    web = serve(site({}))
    assert message in idle_laptop.pgcrawl("audit", web.url(), *arguments, status=2).stderr and not web.paths


def test_a_name_is_never_taken_for_a_site(idle_cluster):
    for name in ("dcos", "127.0.0.1-0a1b2c3d"):
        assert "there is no crawl named" in idle_cluster.pgcrawl("audit", name, status=2).stderr
    assert "--max-depth is for a site" in idle_cluster.pgcrawl("audit", "default", "--max-depth", 0, status=2).stderr


def test_every_code_is_described():
    page = (CHECKOUT / "docs/reference/audit.md").read_text()
    assert [code for code in Fault if f"| `{code}` |" not in page] == []
