"""`pgcrawl serve` in an empty folder, with nothing else running."""

import os
import re
import signal
import threading

from tests.jobs.api import NETWORK, OK, Api, events, name_of, paths
from tests.support.sites import most_within, site, tree
from tests.support.waiting import until
from tests.support.web import Reply

PAGES = 12


def test_a_job_obeys_the_flags_and_survives_kill_9_of_a_worker_and_of_the_server(laptop, serve, proxies):
    laptop.environment["PGCRAWL_LEASE_SECONDS"] = "3"
    flags = ["--allow-network", NETWORK, "--rate-limit", "3/s", "--user-agent", "own/1", "--proxy", proxies[0].url()]

    def start_server():
        server = laptop.start_pgcrawl("serve", "--port", 0, "--render", "never", *flags)
        return server, Api(until(lambda: re.search(r"Serving (\S+)/v2", server.log.read_text()), 120)[1])

    first, second, unanswered = (Reply("<p>held", until=threading.Event()) for _ in range(3))
    web, receiver = serve(site({"/4": first, "/11": second}, tree(PAGES))), serve(lambda _: OK)
    server, api = start_server()
    job = api.start(url=web.url(), webhook=receiver.url(), sitemap="skip").removeprefix(api.url)

    until(lambda: "/4" in web.paths)
    [(worker,)] = until(lambda: laptop.sql("SELECT worker FROM engine.turns WHERE worker IS NOT NULL LIMIT 1"))
    until(lambda: len(receiver.pages) > 1)
    receiver.site = lambda _: unanswered
    os.kill(int(worker.rpartition("/")[2]), signal.SIGKILL)
    first.until.set()

    until(lambda: "/11" in web.paths and any(request.end is None for request in receiver.pages))
    before = api.get(job)["data"]
    server.kill()
    until(lambda: not laptop.stack_processes())
    second.until.set()
    receiver.site = lambda _: OK
    server, api = start_server()
    laptop.sql("UPDATE engine.webhook_events SET due_at = now()")  # spares the wait for the dead sender's lease

    found = api.finish(job)
    assert len(set(paths(found))) == len(found["data"]) == PAGES and found["data"][: len(before)] == before
    until(lambda: events(receiver)[-1]["type"] == "crawl.completed")
    assert len({event["webhookId"] for event in events(receiver)}) == PAGES + 2 < len(receiver.pages)
    assert name_of(job) in laptop.pgcrawl("status").stdout

    assert {request.headers["user-agent"] for request in web.requests} == {"own/1"}
    assert len(proxies[0].targets) >= len({request.connection for request in web.requests})
    assert laptop.sql("SELECT rate_limit FROM crawls WHERE name = %s", name_of(job)) == [("3/s",)]
    assert most_within(web.requests, 2) <= 8
    server.send_signal(signal.SIGTERM)
    server.wait(60)
    assert laptop.stack_processes() == []
