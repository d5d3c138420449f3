import json
import random

from tests.support.sites import page, site
from tests.support.waiting import until
from tests.support.web import Reply


def prose(seed, words=400):
    return " ".join(f"w{number}" for number in random.Random(seed).choices(range(5000), k=words))


def linked(replies):
    """The home page is a page of its own, with no text."""
    replies["/"] = Reply("".join(f'<a href="{path}"></a>' for path in replies))
    return site(replies)


def duplicates(crawl):
    records = crawl.records("pages", "url,duplicate_of")
    return {r["url"].rpartition("/")[2]: r["duplicate_of"].rpartition("/")[2] for r in records if r["duplicate_of"]}


def test_copies_are_marked_and_judged_again_when_their_original_changes(fleet, serve):
    def canonical(target, seed):
        return Reply(f'<link rel="canonical" href="{target}">{prose(seed)}')

    replies = {
        "/first": Reply(prose(1)),
        "/same": Reply(prose(1)),
        "/near": Reply(f"<nav>{prose(2)}</nav>{prose(1)} and a little more"),
        "/half": Reply(prose(1, 200) + " " + prose(3, 200)),
        "/print": canonical("/half", 4),
        "/orphan": canonical("/never-fetched", 5),
        "/ping": canonical("/pong", 6),
        "/pong": canonical("/ping", 7),
    }
    crawl = fleet.crawl(serve(linked(replies)).url(), concurrency=1, exclude=["*/never-fetched"]).finish()
    assert fleet.value("SELECT count(*) FROM engine.bodies WHERE crawl = %s", crawl.name) == len(replies) - 1
    assert duplicates(crawl) == {"same": "first", "near": "first", "print": "half"}
    assert len(crawl.records("pages", distinct=True)) == len(replies) - 3
    assert sorted(row.kind for row in crawl.rows("duplicates").values()) == ["canonical", "similar", "similar"]
    replies["/first"] = Reply(prose(8))
    assert duplicates(crawl.run_again()) in ({"near": "same", "print": "half"}, {"same": "near", "print": "half"})


def test_search_ranks_pages_shows_snippets_and_follows_changes(fleet, serve):
    replies = {
        "/aside": Reply(f"<title>Other</title>{prose(1)} one vacuum is running {prose(2)}"),
        "/main": Reply(f"<title>Vacuuming</title>{prose(3)} how to vacuum a table"),
        "/menu": Reply("<nav>vacuum</nav>nothing"),
        "/notes": Reply("plain <vacuumed> notes\0" + prose(4, 300_000), headers={"Content-Type": "text/plain"}),
    }
    web = serve(linked(replies))
    crawl = fleet.crawl(web.url()).finish()

    def search(words, status=0):
        done = fleet.pgcrawl("search", words, "--crawl", crawl.name, "--json", status=status)
        return {hit["url"]: hit["snippet"] for hit in map(json.loads, done.stdout.splitlines())}

    assert crawl.status()["index_lag"]["pages"] == 5
    hits = search("vacuums")
    assert list(hits) == [web.url("/main"), web.url("/aside"), web.url("/notes")]
    assert "**vacuum** is running" in hits[web.url("/aside")]
    assert list(search('"vacuum a table" -running')) == [web.url("/main")]
    assert search("the", status=2) == {}

    maintainer = fleet.start_pgcrawl("maintain")
    replies |= {"/main": Reply(status=404), "/aside": page(title="Freezing")}
    crawl.run_again()
    until(lambda: crawl.status()["index_lag"] == {"pages": 0, "seconds": 0})
    maintainer.terminate()
    assert maintainer.wait() == 0
    assert list(search("vacuum OR freeze")) == [web.url("/aside"), web.url("/notes")]


def test_the_index_follows_a_page_whose_change_does_not_count_as_one(fleet, serve):
    replies = {"/": Reply("<meta name=description content=Old><p>The same text")}
    crawl = fleet.crawl(serve(site(replies)).url()).finish()
    query = f"SELECT description FROM documents WHERE crawl = '{crawl.name}'"
    assert "Old" in fleet.pgcrawl("sql", "-c", query).stdout
    replies["/"] = Reply("<meta name=description content=New><p>The same text")
    assert crawl.run_again().changes() == {}
    assert "New" in fleet.pgcrawl("sql", "-c", query).stdout
