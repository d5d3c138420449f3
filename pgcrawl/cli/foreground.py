"""Runs a crawl from its start to its summary."""

import contextlib
import itertools
import time
from typing import Any

from models.database import DATABASE_ERRORS, AnyRow, describe
from models.errors import PgcrawlError
from models.queries.admin import crawls
from models.queries.reporting import report
from models.reasons import SPIDER_FAULTS
from pgcrawl import status
from pgcrawl.advice import command
from pgcrawl.cli.logs import LogReader
from pgcrawl.cli.output import Output
from pgcrawl.cli.progress import Progress, phase
from pgcrawl.cli.run_summary import RunSummary
from pgcrawl.cli.terminal import count, say
from pgcrawl.job import Job
from pgcrawl.patience import LastingOutage, OutageWatch, no_spider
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
    elif job.options.spider:
        with session.database.transaction() as connection:
            if not report.any_worker_has_spider(connection, job.name):
                say(f"It waits, because {no_spider(job.name, job.options.spider)}")
    say(f"Follow it with: {command('status', job.name)}")
    return 0


def attend(session: Session, job: Job, *, verbose: bool = False) -> Any:
    """Starts the run, shows its progress, and returns the crawl once it is over."""
    name = job.name
    log = LogReader(session.database, name, from_now=True) if verbose else None
    try:
        _start(session, job, attended=True)
        with Progress() as progress:
            crawl = _watch(session, name, progress, OutageWatch(job.options), log)
        _show_log(log)
    except KeyboardInterrupt:
        _let_go(session, name)
        say("Interrupted. Nothing is lost: run the same command to resume.")
        raise
    except LastingOutage:
        _let_go(session, name)
        raise
    return crawl


def run(session: Session, job: Job, output: Output | None, *, strict: bool, verbose: bool = False) -> int:
    """Returns the exit status."""
    name, began, has_spider = job.name, time.monotonic(), job.options.spider is not None
    output = output and output.fit(has_spider=has_spider)
    if output:
        output.warn()
    crawl = attend(session, job, verbose=verbose)
    urls, summary = status.url_counts(crawl), RunSummary(session.database, crawl)
    for line in summary.lines(time.monotonic() - began):
        say(line)
    faults = sum(status.reason_counts(crawl, "failed").get(reason, 0) for reason in SPIDER_FAULTS)
    items = _summarise_spider(session, crawl, faults) if has_spider else None
    breakdown = _lost_session(session, crawl) or (_breakdown(session, name, faults, items) if items else None)
    has_results = bool(urls["done"] or (items and items.total > items.older))
    for remark in job.remarks({*status.reason_counts(crawl, "failed"), *status.reason_counts(crawl, "skipped")}):
        say(remark)
    if job.options.recrawl_seconds and session.stack:
        say("Pages are visited again while the local stack runs: keep it running with `pgcrawl up`.")
    if breakdown:
        say(f"pgcrawl: {breakdown}")
    elif not has_results:
        say(f"pgcrawl: {summary.why_nothing()}")
    if feeds := job.write_feeds(session.database):
        say(f"Wrote {count(feeds, 'file')} for FEEDS")
    if output is None:
        say(f"Save the results with: {command('export', name, '-o', 'items.jsonl' if has_spider else 'pages.jsonl')}")
    else:
        try:
            output.write(session.database, name)
        except KeyboardInterrupt:
            say(f"Interrupted. The crawl is complete: save it with `{command('export', name)}`.")
            raise
    if has_results and strict and (urls["failed"] or (items and not items.total)):
        return 3
    return 1 if breakdown or not has_results else 0


def _show_log(log: LogReader | None) -> None:
    if log:
        lines = log.new_lines()
        while some := list(itertools.islice(lines, 100)):  # the bar is drawn again for each write
            say("\n".join(some))


def _let_go(session: Session, name: str) -> None:
    session.database.close()  # an interrupt may have cut a statement in two
    with contextlib.suppress(*DATABASE_ERRORS), session.database.transaction() as connection:
        crawls.attend(connection, name, 0)


def _watch(session: Session, name: str, progress: Progress, outage: OutageWatch, log: LogReader | None) -> Any:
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
                outage.require_spider(connection, crawl, workers)
                if crawl.state == "paused":
                    note = "paused: " + (crawl.detail or f"go on with `{command('resume', name)}`")
                elif fault:
                    note = f"waiting: {fault}"
                elif time.monotonic() - changed_at > _DIAGNOSE_SECONDS:
                    held_by = status.describe_progress(connection, crawl, workers, {})["bottleneck"]
                    note = held_by and f"waiting: {held_by['explanation']}"
            _show_log(log)
            progress.update(urls, note, crawl.max_pages)
        except DATABASE_ERRORS as error:
            outage.without_database(describe(error))
            progress.update(None, f"waiting for the database: {describe(error)}")
        time.sleep(_POLL_SECONDS)


def _summarise_spider(session: Session, crawl: Any, faults: int) -> AnyRow:
    """Returns the counts of its items."""
    with session.database.transaction() as connection:
        items = report.item_count(connection, crawl.name)
        failure = report.commonest_spider_failure(connection, crawl.name) if faults else None
    kept = f", {items.older:,} of them kept from earlier runs (--fresh leaves those out)" if items.older else ""
    say(f"  {count(items.total, 'item')}{kept}")
    if failure:
        share = f"{failure.urls:,} of {faults:,}"
        say(f"The spider's commonest fault ({share}), first on {failure.url}:\n{failure.detail}")
    return items


def _lost_session(session: Session, crawl: Any) -> str | None:
    with session.database.transaction() as connection:
        return status.lost_session(connection, crawl)


def _breakdown(session: Session, name: str, faults: int, items: AnyRow) -> str | None:
    """What makes the spider's run a failure as a whole."""
    failed = f"the spider failed on {count(faults, 'URL')}"
    with session.database.transaction() as connection:
        if fault := report.lifecycle_fault(connection, name):
            cause = fault.partition("\n")[0].removesuffix(":")
            return f"{cause}, so items may be missing (see `{command('logs', name)}`)"
        if faults and not report.any_callback_succeeded(connection, name):
            return f"{failed}, and no callback succeeded"
    return f"{failed}, and this run gave no item" if faults and items.total == items.older else None
