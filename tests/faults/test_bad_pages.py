import shutil

import pytest

from tests.support.processes import CHECKOUT
from tests.support.sites import page, site
from tests.support.web import Reply

NEIGHBOURS = [f"/{n}" for n in range(12)]


def site_with(bad_page):
    return site({"/": page(*NEIGHBOURS[:6], "/bad", *NEIGHBOURS[6:]), "/bad": bad_page}, lambda _: page(delay=0.05))


def expected(web, reason):
    return {web.url(path): "done" for path in ["/", *NEIGHBOURS]} | {web.url("/bad"): reason}


@pytest.mark.parametrize(
    ("mark", "reason"),
    [
        ("CRASH", "crashed"),
        ("FREEZE", "crashed"),
        ("HANG", "crashed"),
        ("ELSEWHERE", "crashed"),
        ("RAISE", "internal_error"),
    ],
)
def test_a_page_that_breaks_its_worker_fails_alone_and_the_worker_is_restarted(cluster, serve, mark, reason):
    shutil.copy(CHECKOUT / "tests/support/poison.py", cluster.folder / "sitecustomize.py")
    web = serve(site_with(Reply(mark)))
    cluster.environment |= {"PGCRAWL_LEASE_SECONDS": "2", "PGCRAWL_PARSE_SECONDS": "4"}
    cluster.start(workers=0).start_pgcrawl("worker", "--processes", 1, environment={"PYTHONPATH": str(cluster.folder)})
    crawl = cluster.crawl(web.url(), concurrency=4).finish()
    assert crawl.outcomes() == expected(web, reason)
    assert crawl.count("failed") == 1


def test_a_result_that_postgres_refuses_fails_alone(cluster, serve):
    cluster.environment["PGCRAWL_LEASE_SECONDS"] = "30"
    web = serve(site_with(page(title="unwelcome")))
    cluster.sql("ALTER TABLE engine.fetches ADD CONSTRAINT is_welcome CHECK (title <> 'unwelcome')")
    crawl = cluster.start(workers=1).crawl(web.url(), concurrency=8).finish()
    assert crawl.outcomes() == expected(web, "store_refused")
    assert "is_welcome" in crawl.rows()[web.url("/bad")].detail
    assert len(web.pages) == 14
