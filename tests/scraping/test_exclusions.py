"""Which starts of a crawl keep `maxAge` from its pages."""

import contextlib

from models.database import Database
from models.options import CrawlOptions
from models.queries.admin import crawls
from models.queries.frontier import admission
from tests.support.postgres import sql

SECRET = CrawlOptions(headers=("X-Token: secret",))


def test_only_a_run_that_is_resumed_with_other_access_is_excluded(database):
    def excluded_after(options):
        with own.transaction() as connection:
            crawls.start(connection, "shop", options, has_seeds=True)
            admission.insert_seeds(connection, "shop", ["https://a.test/"])
        return [row.run for row in sql(database, "SELECT run FROM engine.cache_exclusions")]

    with contextlib.closing(Database(database)) as own:
        assert excluded_after(SECRET) == []
        assert excluded_after(CrawlOptions(headers=SECRET.headers, retries=1)) == []
        assert excluded_after(CrawlOptions()) == [1]
        sql(database, "UPDATE crawls SET state = 'cancelled'")
        assert excluded_after(SECRET) == [1]
        with own.transaction() as connection:
            crawls.delete_crawl(connection, "shop")
        assert excluded_after(CrawlOptions()) == []
