"""Runs a crawl from its start to its summary."""

import contextlib
import shlex
import time
from typing import Any

from models.database import DATABASE_ERRORS, describe
from models.errors import PgcrawlError
from models.queries.admin import crawls
from models.queries.reporting import report
from models.reasons import EXPLANATIONS, SPIDER_FAULTS, Reason
from pgcrawl import status
from pgcrawl.cli.output import Output
from pgcrawl.cli.progress import Progress, phase
from pgcrawl.cli.terminal import by_reason, count, say
from pgcrawl.job import Job
from pgcrawl.patience import LastingOutage, OutageWatch
from pgcrawl.session import Session
from pgcrawl.stack.protocol import Request

_POLL_SECONDS = 0.25
_DIAGNOSE_SECONDS = 3.0  # without a finished URL, before the progress line says why


def _start(session: Session, job: Job, *, attended: bool) -> None:
    with phase(f"Loading {count(job.seeds.count, 'seed')}") as advance:
        start = job.start(session.database, attended=attended, advance=advance)
    say(f"{'Resuming' if start.resumed else 'Crawling'} {job.name}, run {start.run}")


def detach(session: Session, job: Job) -> int:
    _start(session, job, attended=False)
    if session.stack:
        session.stack.ask(Request.KEEP)
        session.stack.wait()
        say("The local stack keeps running until `pgcrawl down`.")
    say(f"Follow it with: pgcrawl status {shlex.quote(job.name)}")
    return 0


def run(session: Session, job: Job, output: Output | None, *, strict: bool) -> int:
    """Returns the exit status."""
    name, began, has_spider = job.name, time.monotonic(), job.options.spider is not None
    output = output and output.fit(has_spider=has_spider)
    if output:
        output.warn()
    try:
        _start(session, job, attended=True)
        with Progress() as progress:
            crawl = _watch(session, name, progress, OutageWatch(job.options))
    except KeyboardInterrupt:
        _let_go(session, name)
        say("Interrupted. Nothing is lost: run the same command to resume.")
        raise
    except LastingOutage:
        _let_go(session, name)
        raise
    urls = status.url_counts(crawl)
    _summarise(crawl, urls, time.monotonic() - began)
    has_items = not has_spider or _summarise_spider(session, crawl)
    if job.options.recrawl_seconds and session.stack:
        say("Pages are visited again while the local stack runs: keep it running with `pgcrawl up`.")
    if not urls["done"]:
        _explain_nothing(crawl)
    if output is None:
        say(f"Save the results with: pgcrawl export {shlex.quote(name)} -o {'items' if has_spider else 'pages'}.jsonl")
    else:
        try:
            output.write(session.database, name)
        except KeyboardInterrupt:
            say(f"Interrupted. The crawl is complete: save it with `pgcrawl export {shlex.quote(name)}`.")
            raise
    return 1 if not urls["done"] else 3 if strict and (urls["failed"] or not has_items) else 0


def _let_go(session: Session, name: str) -> None:
    session.database.close()  # an interrupt may have cut a statement in two
    with contextlib.suppress(*DATABASE_ERRORS), session.database.transaction() as connection:
        crawls.attend(connection, name, 0)


def _watch(session: Session, name: str, progress: Progress, outage: OutageWatch) -> Any:
    finished, changed_at = -1, time.monotonic()
    while True:
        if session.stack:
            session.stack.check()
        try:
            with session.database.transaction() as connection:
                crawls.attend(connection, name)
            with session.database.transaction() as connection:
                found = report.list_crawls(connection, name)
                if not found:
                    raise PgcrawlError(f"the crawl {name} was deleted while it ran")
                crawl, note = found[0], None
                urls = status.url_counts(crawl)
                if status.is_over(crawl):
                    return crawl
                if finished != (finished := urls["done"] + urls["failed"] + urls["skipped"]):
                    changed_at = time.monotonic()
                workers = report.list_workers(connection)
                fault = outage.look(crawl, workers)
                if crawl.state == "paused":
                    note = f"paused: {crawl.detail or f'go on with `pgcrawl resume {name}`'}"
                elif fault:
                    note = f"waiting: {fault}"
                elif time.monotonic() - changed_at > _DIAGNOSE_SECONDS:
                    held_by = status.describe_progress(connection, crawl, workers, {})["bottleneck"]
                    note = held_by and f"waiting: {held_by['explanation']}"
            progress.update(urls, note)
        except DATABASE_ERRORS as error:
            outage.without_database(describe(error))
            progress.update(None, f"waiting for the database: {describe(error)}")
        time.sleep(_POLL_SECONDS)


def _summarise(crawl: Any, urls: dict[str, int], seconds: float) -> None:
    say(f"{crawl.state.capitalize()} after {seconds:.1f} s: {count(urls['done'], 'page')} stored")
    for state in ("failed", "skipped"):
        if urls[state]:
            say(f"  {state}: {by_reason(status.reason_counts(crawl, state)) or urls[state]}")


def _summarise_spider(session: Session, crawl: Any) -> bool:
    """Returns whether it yielded anything."""
    with session.database.transaction() as connection:
        items = report.item_count(connection, crawl.name)
        has_failed = not set(status.reason_counts(crawl, "failed")).isdisjoint(SPIDER_FAULTS)
        failure = report.first_spider_failure(connection, crawl.name) if has_failed else None
    kept = f", {items.older:,} of them kept from earlier runs (--fresh leaves those out)" if items.older else ""
    say(f"  {count(items.total, 'item')}{kept}")
    if failure:
        say(f"The first fault of the spider, on {failure.url}:\n{failure.detail}")
    return bool(items.total)


def _explain_nothing(crawl: Any) -> None:
    reasons = [*status.reason_counts(crawl, "failed"), *status.reason_counts(crawl, "skipped")]
    cause = f", because {EXPLANATIONS[Reason(reasons[0])]}" if reasons and reasons[0] in EXPLANATIONS else ""
    say(f"pgcrawl: nothing could be fetched{cause} (see `pgcrawl why URL`)")
