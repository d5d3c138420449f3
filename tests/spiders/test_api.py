import json
import sys
import threading

import pytest

from tests.support.sites import site, tree
from tests.support.waiting import until
from tests.support.web import Reply

# Run with -c, its spider is in no file, like a notebook's.
NOTEBOOK = """
import json, sys, pgcrawl

SUFFIX = "!"
class Titles(pgcrawl.Spider):
    download_delay = 0
    def start_requests(self):
        yield pgcrawl.Request(self.home, meta={"first": True})
    def parse(self, response):
        print("a callback's print does not reach stdout")
        yield {"title": response.css("title::text").get() + SUFFIX, **response.meta}
        yield from response.follow_all(css="a")

first = pgcrawl.crawl(Titles, arguments={"home": sys.argv[1]})
found = {"items": list(first.items()), "pages": list(first.pages("url,status")), "stats": first.stats()["urls"]}
found["chunks"] = [chunk["position"] for chunk in first.chunks("position", chunk_size=1000, select="a")]
SUFFIX = "?"
second = pgcrawl.crawl(Titles, arguments={"home": sys.argv[1]}).wait()
found |= {"runs": [first.run, second.run], "again": list(second.items())}
with pgcrawl.crawl(sys.argv[2], max_depth=0) as slow:
    try:
        slow.wait(0.1)
    except TimeoutError:
        found["so far"] = list(slow.pages(wait=False))
json.dump(found, open("found.json", "w"))
"""


def test_a_handle_gives_items_pages_and_stats_and_leaves_no_process(laptop, serve):
    web, slow = serve(tree(3)), serve(site({"/": Reply(until=threading.Event())}))
    script = laptop.spawn(sys.executable, "-c", NOTEBOOK, web.url(), slow.url())
    assert script.wait() == 0
    assert json.loads((laptop.folder / "found.json").read_text()) == {
        "items": [{"title": "0!", "first": True}, {"title": "1!"}, {"title": "2!"}],
        "chunks": [0, 0, 0],
        "pages": [{"url": web.url(path), "status": 200} for path in ("/", "/1", "/2")],
        "stats": {"pending": 0, "leased": 0, "done": 3, "failed": 0, "skipped": 0},
        "runs": [1, 2],
        "again": [{"title": "0?", "first": True}, {"title": "1?"}, {"title": "2?"}],
        "so far": [],
    }
    assert script.log.read_text() == ""
    until(lambda: not laptop.stack_processes())


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("custom_settings = {}", "custom_settings, which a pgcrawl.Spider does not support"),
        ("start_urls = 'http://127.0.0.1:1/'", "start_urls must be a list"),
        ("start_urls = ['/relative']", "not an absolute"),
        ("allowed_domains = ['https://example.com/']", "takes host names"),
        ("concurrent_requests_per_domain = 0", "needs concurrent_requests"),
        ("download_delay = '2'", "download_delay must be"),
        ("per_domain = {'example.com': {'delay': 1}}", "must be a dict with"),
        ("deferred_callbacks = ['nothing']", "names of its methods"),
        ("def start_requests(self): yield pgcrawl.Request('http://127.0.0.1:1/', lambda r: 1)", "must be a method"),
        ("pass", "has no start_urls"),
        ("pass\npgcrawl.crawl(Own)", "__main__"),
        ("pass\nclass Other(pgcrawl.Spider): pass", "choose one of own.py:Own, own.py:Other"),
    ],
)
@pytest.mark.slow
def test_a_wrong_spider_is_refused_before_anything_starts(idle_laptop, body, complaint):
    (idle_laptop.folder / "own.py").write_text(f"import pgcrawl\nclass Own(pgcrawl.Spider):\n    {body}\n")
    assert complaint in idle_laptop.pgcrawl("crawl", "--spider", "own.py", status=2, traceback=True).stderr
    assert not idle_laptop.data.exists()
