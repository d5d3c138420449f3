"""Firecrawl's own clients, unchanged."""

import contextlib
import json
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest
from firecrawl import Firecrawl
from firecrawl.v2.types import ScrapeOptions
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from models.settings import Settings
from tests.jobs.api import KEY
from tests.support.sites import robots, site, tree
from tests.support.waiting import until

JAVASCRIPT_CLIENT = "@mendable/firecrawl-js@4.52.0"


def installed(package):
    """The folder that has its node_modules."""
    folder = Settings().cache_dir / package.replace("/", "-")
    if not folder.exists():
        assert shutil.which("npm"), "this test needs node and npm"
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as work:
            quietly = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
            subprocess.run(["npm", "install", "--prefix", Path(work, "files"), *quietly, package], check=True)
            with contextlib.suppress(OSError):  # another pytest process was first
                Path(work, "files").rename(folder)
    return folder


@pytest.fixture
def stuck(running_cluster, serve):
    """A URL that is never fetched."""
    web = serve(tree(1))
    running_cluster.sql("INSERT INTO domains (name, paused) VALUES (%s, true)", web.hosts[0])
    return web.url()


def titles(documents):
    return sorted(document.metadata.title for document in documents)


def test_the_python_client(api, serve, stuck):
    web = serve(site({"/robots.txt": robots("User-agent: *\nDisallow: /9$")}, tree(111)))
    client = Firecrawl(api_key=KEY, api_url=api.url)
    old = client.v1.async_crawl_url(web.url(), limit=3, ignore_sitemap=True, allow_backward_links=True, max_depth=2)
    job = client.crawl(web.url(), scrape_options=ScrapeOptions(formats=["markdown", "links"]), poll_interval=0.2)
    assert (job.status, job.total, len(set(titles(job.data))), len(job.data)) == ("completed", 100, 100, 100)
    assert web.url("/1") in job.data[0].links and web.url("/1") in job.data[0].markdown
    assert client.get_crawl_errors(job.id).robots_blocked == [web.url("/9")]
    assert client.cancel_crawl(job.id) is False
    until(lambda: client.v1.check_crawl_status(old.id).status == "completed")
    assert len(client.v1.check_crawl_status(old.id).data) == 3

    batch = client.start_batch_scrape([web.url("/1"), web.url("/2")], formats=["html"], idempotency_key="python")
    watcher, done, ends = client.watcher(batch.id, kind="batch", poll_interval=1), threading.Event(), []
    watcher.add_event_listener("done", lambda end: (ends.append(end), done.set()))
    watcher.start()
    assert done.wait(60) and len(ends[0]["data"]) == 2
    assert titles(client.get_batch_scrape_status(batch.id).data) == ["1", "2"]
    assert client.get_batch_scrape_errors(batch.id).errors == []

    waiting = client.start_crawl(stuck)
    assert (waiting.id, stuck) in [(one.id, one.url) for one in client.get_active_crawls().crawls]
    assert (client.cancel_crawl(waiting.id), client.get_crawl_status(waiting.id).status) == (True, "cancelled")


def test_a_watcher_gets_each_document_over_a_websocket_if_it_has_the_key(api, serve):
    client, documents, done = Firecrawl(api_key=KEY, api_url=api.url), [], threading.Event()
    job = client.start_crawl(serve(tree(5)).url())
    watcher = client.watcher(job.id, poll_interval=60)
    watcher.add_event_listener("document", lambda event: documents.append(event["data"]["metadata"]["title"]))
    watcher.add_event_listener("done", lambda _: done.set())
    watcher.start()
    assert done.wait(60) and sorted(documents) == list("01234")
    address = job.url.replace("http", "ws", 1)
    with connect(address, subprotocols=[KEY], proxy=None) as socket:  # as JavaScript sends it
        assert [json.loads(message)["type"] for message in socket] == ["catchup", *["document"] * 5, "done"]
    with pytest.raises(InvalidStatus, match="403"):
        connect(address, subprotocols=["wrong"], proxy=None)


def test_the_javascript_client(api, serve, stuck):
    script, web = Path(__file__).with_name("client.mjs"), serve(tree(105))
    command = ["node", script, installed(JAVASCRIPT_CLIENT), api.url, KEY, web.url(), stuck]
    crawled, watched, cancelled, old = json.loads(subprocess.check_output(command, timeout=120))
    assert crawled == ["completed", 105, 105, {"errors": [], "robotsBlocked": []}]
    assert (watched, cancelled, old) == (["1", "2"], [True, True, "cancelled"], ["3"])
