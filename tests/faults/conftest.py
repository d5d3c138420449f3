import pytest

from tests.support.sites import most_at_once, most_within, on_host, tree
from tests.support.waiting import until

HOSTS, RATE, CONCURRENCY = 4, 10, 2


class Trial:
    """A paced crawl for a fault to strike, and the outcome that every fault must have."""

    def __init__(self, cluster, web, total):
        self.cluster, self.web, self.total = cluster, web, total
        self.crawl = cluster.crawl(*web.homes, rate_limit=f"{RATE}/s", concurrency=CONCURRENCY)

    def progress(self, pages=20):
        goal = len(self.web.pages) + pages
        assert goal <= self.total, "the crawl is over too soon for this test"
        until(lambda: len(self.web.pages) >= goal)

    def ends_well(self):
        """Returns how many pages were fetched a second time."""
        self.crawl.finish()
        assert len(self.crawl.rows("pages")) == self.crawl.count("done") == self.total
        assert self.cluster.value("SELECT count(*) FROM engine.fetches WHERE status = 200") == self.total
        assert self.crawl.status()["urls"] == {"pending": 0, "leased": 0, "done": self.total, "failed": 0, "skipped": 0}
        for host in self.web.hosts:
            assert most_within(on_host(self.web.requests, host), 2) <= 2 * RATE + 2
            assert most_at_once(on_host(self.web.requests, host)) <= CONCURRENCY
        return len(self.web.pages) - self.total


@pytest.fixture
def begin_trial(serve):
    """`pages` is each site's size. A test whose fault strikes late needs more."""
    return lambda cluster, pages=40: Trial(cluster, serve(tree(pages, delay=0.15), HOSTS), HOSTS * pages)
