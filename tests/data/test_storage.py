import contextlib
import json
import urllib.request

import boto3
import pytest

from models.settings import Settings
from pgcrawl.stack import servers
from tests.support.processes import free_port, kill
from tests.support.sites import site
from tests.support.waiting import until
from tests.support.web import Reply


def tagged(text):
    return lambda request: (
        Reply(status=304)
        if request.headers.get("if-none-match") == f'"{text}"'
        else Reply(text, headers={"ETag": f'"{text}"'})
    )


@pytest.fixture
def in_folder(fleet, folder):
    return {"PGCRAWL_BODY_STORE": str(folder)}, lambda: len(list(folder.rglob("*.zst")))


@pytest.fixture
def in_s3(fleet, folder):
    weed = servers.downloaded(Settings(), "seaweedfs", "seaweedfs") / "bin" / "weed"
    ports = {
        f"-{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['-s3.port']}",
        "AWS_ACCESS_KEY_ID": "key",
        "AWS_SECRET_ACCESS_KEY": "secret",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    flags = ["-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.volumeSizeLimitMB=8"]
    flags += ["-master.peers=none", "-s3.port.iceberg=0", "-master.telemetry=false"]
    server = fleet.spawn(weed, "server", *flags, *(f"{f}={port}" for f, port in ports.items()), environment=environment)

    def answers():
        with contextlib.suppress(OSError), urllib.request.urlopen(environment["AWS_ENDPOINT_URL"] + "/status"):
            return True

    until(answers)
    client = boto3.client(
        "s3", endpoint_url=environment["AWS_ENDPOINT_URL"], aws_access_key_id="key", aws_secret_access_key="secret"
    )
    client.create_bucket(Bucket="crawls")
    store = {"PGCRAWL_BODY_STORE": "s3://crawls/bodies"}
    yield environment | store, lambda: client.list_objects_v2(Bucket="crawls")["KeyCount"]
    kill(server)


@pytest.mark.parametrize("store", ["in_folder", "in_s3"])
def test_moved_bodies_are_read_as_before_and_deleted_with_their_crawl(fleet, serve, request, store):
    environment, objects = request.getfixturevalue(store)
    web = serve(site({"/": Reply("<a href=/b>apples</a>"), "/b": Reply("pears")}))
    crawl = fleet.crawl(web.url()).finish()

    def pgcrawl(*arguments, **more):
        return fleet.pgcrawl(*arguments, environment=environment | more).stdout

    before = pgcrawl("export", crawl.name, "--fields", "url,html,markdown")
    pgcrawl("maintain", "--once")
    assert objects() == 0
    pgcrawl("maintain", "--once", PGCRAWL_MOVE_BODIES_AFTER="0s")
    assert (objects(), fleet.value("SELECT count(data) FROM engine.bodies")) == (2, 0)
    assert pgcrawl("export", crawl.name, "--fields", "url,html,markdown") == before
    assert "**pears**" in pgcrawl("search", "pear")
    (fleet.folder / "own.py").write_text(
        "import pgcrawl\nclass Own(pgcrawl.Spider):\n def parse(_, r): yield {1: r.text}"
    )
    assert json.loads(pgcrawl("reextract", crawl.name, "--spider", "own.py", "-o", "-").splitlines()[1]) == {
        "1": "pears"
    }
    pgcrawl("delete", crawl.name)
    assert objects() == 0


def test_retention_keeps_what_is_current_and_a_lost_body_is_fetched_again(fleet, serve, folder):
    replies = {"/same": tagged("same"), "/edited": tagged("old")}
    web = serve(site(replies))
    crawl = fleet.crawl(*map(web.url, replies)).finish()
    store = {"PGCRAWL_BODY_STORE": str(folder), "PGCRAWL_MOVE_BODIES_AFTER": "0s"}
    fleet.pgcrawl("maintain", "--once", environment=store)
    replies["/edited"] = tagged("new")
    assert crawl.run_again().changes() == {web.url("/edited"): "changed"}
    crawl.run_again()

    def statuses():
        return sorted(row.status for row in fleet.sql("SELECT status FROM engine.fetches WHERE crawl = %s", crawl.name))

    fleet.pgcrawl("maintain", "--once", environment={"PGCRAWL_KEEP_FETCHES": "1h"})
    assert statuses() == [200, 200, 200, 304, 304, 304]
    fleet.pgcrawl("maintain", "--once", environment={"PGCRAWL_KEEP_FETCHES": "0s"})
    assert statuses() == [200, 200, 304, 304]
    assert crawl.records("pages", "html") == [{"html": "same"}, {"html": "new"}]

    (only_object,) = folder.rglob("*.zst")
    only_object.unlink()
    assert "cannot read the body" in fleet.pgcrawl("export", crawl.name, "--fields", "html", status=1).stderr
    assert crawl.run_again().records("pages", "html") == [{"html": "same"}, {"html": "new"}]
