"""The dashboard's lists and downloads, on stored pages and without workers."""

import contextlib
import csv
import gzip
import io
import json
import random
import socket
import tracemalloc
import zipfile
from urllib.parse import urlsplit

import pyarrow.parquet
import pytest
import requests

from pgcrawl.export.folder import LAYOUTS
from pgcrawl.export.table import Table
from pgcrawl.export.zipped import write_zip
from tests.monitoring.described import undescribed
from tests.support.cluster import Cluster
from tests.support.monitoring import KEY, WITH_KEY
from tests.support.processes import open_folder
from tests.support.stored import store
from tests.support.waiting import until

pytestmark = pytest.mark.slow
PAGES = {f"http://a.test/{n}": f"<title>Page {n}</title><p>{'quince ' * (1 + n % 3)} number {n}" for n in range(7)}


@pytest.fixture(scope="module")
def own(postgres):
    with open_folder() as path, contextlib.closing(Cluster(path, postgres.create_database(), api_key=KEY)) as cluster:
        store(cluster.database, PAGES)
        cluster.server = cluster.start_server("--rate-limit", "10/s", "--render", "never")
        yield cluster


def get(own, path, **query):
    return requests.get(f"{own.server.url}/api/{path}", query, headers=WITH_KEY, stream=True)


def post(own, path, **body):
    return requests.post(f"{own.server.url}/api/{path}", json=body, headers=WITH_KEY)


def paged(own, path, field, **query):
    found, after = [], ""
    while after is not None:
        reply = get(own, path, after=after, **query).json()
        found, after = found + reply[field], reply["next"]
    return found


def listed(own, crawl, **query):
    return [row["url"] for row in paged(own, "urls", "urls", crawl=crawl, **query)]


def test_each_list_gives_every_row_once(own):
    assert listed(own, "default", limit=3) == list(PAGES)
    until(lambda: get(own, "search", words="quince").json()["not_indexed"] == 0)
    hits = paged(own, "search", "hits", words="quince", limit=2)
    assert hits == get(own, "search", words="quince", crawl="default").json()["hits"] and len(hits) == len(PAGES)
    own.sql("INSERT INTO crawls (name, state) SELECT 'Same_' || n, 'finished' FROM generate_series(1, 5) n")
    names = [crawl["name"] for crawl in paged(own, "crawls", "crawls", contains="me_", limit=2)]
    assert names == [f"Same_{n}" for n in range(5, 0, -1)]
    assert get(own, "search", words="quince", crawl="Same_1").json()["hits"] == []
    own.sql("INSERT INTO domains (name, paused) SELECT n || '.test', n > 1 FROM generate_series(1, 4) n")
    assert [domain["name"] for domain in paged(own, "domains", "domains", limit=2)] == ["2.test", "3.test", "4.test"]


def test_filters_find_the_few_urls_of_a_crawl_that_is_too_large_to_sort(own):
    own.sql("""
        INSERT INTO crawls (name, state) VALUES ('large', 'finished');
        INSERT INTO frontier (crawl, domain, url, admitted, state, reason)
        SELECT 'large', n % 3 || '.test', 'http://large.test/' || n, true,
               CASE WHEN n % 1000 = 0 THEN 'failed' ELSE 'skipped' END, CASE WHEN n % 2000 = 0 THEN 'timeout' END
        FROM generate_series(1, 25000) n;
        INSERT INTO engine.fetches (crawl, domain, digest, run, fetched_at, seconds, worker, status)
        SELECT crawl, domain, digest, 1, now(), 0, '', status FROM frontier, unnest('{404, 503}'::int[]) status
        WHERE crawl = 'large' AND state = 'failed' ORDER BY status""")
    failed = sorted(f"http://large.test/{n}" for n in range(1000, 25001, 1000))
    for rows in (25_000, 10**8):  # in a large database, the filters go by the key alone
        own.sql("UPDATE pg_class SET reltuples = %s WHERE relname = 'frontier'", rows)
        assert sorted(listed(own, "large", state="failed", limit=7)) == failed
        assert sorted(listed(own, "large", status="5xx")) == failed
        assert len(listed(own, "large", reason="timeout")) == 12
        assert listed(own, "large", contains="TEST/24999") == ["http://large.test/24999"]
        assert listed(own, "large", status="404") == listed(own, "large", contains="%") == []
    own.sql("ANALYZE frontier")


def test_every_reply_is_described(own):
    query = {"crawl": "default", "name": "default", "url": "http://a.test/1", "words": "quince"}
    paths = requests.get(f"{own.server.url}/openapi.json").json()["paths"]
    files = {"/api/export", "/api/download", "/api/page/screenshot"}
    for path in (path for path in paths.keys() - files if path.startswith("/api/")):
        if "get" in paths[path]:
            assert undescribed(own.server, path, **query) == []
        if "post" in paths[path]:
            assert "$ref" in paths[path]["post"]["responses"]["200"]["content"]["application/json"]["schema"]


def test_a_long_list_starts_a_crawl_under_the_servers_limits(own):
    urls = [f"http://long.test/{'x' * 100}/{n}" for n in range(1000)]
    names = [post(own, "crawls", urls=urls, rate_limit=rate).json()["name"] for rate in ("0", "1/m")]
    assert names == ["long.test", "long.test-2"]
    assert own.sql("SELECT rate_limit FROM crawls WHERE name = ANY (%s) ORDER BY name", names) == [("10/s",), ("1/m",)]
    assert get(own, "crawl", name="long.test").json()["urls"]["pending"] == 1000


def test_a_wrong_request_gets_a_plain_message(own):
    seed = ["http://a.test/"]
    post(own, "seeds", crawl="open", urls=seed).raise_for_status()
    answers = {
        "no crawl named": post(own, "crawls/pause", name="unknown"),
        "name: String": post(own, "crawls/pause", name="a\0b"),
        "name: Input": post(own, "crawls/resume", name="\ud800"),
        "cancel it first": post(own, "crawls/rerun", name="open"),
        "already a crawl": post(own, "crawls", name="default", urls=seed),
        "is not public": post(own, "crawls", urls=["http://127.0.0.1:1/"]),
        "can match no URL": post(own, "crawls", urls=seed, exclude=["old"]),
        "allow_networks is not supported": post(own, "crawls", urls=seed, allow_networks=["127.0.0.0/8"]),
        "at least one URL": post(own, "seeds", urls=[]),
        "not an http or https URL": post(own, "seeds", urls=["ftp://a.test/"]),
        "urls.0": post(own, "seeds", urls=["http://a.test/\0a"]),
        "1 to 100 printable": post(own, "seeds", crawl="", urls=seed),
        "'not a host' is not a host": post(own, "domains", name="not a host"),
        "'*.a.test' is not a host": post(own, "domains", name="*.a.test", rate_limit="1/s"),
        "is not a rate": post(own, "domains", name="a.test", rate_limit="1/day"),
        "concurrency": post(own, "domains", name="a.test", concurrency=0),
        "queue is not supported": post(own, "domains", name="a.test", queue="mine"),
        "not a place in this list": get(own, "urls", crawl="default", after="\N{SNOWMAN}"),
        "stored no page": get(own, "page", crawl="default", url="http://a.test/missing"),
        "no spider": post(own, "downloads", crawl="default", rows="items"),
        "no field 'colour'": get(own, "export", crawl="default", fields="colour"),
    }
    assert {text: one.text for text, one in answers.items() if one.status_code != 400 or text not in one.text} == {}


def test_each_format_is_downloaded_by_a_link_that_needs_no_key(own):
    def files(data):
        return [name for name in zipfile.ZipFile(io.BytesIO(data)).namelist() if name != "index.jsonl"]

    readers = {
        "jsonl": lambda data: list(map(json.loads, data.splitlines())),
        "json": json.loads,
        "csv": lambda data: list(csv.DictReader(data.decode().splitlines())),
        "parquet": lambda data: pyarrow.parquet.read_table(io.BytesIO(data), use_threads=False),
        "warc": lambda data: data.split(b"WARC-Type: response")[1:],
        "warc.gz": lambda data: gzip.decompress(data).split(b"WARC-Type: response")[1:],
        "markdown": files,
        "files": files,
    }
    for name in get(own, "choices").json()["formats"]:
        link = f"{own.server.url}/{post(own, 'downloads', crawl='default', format=name).json()['url']}"
        assert len(readers[name](requests.get(link).content)) == len(PAGES), name
    assert requests.get(link.replace("ticket=g", "ticket=h")).status_code == 401


def test_a_download_that_fails_or_is_left_never_looks_whole_and_frees_its_slot(own):
    noise = random.Random(0).randbytes
    store(own.database, {f"http://b.test/{n}": noise(10**6) for n in range(12)}, "application/octet-stream")
    try:
        for _ in range(5):  # more than may be under way at once
            until(lambda: (answer := get(own, "export", crawl="default", format="files")).close() or answer.ok)
        own.sql("""UPDATE engine.bodies SET data = NULL, location = '/missing' WHERE sha256 = (
                       SELECT sha256 FROM engine.current_fetches WHERE url = 'http://b.test/2')""")
        answer, received = until(lambda: get(own, "export", crawl="default", format="files")), io.BytesIO()
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            received.writelines(answer.iter_content(4096))
        assert received.tell() > 10**6 and not zipfile.is_zipfile(received)
        address = urlsplit(own.server.url)
        with socket.create_connection((address.hostname, address.port)) as old:  # its end would pass for the file's
            old.sendall(
                f"GET /api/export?crawl=default&format=files HTTP/1.0\r\nAuthorization: Bearer {KEY}\r\n\r\n".encode()
            )
            assert old.recv(12).endswith(b"503")
    finally:
        own.sql("DELETE FROM frontier WHERE domain = 'b.test'; DELETE FROM engine.unindexed WHERE domain = 'b.test'")


def test_an_archive_keeps_nothing_in_memory_for_each_file(tmp_path):
    peaks = []

    def records():
        page = {"status": 200, "title": "", "change": "added", "markdown": "text"}
        for n in range(600):
            if n in (199, 599):
                peaks.append(tracemalloc.get_traced_memory()[0])
            yield page | {"url": f"http://a.test/{n}"}

    tracemalloc.start()
    try:
        with (tmp_path / "pages.zip").open("wb") as file:
            write_zip(file, Table(records()), LAYOUTS["markdown"], "index.jsonl")
    finally:
        tracemalloc.stop()
    with zipfile.ZipFile(tmp_path / "pages.zip") as archive:
        assert (len(archive.namelist()), archive.testzip()) == (601, None)
    assert peaks[1] - peaks[0] < 200 * 400  # zipfile alone keeps about 500 bytes for each
