"""The crawl that a rehearsal interrupts, and its judgement from the sites' side."""

import json
import time
from collections import Counter

from rehearsals.report import Report, wait_for
from rehearsals.server import Server
from rehearsals.stage import Stage
from tests.support.sites import most_at_once, most_within, on_host, thin_tree
from tests.support.web import Web

NAME = "rehearsal"
HOSTS, PAGES, RATE, CONCURRENCY = 4, 400, 10, 2
_WINDOW = 2


class Crawl:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self.web = stage.cleanup.enter_context(Web(thin_tree(PAGES, delay=0.15), HOSTS))
        limits = ("--rate-limit", f"{RATE}/s", "--concurrency", CONCURRENCY)
        stage.pgcrawl("crawl", *self.web.homes, "--name", NAME, *limits, "--detach")

    def progress(self, pages: int) -> None:
        goal = len(self.web.pages) + pages
        wait_for(f"{pages} more pages", lambda: len(self.web.pages) >= goal)

    def stored(self, server: Server, before: str = "infinity") -> int:
        return int(server.value("SELECT count(*) FROM pages WHERE fetched_at < %s::timestamptz", before))

    def time_recovery(self, server: Server, report: Report, began: float) -> None:
        """`began` is when the first command of the recovery was given."""
        wait_for("the server to take writes", server.takes_writes)
        report.figure("Until Postgres takes writes", f"{time.monotonic() - began:.1f} s")
        since = server.value("SELECT now()")
        going = "SELECT count(DISTINCT domain) = %s FROM pages WHERE fetched_at > %s"
        is_over = "SELECT state = 'finished' FROM crawls WHERE name = %s"
        wait_for("every site's crawl", lambda: server.value(going, HOSTS, since) or server.value(is_over, NAME))
        report.figure("Until every site is crawled again", f"{time.monotonic() - began:.1f} s")

    def finish(self, server: Server, report: Report) -> None:
        wait_for("the crawl's end", lambda: server.value("SELECT state = 'finished' FROM crawls WHERE name = %s", NAME))
        web, total = self.web, HOSTS * PAGES
        wanted = {web.url(f"/{n or ''}", host): str(n) for host in range(HOSTS) for n in range(PAGES)}
        asked = Counter(f"http://{request.host}:{web.port}{request.path}" for request in web.pages)
        report.figure("Requests that were repeated", str(asked.total() - len(asked)))
        report.check(f"the sites were asked for {len(asked):,} of their {total:,} pages", set(asked) == set(wanted))

        records = [json.loads(line) for line in self._stage.pgcrawl("export", NAME).splitlines()]
        exported = sorted((record["url"], record["title"]) for record in records)
        report.check(f"the export has each page once, in {len(records):,} records", exported == sorted(wanted.items()))
        fetches = server.value("SELECT count(*) FROM engine.fetches WHERE status = 200")
        report.check(f"{fetches:,} fetches are stored", fetches == total)
        counts = json.loads(self._stage.pgcrawl("status", NAME, "--json"))["crawls"][0]["urls"]
        report.check(f"status counts {counts['done']:,} done", counts["done"] == sum(counts.values()) == total)

        by_host = [on_host(web.requests, host) for host in web.hosts]
        burst = max(most_within(requests, _WINDOW) for requests in by_host)
        at_once = max(map(most_at_once, by_host))
        # One more for the window's two ends, and one for bunching on the way.
        report.check(f"at {RATE}/s, a site saw at most {burst} requests in {_WINDOW} s", burst <= RATE * _WINDOW + 2)
        report.check(f"a site saw at most {at_once} at once, of {CONCURRENCY} allowed", at_once <= CONCURRENCY)
        are_alive = all(process.poll() is None for process in self._stage.crawlers)
        report.check("beat and the workers ran throughout", are_alive)
