import csv
import io
import json

from tests.support.cluster import Crawl
from tests.support.sites import page, redirect, robots, site, tree
from tests.support.waiting import until
from tests.support.web import Reply

FAST = ("--rate-limit", "0")
MIXED = {
    "/robots.txt": robots("User-agent: *\nDisallow: /private"),
    "/": page("/moved", "/broken", "/private", title='=Café, "ß"'),
    "/moved": redirect("/missing"),
    "/broken": Reply(status=500),
}


def test_crawl_writes_a_record_for_each_url_that_was_requested(fleet, serve):
    web = serve(site(MIXED))
    done = fleet.pgcrawl("crawl", web.url(), *FAST, "--retries", 0, "--strict", "-o", "-", status=3)
    records = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(record["url"], record["status"], record["location"], record["error"]) for record in records] == [
        (web.url(), 200, None, None),
        (web.url("/moved"), 302, web.url("/missing"), None),
        (web.url("/broken"), 500, None, "http_error: HTTP 500"),
        (web.url("/missing"), 404, None, None),
    ]
    assert list(records[0]) == ["url", "status", "title", "content_type", "depth", "fetched_at", "location", "error"]
    assert "3 pages stored" in done.stderr
    assert "1 robots_disallowed" in done.stderr


def test_export_writes_chosen_fields_as_csv_and_json_lines(fleet, serve):
    web = serve(site(MIXED))
    crawl = fleet.crawl(web.url(), retries=0).finish()
    fleet.pgcrawl("export", crawl.name, "-o", "pages.csv", "--fields", "title,links")
    first = next(csv.DictReader(io.StringIO((fleet.folder / "pages.csv").read_text())))
    assert first["title"] == '\'=Café, "ß"'
    assert json.loads(first["links"])[0] == web.url("/moved")
    record = json.loads(fleet.pgcrawl("export", crawl.name, "--fields", "html,text,seed").stdout.splitlines()[0])
    assert record == {"html": MIXED["/"].body, "text": "link link link", "seed": web.url()}


def test_why_explains_every_kind_of_url(fleet, serve):
    web = serve(site(MIXED))
    fleet.crawl(web.url(), "bad seed", retries=0).finish()
    for url, words in (
        (web.url("/moved#top"), ["done", f"HTTP 302 to {web.url('/missing')}"]),
        (web.url("/private"), ["skipped", "robots.txt forbids it", f"found on {web.url()}"]),
        (web.url("/broken"), ["failed", "HTTP 500"]),
        ("bad seed", ["invalid_url"]),
    ):
        answer = fleet.pgcrawl("why", url).stdout
        assert all(word in answer for word in words), answer
    assert "in no crawl" in fleet.pgcrawl("why", web.url("/unknown"), status=1).stdout


def test_the_same_command_starts_the_next_run_and_new_options_reach_skipped_urls(fleet, serve):
    web = serve(tree(15))
    assert "run 1" in fleet.pgcrawl("crawl", web.url(), *FAST, "--max-depth", 1).stderr
    assert len(web.pages) == 11
    second = fleet.pgcrawl("crawl", web.url(), *FAST, "-o", "-")
    assert "run 2" in second.stderr
    assert (len(second.stdout.splitlines()), len(web.pages)) == (15, 26)


def test_a_wider_scope_keeps_the_site_that_the_seed_redirected_to(fleet, serve):
    target = serve(tree(30))
    seed = serve(site({"/": redirect(target.url())}))
    fleet.sql("INSERT INTO domains (name, rate_limit) VALUES (%s, '2/s')", target.hosts[0])
    fleet.pgcrawl("crawl", seed.url(), *FAST, "--name", "moved", "--allow-network", "127.0.0.0/8", "--detach")
    until(lambda: target.pages)
    fleet.pgcrawl("pause", "moved")
    until(lambda: not Crawl(fleet, "moved").turns)
    fleet.sql("DELETE FROM domains WHERE name = %s", target.hosts[0])
    assert "31 pages stored" in fleet.pgcrawl("crawl", "--name", "moved", "--scope", "subdomains").stderr


def test_a_long_list_is_loaded_whole_and_once(fleet, serve):
    web = serve(tree(1))
    lines = "".join(f"{web.url(f'/{n % 11_000}')}\n" for n in range(12_000))
    fleet.sql("INSERT INTO domains (name, paused) VALUES (%s, true)", web.hosts[0])
    for _ in range(2):
        fleet.pgcrawl("crawl", "--seeds", "-", "--name", "long", "--detach", stdin=lines)
        assert Crawl(fleet, "long").count("pending") == 11_000


def test_a_crawl_that_fetches_nothing_exits_with_1_and_says_why(fleet, serve):
    web = serve(site({"/robots.txt": robots("User-agent: *\nDisallow: /")}))
    assert "robots.txt forbids it" in fleet.pgcrawl("crawl", web.url(), status=1).stderr


def test_a_seed_file_reports_its_bad_lines_and_the_rest_go_on(fleet, serve):
    web = serve(lambda _: page())
    (fleet.folder / "seeds.txt").write_text(f"# list\r\n{web.url('/a')}\r\n\r\nnonsense\r\n{web.url('/é')}", "utf-16")
    done = fleet.pgcrawl("crawl", "--seeds", "seeds.txt", "--seeds", "-", *FAST, stdin=web.url("/b"))
    assert "seeds.txt, line 4" in done.stderr
    assert sorted(web.paths) == ["/%C3%A9", "/a", "/b"]


def test_sql_copies_seeds_in_and_shows_rows(fleet, serve):
    web = serve(tree(1))
    assert fleet.pgcrawl("sql", "-c", "COPY frontier (url) FROM STDIN", stdin=web.url()).stdout == "COPY 1\n"
    Crawl(fleet, "default").finish()
    shown = fleet.pgcrawl("sql", stdin="SELECT url, status FROM pages WHERE crawl = 'default'").stdout
    assert shown.split() == ["url", "status", web.url(), "200"]


def test_status_shows_a_detached_crawls_limits_and_what_holds_it_back(fleet, serve):
    web = serve(tree(10_000))
    fleet.pgcrawl("crawl", web.url(), "--name", "slow", "--delay", 0.5, "--detach")
    until(lambda: web.pages)
    wanted = ("slow: running", "2/s (crawl slow)", "the sites' limits", "Beat is running; 2 workers")
    until(lambda: (shown := fleet.pgcrawl("status", "slow").stdout) and all(words in shown for words in wanted))


def test_a_title_cannot_drive_the_terminal(fleet, serve):
    crawl = fleet.crawl(serve(lambda _: page(title="a\x1b[2Jb")).url()).finish()
    shown = fleet.pgcrawl("sql", "-c", f"SELECT title FROM pages WHERE crawl = '{crawl.name}'").stdout
    assert shown.split() == ["title", "a\ufffd[2Jb"]
