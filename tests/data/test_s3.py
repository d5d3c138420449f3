"""A store on loopback that is as strict as some compatible ones. test_storage.py uses a real one."""

import base64
import hashlib
import re

import pytest

from tests.support.web import Reply

BODIES = 600
MOVED = f"""INSERT INTO engine.bodies (crawl, domain, sha256, location)
            SELECT 'default', 'a.example', sha256(n::text::bytea), 's3://bucket/' || n
            FROM generate_series(1, {BODIES}) n"""
OPEN = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle in transaction'"


def error(status, code):
    return Reply(f"<Error><Code>{code}</Code></Error>", status)


@pytest.fixture
def store(idle_cluster, serve):
    """Takes the answer to a batch delete."""

    def start(to_batch):
        def answer(request):
            web.open_transactions += idle_cluster.value(OPEN) if request.method == "POST" else 0
            if any("checksum" in name.lower() for name in request.headers):
                return error(400, "InvalidArgument")
            sent = {name.lower(): value for name, value in request.headers.items()}.get("content-md5")
            if request.body and sent != base64.b64encode(hashlib.md5(request.body).digest()).decode():
                return error(400, "MissingContentMD5")
            return to_batch if request.method == "POST" else Reply()

        web = serve(answer)
        web.open_transactions = 0
        login = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_EC2_METADATA_DISABLED": "true"}
        idle_cluster.environment |= login | {"AWS_ENDPOINT_URL": web.url("")}
        return web

    return start


def test_bodies_go_in_batches_while_no_transaction_is_open(idle_cluster, store):
    web = store(Reply("<DeleteResult/>"))
    idle_cluster.sql(MOVED)
    idle_cluster.pgcrawl("delete", "default")
    keys = [int(key) for request in web.requests for key in re.findall(rb"<Key>(\d+)", request.body)]
    assert (sorted(keys), len(web.requests), web.open_transactions) == ([*range(1, BODIES + 1)], 2, 0)
    assert idle_cluster.value("SELECT count(*) FROM engine.bodies") == 0


def test_an_object_that_stays_keeps_its_row(idle_cluster, store):
    store(Reply("<DeleteResult><Error><Key>7</Key><Code>AccessDenied</Code></Error></DeleteResult>"))
    idle_cluster.sql(MOVED)
    assert "s3://bucket/7 (AccessDenied)" in idle_cluster.pgcrawl("delete", "default", status=1).stderr
    assert idle_cluster.sql("SELECT FROM engine.bodies WHERE location = 's3://bucket/7'")


def test_a_store_without_batch_deletes_or_new_checksums(idle_cluster, store):
    web = store(error(501, "NotImplemented"))
    idle_cluster.sql("INSERT INTO engine.bodies (crawl, domain, sha256, data) VALUES ('default', 'a', 'x', 'body')")
    moving = {"PGCRAWL_BODY_STORE": "s3://bucket", "PGCRAWL_MOVE_BODIES_AFTER": "0s"}
    idle_cluster.pgcrawl("maintain", "--once", environment=moving)
    idle_cluster.pgcrawl("delete", "default")
    assert [request.method for request in web.requests] == ["PUT", "POST", "DELETE"]
    assert web.paths[0] == web.paths[2]
