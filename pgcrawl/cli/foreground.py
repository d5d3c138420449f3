"""Runs a crawl from its start to its summary."""

import contextlib
import shlex
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from models.database import DATABASE_ERRORS, describe
from models.errors import PgcrawlError
from models.options import CrawlOptions
from models.queries import access, crawls, report
from models.reasons import EXPLANATIONS, Reason
from models.records import Cookie
from pgcrawl import status
from pgcrawl.cli.progress import Progress, phase
from pgcrawl.cli.session import Session
from pgcrawl.cli.terminal import by_reason, count, say
from pgcrawl.export.destination import Destination
from pgcrawl.export.records import records
from pgcrawl.seeds.spool import Seeds
from pgcrawl.stack.protocol import Request
from tasks.beat.admit import load_seeds

_POLL_SECONDS = 0.25
_DIAGNOSE_SECONDS = 3.0  # without a finished URL, before the progress line says why


class Job(NamedTuple):
    name: str
    options: CrawlOptions
    seeds: Seeds
    cookies: Sequence[Cookie] = ()


def _start(session: Session, job: Job, *, attended: bool) -> None:
    """A long list is loaded in many transactions, since one would hold other crawls' vacuum back."""
    name, options, batches = job.name, job.options, job.seeds.batches()
    first = next(batches, [])
    with session.database.transaction() as connection:
        start = crawls.start(connection, name, options)
        access.save_cookies(connection, [(name, cookie) for cookie in job.cookies])
        load_seeds(connection, name, options, first)
    with phase(f"Loading {count(job.seeds.count, 'seed')}") as advance:
        for number, batch in enumerate(batches, 2):
            with session.database.short_transaction() as connection:
                load_seeds(connection, name, options, batch)
            advance(min(1, number * len(first) / job.seeds.count))
    with session.database.transaction() as connection:
        crawls.release(connection, name, attended=attended)
    say(f"{'Resuming' if start.resumed else 'Crawling'} {name}, run {start.run}")


def detach(session: Session, job: Job) -> int:
    _start(session, job, attended=False)
    if session.stack:
        session.stack.ask(Request.KEEP)
        session.stack.wait()
        say("The local stack keeps running until `pgcrawl down`.")
    say(f"Follow it with: pgcrawl status {shlex.quote(job.name)}")
    return 0


def run(session: Session, job: Job, destination: Destination | None, *, strict: bool) -> int:
    """Returns the exit status."""
    name, began = job.name, time.monotonic()
    try:
        _start(session, job, attended=True)
        with Progress() as progress:
            crawl = _watch(session, name, progress)
    except KeyboardInterrupt:
        session.database.close()  # the interrupt may have cut a statement in two
        with contextlib.suppress(*DATABASE_ERRORS), session.database.transaction() as connection:
            crawls.attend(connection, name, 0)
        say("Interrupted. Nothing is lost: run the same command to resume.")
        raise
    urls = status.url_counts(crawl)
    _summarise(crawl, urls, time.monotonic() - began)
    if not urls["done"]:
        _explain_nothing(crawl)
    if destination is None:
        say(f"Save the results with: pgcrawl export {shlex.quote(name)} -o pages.jsonl")
    else:
        try:
            written = destination.write(records(session.database, name, destination.fields))
        except KeyboardInterrupt:
            say(f"Interrupted. The crawl is complete: save it with `pgcrawl export {shlex.quote(name)}`.")
            raise
        say(f"Wrote {count(written, 'record')} to {destination.name}")
    return 1 if not urls["done"] else 3 if strict and urls["failed"] else 0


def _watch(session: Session, name: str, progress: Progress) -> Any:
    finished, changed_at = -1, time.monotonic()
    while True:
        if session.stack:
            session.stack.check()
        try:
            with session.database.transaction() as connection:
                crawls.attend(connection, name)
            with session.database.transaction() as connection:
                found = report.crawls(connection, name)
                if not found:
                    raise PgcrawlError(f"the crawl {name} was deleted while it ran")
                crawl, note = found[0], None
                urls = status.url_counts(crawl)
                if crawl.state == "finished" or (crawl.state == "cancelled" and not urls["pending"] + urls["leased"]):
                    return crawl
                if finished != (finished := urls["done"] + urls["failed"] + urls["skipped"]):
                    changed_at = time.monotonic()
                if crawl.state == "paused":
                    note = f"paused: {crawl.detail or f'go on with `pgcrawl resume {name}`'}"
                elif time.monotonic() - changed_at > _DIAGNOSE_SECONDS:
                    held_by = status.describe_crawl(connection, crawl, report.workers(connection))["bottleneck"]
                    note = held_by and f"waiting: {held_by['explanation']}"
            progress.update(urls, note)
        except DATABASE_ERRORS as error:
            progress.update(None, f"waiting for the database: {describe(error)}")
        time.sleep(_POLL_SECONDS)


def _summarise(crawl: Any, urls: dict[str, int], seconds: float) -> None:
    say(f"{crawl.state.capitalize()} after {seconds:.1f} s: {count(urls['done'], 'page')} stored")
    for state in ("failed", "skipped"):
        if urls[state]:
            say(f"  {state}: {by_reason(status.reason_counts(crawl, state)) or urls[state]}")


def _explain_nothing(crawl: Any) -> None:
    reasons = [*status.reason_counts(crawl, "failed"), *status.reason_counts(crawl, "skipped")]
    cause = f", because {EXPLANATIONS[Reason(reasons[0])]}" if reasons and reasons[0] in EXPLANATIONS else ""
    say(f"pgcrawl: nothing could be fetched{cause} (see `pgcrawl why URL`)")
