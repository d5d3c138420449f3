import contextlib

import pytest

from models.database import Database
from models.queries.admin import crawls
from pgcrawl import controls
from pgcrawl.server.jobs import lifetime
from pgcrawl.server.jobs.job_requests import CrawlRequest
from pgcrawl.server.policy import Policy
from tasks.system.bodystore import BodyStoreError
from tests.support.postgres import sql

POLICY, URL = Policy({"render": "never"}), "https://a.test/"


@pytest.fixture
def own(database):
    with contextlib.closing(Database(database)) as opened:
        yield opened


def start(own, ended=True, **options):
    with own.transaction() as connection:
        wanted = CrawlRequest.model_validate({"url": URL} | options)
        name = lifetime.start(connection, wanted, lifetime.read_seeds([URL], POLICY), POLICY, None)
        if ended:
            lifetime.cancel(connection, name)
            lifetime.end(connection, name, None, "cancelled")
    return name


def test_only_old_jobs_expire_and_only_their_own_crawls_with_them(own, database):
    start(own)
    run_again, resumed, with_event = start(own), start(own), start(own, webhook=URL)
    stalled, paused = start(own, ended=False), start(own, ended=False)
    sql(database, "INSERT INTO crawls (name, state, finished_at) VALUES ('mine', 'finished', now())")
    sql(database, "UPDATE crawls SET run = 2 WHERE name = %s", run_again)
    with own.transaction() as connection:
        crawls.resume(connection, resumed, detach=True)
        crawls.pause(connection, paused)
    sql(database, "UPDATE crawls SET finished_at = finished_at - interval '25 h'")
    sql(database, "UPDATE engine.jobs SET changed_at = changed_at - interval '25 h'")
    recent = start(own)
    lifetime.fail_stalled(own)
    while lifetime.expire(own):
        pass
    jobs = {with_event: "cancelled", stalled: "failed", paused: "scraping", recent: "cancelled"}
    assert dict(sql(database, "SELECT crawl, status FROM engine.jobs")) == jobs
    assert {row.name for row in sql(database, "SELECT name FROM crawls")} == {
        *("default", "mine", run_again, resumed, *jobs)
    }

    with own.transaction() as connection:
        controls.erase(connection, with_event)
    assert sql(database, "SELECT FROM engine.webhook_events") == []


def test_a_job_stays_until_its_bodies_have_left_the_store(own, database, tmp_path):
    name = start(own)
    (body := tmp_path / "body").mkdir()  # so that it cannot be unlinked
    sql(
        database, "INSERT INTO engine.bodies (crawl, domain, sha256, location) VALUES (%s, '', '', %s)", name, str(body)
    )
    sql(database, "UPDATE crawls SET finished_at = finished_at - interval '25 h'")
    sql(database, "UPDATE engine.jobs SET changed_at = changed_at - interval '25 h'")
    with pytest.raises(BodyStoreError):
        lifetime.expire(own)
    body.rmdir()
    body.touch()
    while lifetime.expire(own):
        pass
    assert (body.exists(), sql(database, "SELECT name FROM crawls")) == (False, [("default",)])
