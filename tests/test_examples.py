import csv
import gzip
import io
import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

from warcio.archiveiterator import ArchiveIterator

from tests.support.processes import CHECKOUT, PROGRAMS
from tests.support.shop import Shop
from tests.support.sites import NOT_FOUND, page, redirect, robots, site
from tests.support.waiting import until
from tests.support.web import Reply

EXAMPLES = CHECKOUT / "examples"


def run(user, example, *arguments, **environment):
    command = [sys.executable, EXAMPLES / example] if example.endswith(".py") else [EXAMPLES / example]
    environment["PATH"] = f"{PROGRAMS}:{user.environment['PATH']}"
    assert user.spawn(*command, *arguments, environment=environment).wait() == 0


def table(user, name):
    return list(csv.DictReader(io.StringIO((user.folder / name).read_text())))


def test_the_sql_commands_are_the_same_after_a_kill_half_way(laptop, serve, manual):
    half_way = threading.Event()

    def answer(request):
        file = manual / request.path[1:]
        return Reply(file.read_bytes(), until=half_way if len(web.pages) > 90 else None) if file.exists() else NOT_FOUND

    web = serve(answer)
    laptop.environment["PGCRAWL_LEASE_SECONDS"] = "3"
    command = ["crawl", web.url("/sql-commands.html"), "--spider", EXAMPLES / "sql_commands.py", "--rate-limit", 0]
    first = laptop.start_pgcrawl(*command, "-o", "resumed.csv")
    until(lambda: len(web.pages) > 90 and laptop.sql("SELECT count(*) FROM items")[0][0] > 50)
    workers = {int(row.worker.rpartition("/")[2]) for row in laptop.sql("SELECT worker FROM engine.fetches")}
    for process in laptop.stack_processes():
        if process.pid in workers:
            process.kill()
    first.send_signal(signal.SIGKILL)
    until(lambda: not laptop.stack_processes())
    half_way.set()
    assert "Resuming" in laptop.pgcrawl(*command, "-o", "resumed.csv").stderr
    assert len(web.pages) < 184 + 40
    laptop.pgcrawl(*command, "--name", "undisturbed", "-o", "whole.csv")
    rows = table(laptop, "resumed.csv")
    assert rows == table(laptop, "whole.csv")
    assert len({row["command"] for row in rows if all(row.values())}) == len(rows) == 183
    assert rows[0] == {
        "command": "ABORT",
        "purpose": "abort the current transaction",
        "synopsis": "ABORT [ WORK | TRANSACTION ] [ AND [ NO ] CHAIN ]",
        "url": web.url("/sql-abort.html"),
    }


def test_the_docs_corpus_yields_only_what_changed(fleet, serve):
    def doc(text, *links):
        navigation = "".join(f'<a href="{link}">menu</a>' for link in (*links, "/blog"))
        return lambda _: Reply(f"<nav>{navigation}</nav><main><h1>{text}</h1></main><footer>{len(web.pages)}</footer>")

    docs = {"/guide/": doc("Home", "same", "edited", "gone")}
    docs |= {f"/guide/{name}": doc(name) for name in ("same", "edited", "gone")}
    web = serve(site(docs))
    run(fleet, "docs_corpus.sh", web.url("/guide/"), "--rate-limit", "0")
    docs |= {"/guide/": doc("Home", "same", "edited", "new"), "/guide/edited": doc("Better"), "/guide/new": doc("New")}
    del docs["/guide/gone"]
    run(fleet, "docs_corpus.sh", web.url("/guide/"), "--rate-limit", "0")
    changes = [json.loads(line) for line in (fleet.folder / "changes.jsonl").read_text().splitlines()]
    assert {Path(change["url"]).name: change["change"] for change in changes} == {
        "edited": "changed",
        "gone": "removed",
        "new": "added",
    }
    files = {file.name: file.read_text() for file in (fleet.folder / "corpus").rglob("*.md")}
    assert set(files) == {"index.md", "same.md", "edited.md", "new.md"}
    assert files["edited.md"] == f'---\nurl: "{web.url("/guide/edited")}"\ntitle: null\n---\n\n# Better\n'


def test_the_chunks_of_a_second_run_are_only_those_that_changed(fleet, serve):
    def chunks(last):
        replies["/"] = Reply(f"<title>Guide</title><h1>Start</h1><p>Same.</p><h2>End</h2><p>{last}</p>")
        run(fleet, "chunks.sh", web.url(), "--rate-limit", "0")
        return [json.loads(line) for line in (fleet.folder / "chunks.jsonl").read_text().splitlines()]

    web = serve(site(replies := {}))
    (_, old), (removed, added) = chunks("Old."), chunks("New.")
    assert (removed["change"], removed["id"]) == ("removed", old["id"])
    assert added == old | {"id": added["id"], "text": "## End\n\nNew."}
    assert (added["title"], added["headings"], added["position"]) == ("Guide", ["Start", "End"], 1)


def test_every_pdf_is_saved_and_nothing_else(fleet, serve):
    def sent(number, content_type, **headers):
        return Reply(b"%%PDF-1.4\n\xff%d" % number, headers={"Content-Type": content_type, **headers})

    named = {"Content-Disposition": "attachment; filename=Plan.pdf"}
    replies = {"/": page("/more", "/a.pdf", "/missing.pdf", "/login.pdf"), "/more": page("/get"), "/login.pdf": page()}
    replies |= {"/a.pdf": sent(1, "application/pdf"), "/get": sent(2, "application/octet-stream", **named)}
    web = serve(site(replies))
    run(fleet, "pdfs.sh", web.url(), "--rate-limit", "0", "--name", "pdfs")
    files = {file.name: file.read_bytes() for file in (fleet.folder / "pdfs").glob("*/*")}
    assert files == {"a.pdf": replies["/a.pdf"].body, "Plan.pdf": replies["/get"].body}
    del replies["/a.pdf"], replies["/login.pdf"]
    run(fleet, "pdfs.sh", web.url(), "--rate-limit", "0", "--name", "pdfs")
    changes = fleet.pgcrawl("export", "pdfs", "--type", "pdf", "--changed", "--fields", "url,change").stdout
    assert json.loads(changes) == {"url": web.url("/a.pdf"), "change": "removed"}


def test_the_broken_link_report_has_every_referring_page(fleet, serve):
    outside = serve(site({"/fine": page("/further", title="x" * 100_000), "/moved": redirect("/nowhere")}))
    dead = serve(site({}))
    dead.go_down()
    away = [outside.url("/fine"), outside.url("/moved"), dead.url()]
    replies = {"/": page("/a", "/missing", *away), "/a": page("/missing#part", "/old", "/lost"), "/old": redirect("/")}
    web = serve(site(replies | {"/lost": Reply(status=302)}))
    run(fleet, "broken_links.sh", web.url(), "--retries", "0", "--rate-limit", "0", "--allow-network", "127.0.0.0/8")
    found = [
        (r["url"], r["status"], r["error"].split(":")[0], r["location"], r["parent"])
        for r in table(fleet, "broken.csv")
    ]
    assert found == [
        (web.url("/missing"), "404", "", "", web.url()),
        (outside.url("/moved"), "404", "", outside.url("/nowhere"), web.url()),
        (dead.url(), "", "connection_error", "", web.url()),
        (web.url("/missing"), "404", "", "", web.url("/a")),
        (web.url("/lost"), "302", "", "", web.url("/a")),
    ]
    assert "/further" not in outside.paths


def test_daily_prices_build_a_history(laptop, serve):
    web = serve(shop := Shop(requests_per_login=3))
    run(laptop, "prices.py", web.url(), "u", SHOP_PASSWORD="sesame")
    shop.prices["sku7"] = 1.25
    del shop.prices["sku9"]
    run(laptop, "prices.py", web.url(), "u", SHOP_PASSWORD="sesame")
    assert {row["sku"]: float(row["price"]) for row in table(laptop, "prices.csv")} == shop.prices
    history = table(laptop, "price-history.csv")
    assert [(row["_run"], row["price"]) for row in history if row["sku"] == "sku7"] == [("1", "17.5"), ("2", "1.25")]
    assert len(history) == 19


def test_the_survey_has_one_row_for_each_seed(fleet, serve):
    def answer(request):
        place = web.hosts.index(request.host)
        if request.path == "/robots.txt":
            return robots("User-agent: *\nDisallow: /" if place == 3 else "")
        moved = redirect(web.url("/home")) if request.path == "/" else page("/deeper", title="Home")
        return (moved, moved, Reply(status=500), page(), page(title="Bare"))[place]

    web = serve(answer, hosts=5)
    bare = web.url("/", 4).removeprefix("http://")
    seeds = [*web.homes[:4], bare, "htp://typo.test/"]
    (fleet.folder / "sites.csv").write_text("name,site\n" + "".join(f"x,{url}\n" for url in seeds))
    run(fleet, "survey.sh", "sites.csv", "--retries", "0", "--timeout", "2")
    *rows, typo = table(fleet, "survey.csv")
    assert (typo["seed"], typo["error"].split(": ")[:2]) == (seeds[-1], ["invalid_url", "sites.csv, line 7"])
    assert [(r["seed"], r["url"], r["state"], r["title"], r["error"]) for r in rows] == [
        (web.homes[0], web.url("/home"), "done", "Home", ""),
        (web.homes[1], web.url("/home"), "done", "Home", ""),
        (web.homes[2], web.homes[2], "failed", "", "http_error: HTTP 500"),
        (web.homes[3], web.homes[3], "skipped", "", "robots_disallowed"),
        (f"https://{bare}", web.homes[4], "done", "Bare", ""),
    ]


def test_the_archive_has_the_pages_and_all_that_they_need(fleet, serve):
    def typed(body, content_type, **headers):
        return Reply(body, headers={"Content-Type": content_type, **headers})

    files = {
        "/site.css": typed("@import 'more.css'; p { background: url(back.png) }", "text/css"),
        "/more.css": typed("", "text/css"),
        "/app.js": typed(gzip.compress(b"alert(1)"), "text/javascript", **{"Content-Encoding": "gzip"}),
    }
    cdn = serve(site(files, lambda request: typed(bytes(range(256)), "image/png")))
    home = f"""<link rel=stylesheet href="{cdn.url("/site.css")}"><script src="{cdn.url("/app.js")}"></script>
               <img src="{cdn.url("/a.png")}" srcset="{cdn.url("/b.png")} 2x"><a href="{cdn.url("/page")}"></a>
               <a href="/old"></a>"""
    web = serve(site({"/": Reply(home), "/old": redirect("/new"), "/new": page()}))
    run(fleet, "archive.sh", web.url(), "--rate-limit", "0", "--allow-network", "127.0.0.0/8")
    checked = subprocess.run([PROGRAMS / "warcio", "check", "-v", fleet.folder / "site.warc.gz"], capture_output=True)
    assert (checked.returncode, checked.stdout.count(b"digest pass")) == (0, 1 + 2 * 9)
    with (fleet.folder / "site.warc.gz").open("rb") as file:
        bodies = {
            record.rec_headers["WARC-Target-URI"]: record.content_stream().read()
            for record in ArchiveIterator(file)
            if record.rec_type == "response"
        }
    assets = [cdn.url(path) for path in (*files, "/back.png", "/a.png", "/b.png")]
    assert set(bodies) == {web.url(), web.url("/old"), web.url("/new"), *assets}
    assert (bodies[cdn.url("/app.js")], bodies[cdn.url("/back.png")]) == (b"alert(1)", bytes(range(256)))
