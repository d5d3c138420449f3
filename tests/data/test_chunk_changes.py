"""Applying a run's changes to the chunks of the run before must give the chunks of this run."""

from datetime import UTC, datetime

import pytest

from models.errors import UsageError
from tests.support.sites import page, redirect, robots, site
from tests.support.web import Reply


def article(*names):
    return Reply("".join(f"<h2>On {name}</h2><p>What there is to say about {name}.</p>" for name in names))


class Store:
    """A user's copy of a crawl's chunks."""

    def __init__(self, crawl, **selection):
        self._crawl, self._selection = crawl, selection
        self.chunks = self._whole()

    def _whole(self):
        records = self._crawl.records("chunks", **self._selection)
        assert len({record["id"] for record in records}) == len(records)
        return {record["id"]: (record["url"], record["text"]) for record in records}

    def update(self, **since):
        """Returns the names of the pages that lost chunks, and of those that gained some."""
        touched = {"removed": [], "added": []}
        for record in self._crawl.records("chunks", **self._selection, **(since or {"changed": True})):
            touched[record["change"]].append(record["url"].rpartition("/")[2])
            if record["change"] == "added":
                assert record["id"] not in self.chunks
                self.chunks[record["id"]] = (record["url"], record["text"])
            elif record["id"]:
                del self.chunks[record["id"]]
            else:
                self.chunks = {key: chunk for key, chunk in self.chunks.items() if chunk[0] != record["url"]}
        assert self.chunks == self._whole()
        return sorted(touched["removed"]), sorted(touched["added"])


def test_changes_are_exactly_the_chunks_to_add_and_to_delete(fleet, serve):
    def validated(request):
        is_known = "if-none-match" in request.headers
        return Reply(status=304) if is_known else Reply(article("tags").body, headers={"ETag": '"1"'})

    names = ["edited", "gone", "moved", "down", "barred"]
    replies = {f"/{name}": article(name, "cats", "cats") for name in names} | {"/tagged": validated}
    replies |= {"/stamped": Reply("<p>Built at 10:00:01</p>"), "/notes": robots("# One\n\nA\n\n# Two\n\nB")}
    web = serve(site(replies))
    replies["/"] = page(*replies, "/new")
    crawl = fleet.crawl(web.url(), retries=0).finish()
    by_run, by_time, moment = Store(crawl), Store(crawl), datetime.now(UTC)
    assert {record["id"] for record in crawl.records("chunks", changed=True)} == set(by_run.chunks)

    replies |= {"/gone": Reply(status=410), "/moved": redirect("/edited"), "/down": Reply(status=503)}
    replies |= {"/edited": article("dogs", "edited", "cats"), "/new": article("news")}
    replies |= {"/stamped": Reply("<p>Built at 10:00:02</p>"), "/notes": robots("# One\n\nA\n\n# Two\n\nC")}
    fleet.sql("UPDATE crawls SET exclude = '{/barred}' WHERE name = %s", crawl.name)
    assert web.url("/stamped") not in crawl.run_again().changes()
    assert by_run.update() == (
        sorted(["barred", "gone", "moved"] * 3 + ["edited", "notes", "stamped"]),
        ["edited", "new", "notes", "stamped"],
    )

    replies |= {"/down": article("down", "cats", "mice"), "/gone": article("gone")}
    crawl.run_again()
    assert by_run.update() == (["down"], ["down", "gone"])
    by_time.update(since=moment)

    replies["/edited"] = article("dogs", "birds")
    crawl.run_again()
    fleet.sql(
        "DELETE FROM engine.fetches WHERE run < 4 AND digest IN (SELECT digest FROM frontier WHERE url = %s)",
        web.url("/edited"),
    )
    assert by_run.update() == (["edited"], ["edited", "edited"])
    with pytest.raises(UsageError, match="add url to --fields"):
        crawl.records("chunks", "text", changed=True)


def test_a_page_that_becomes_a_copy_or_stops_being_one_is_a_change(fleet, serve):
    replies = {"/": page("/a", "/c"), "/a": article("cats", "dogs"), "/c": article("mice")}
    web = serve(site(replies))
    store = Store(crawl := fleet.crawl(web.url()).finish(), distinct=True)
    replies |= {"/c": replies["/a"]}
    assert crawl.run_again() and store.update() == (["c"], [])
    assert crawl.run_again() and store.update() == ([], [])
    replies["/a"] = Reply(status=404)
    assert crawl.run_again() and store.update() == (["a", "a"], ["c", "c"])


def test_a_new_template_changes_the_chunks_of_pages_that_stayed_the_same(fleet, serve):
    def own(number):
        story = "".join(
            f"<p>Harbour {number} has {n} boats, and each of them leaves at {number + n}.</p>" for n in range(6)
        )
        return Reply(f"<div><h1>Harbour {number}</h1>{story}</div><div><p>{notice}</p></div>")

    notice = "We have written about harbours for many years, and we hope that you enjoy what we have found. " * 3
    bodies = {f"/{number}": own(number) for number in range(12)}
    replies = {"/": page(*bodies), "/0": bodies["/0"]}
    web = serve(site(replies))
    store = Store(crawl := fleet.crawl(web.url()).finish())
    replies |= bodies
    assert web.url("/0") not in crawl.run_again().changes()
    assert store.update()[0] == ["0"]


def test_since_a_time_when_a_rule_barred_a_page_all_its_chunks_are_new(fleet, serve):
    replies = {"/": page("/a"), "/a": article("cats", "dogs")}
    crawl = fleet.crawl(serve(site(replies)).url()).finish()
    fleet.sql("UPDATE crawls SET exclude = '{/a}' WHERE name = %s", crawl.name)
    store, moment = Store(crawl.run_again()), datetime.now(UTC)
    fleet.sql("UPDATE crawls SET exclude = '{}' WHERE name = %s", crawl.name)
    crawl.run_again()
    replies["/a"] = article("cats", "dogs", "mice")
    crawl.run_again()
    assert store.update(since=moment) == ([], ["a"] * 3)
