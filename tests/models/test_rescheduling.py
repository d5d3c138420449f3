"""A recrawl that is added, changed or removed applies to the pages that the crawl already has."""

import pytest

from models.queries.frontier import rescheduling
from tests.support.postgres import sql

URLS = 2 * rescheduling._BATCH + 10


def store(database, urls):
    """Fetched an hour ago."""
    sql(
        database,
        f"""INSERT INTO crawls (name, state) VALUES ('test', 'finished');
            INSERT INTO frontier (crawl, domain, url, admitted, state)
            SELECT 'test', n / 100, n, true, CASE WHEN n = 1 THEN 'failed' ELSE 'done' END
            FROM generate_series(1, {urls}) n;
            INSERT INTO engine.fetches (crawl, domain, digest, run, fetched_at, seconds, worker)
            SELECT crawl, domain, digest, 1, now() - interval '1 h', 0, '' FROM frontier""",
    )


def recrawl(beat, hours, reviews=2):
    sql(beat.url, "UPDATE crawls SET recrawl_seconds = 3600 * %s::float WHERE name = 'test'", hours)
    for _ in range(reviews):
        beat.review()


def due_within(database, least, most):
    statement = "SELECT count(*) FROM frontier WHERE extract(epoch FROM revisit_at - now()) / 3600 BETWEEN %s AND %s"
    return sql(database, statement, least, most)[0].count


def test_revisits_follow_the_target_from_each_pages_last_fetch(beat, database):
    store(database, 3)
    recrawl(beat, 10)
    assert (due_within(database, 3.4, 4), beat.crawls()) == (3, {"test": "finished"})
    recrawl(beat, 1000)
    assert due_within(database, 448, 499) == 3
    recrawl(beat, None)
    assert sql(database, "SELECT DISTINCT revisit_at FROM frontier") == [(None,)]
    recrawl(beat, 1000)
    recrawl(beat, 1)
    assert (set(beat.states().values()), beat.crawls()) == ({"pending"}, {"test": "running"})


@pytest.mark.slow
def test_a_large_crawl_is_gone_through_in_batches_and_again_for_a_row_that_was_locked(beat, user, database):
    store(database, URLS)
    sql(database, "UPDATE frontier SET state = 'leased' WHERE url = '2'")
    user.execute("SELECT FROM frontier WHERE url = '3' FOR UPDATE")
    recrawl(beat, 10, reviews=1)
    assert due_within(database, 3.4, 5) == rescheduling._BATCH - 1
    recrawl(beat, 10, reviews=4)
    assert due_within(database, 3.4, 5) == URLS - 1
    user.rollback()
    recrawl(beat, 10, reviews=4)
    assert due_within(database, 3.4, 5) == URLS
    assert sql(database, "SELECT rescheduling FROM engine.controls") == [(None,)]
