import pytest

from tests.support.sites import most_at_once, most_within, on_host, tree
from tests.support.waiting import until

HOSTS, PAGES, RATE, CONCURRENCY = 4, 60, 10, 2


class Trial:
    """A paced crawl for a fault to strike, and the outcome that every fault must have."""

    def __init__(self, cluster, web):
        self.cluster, self.web = cluster, web
        self.crawl = cluster.crawl(*web.homes, rate_limit=f"{RATE}/s", concurrency=CONCURRENCY)

    def progress(self, pages=20):
        goal = len(self.web.pages) + pages
        assert goal <= HOSTS * PAGES, "the crawl is over too soon for this test"
        until(lambda: len(self.web.pages) >= goal)

    def ends_well(self):
        """Returns how many pages were fetched a second time."""
        self.crawl.finish()
        assert len(self.crawl.rows("pages")) == self.crawl.count("done") == HOSTS * PAGES
        assert self.cluster.value("SELECT count(*) FROM engine.fetches WHERE status = 200") == HOSTS * PAGES
        assert self.crawl.status()["urls"] == {"pending": 0, "leased": 0, "done": 240, "failed": 0, "skipped": 0}
        for host in self.web.hosts:
            assert most_within(on_host(self.web.requests, host), 2) <= 2 * RATE + 2
            assert most_at_once(on_host(self.web.requests, host)) <= CONCURRENCY
        return len(self.web.pages) - HOSTS * PAGES


@pytest.fixture
def begin_trial(serve):
    return lambda cluster: Trial(cluster, serve(tree(PAGES, delay=0.15), HOSTS))
