from tests.support.sites import on_host, tree


def test_celerys_own_rate_limit_spaces_a_workers_turns_and_not_a_sites_requests(cluster, serve):
    """The last turns wait in Celery for longer than their leases last, and must still be taken."""
    web = serve(tree(10), 12)
    cluster.start(workers=0).start_worker(environment={"PGCRAWL_TURN_RATE_LIMIT": "2/s"})
    assert cluster.crawl(*web.homes).finish().count("done") == len(web.pages) == 120
    sites = [[request.start for request in on_host(web.requests, host)] for host in web.hosts]
    firsts = sorted(starts[0] for starts in sites)
    assert firsts[-1] - firsts[0] > 3.5  # eleven gaps of half a second, less a slow first turn
    assert min(starts[-1] - starts[0] for starts in sites) < 9 / 2
