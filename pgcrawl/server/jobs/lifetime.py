"""A job's start, its end and its expiry."""

import hashlib
import uuid
from typing import Any, NamedTuple

import orjson

from models.database import AnyRow, Connection, Database
from models.errors import PgcrawlError, UsageError
from models.options import CrawlOptions
from models.queries.admin import crawls
from models.queries.frontier import commit, requeue
from models.queries.jobs import job_rows, webhook_events
from models.queries.jobs.job_rows import SCRAPING
from models.queries.scheduling import browsers, roots
from models.queries.storage import recent_fetches
from models.reasons import Reason
from models.records import Kind, Link
from models.settings import get_settings
from pgcrawl import controls
from pgcrawl.server import seeding
from pgcrawl.server.jobs.job_limits import KEEP_SECONDS, KEEP_SECONDS_WITH_EVENTS, MOST_ACTIVE_JOBS, MOST_URLS
from pgcrawl.server.jobs.job_requests import BATCH, BatchRequest, CrawlRequest, EventType, folder_of, restored
from pgcrawl.server.policy import Policy
from tasks.fetch.guard import Guard
from tasks.policy.identity import digest_of
from tasks.policy.scope import root_of
from tasks.policy.urls import MAX_URL_LENGTH, Url, literal_address, split

STALLED = f"the job fetched nothing for {KEEP_SECONDS // 3600} hours"


class JobRefused(PgcrawlError):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class Seeds(NamedTuple):
    texts: list[str]
    spellings: dict[str, str]  # by the normalised URL
    invalid: list[str]
    first: Url


def find(connection: Connection, job: str, *, lock: bool = False) -> AnyRow:
    """A job's id is its crawl's name."""
    found = (job_rows.lock if lock else job_rows.progress)(connection, job) if job.isprintable() else None
    if found is None:
        raise JobRefused(404, "not_found", "there is no such job: it may have expired")
    return found


def status_of(job: AnyRow) -> str:
    """A cancel shows at once, while the pages that were fetched before it are still being collected."""
    return "cancelled" if job.status == SCRAPING and job.state == "cancelled" else str(job.status)


def read_seeds(texts: list[str], policy: Policy, *, ignore_invalid: bool = False) -> Seeds:
    """Outside any transaction, since a long list takes a while."""
    guard, spellings = Guard(policy.defaults.allow_networks), dict[str, str]()
    valid, invalid, first = [], [], None
    for text in dict.fromkeys(texts):
        try:
            if len(text) > MAX_URL_LENGTH or not text.strip().isprintable():
                raise UsageError(f"{text[:100]!r} is too long for a URL, or has a control character")
            seed = seeding.checked_seed(text.strip(), guard)
        except UsageError:
            if not ignore_invalid:
                raise
            invalid.append(text.encode(errors="replace").decode())
            continue
        valid.append(text)
        first = first or seed.url
        spellings.setdefault(seed.url.href, seed.url.href if seed.authorization else text)
    if first is None:
        read_seeds(texts, policy)  # which says why
    assert first is not None
    return Seeds(valid, spellings, invalid, first)


def start(
    connection: Connection, wanted: CrawlRequest | BatchRequest, seeds: Seeds, policy: Policy, key: str | None
) -> str:
    """Returns the job's id."""
    digest, active = _digest(wanted), job_rows.count_active(connection)
    if key and (earlier := job_rows.with_key(connection, key)):
        if earlier.request_digest != digest:
            raise JobRefused(409, "conflict", "this x-idempotency-key was used for another request")
        return str(earlier.crawl)
    if isinstance(wanted, BatchRequest) and wanted.append_to_id:
        return _append(connection, wanted, wanted.append_to_id, seeds, policy, active)
    _require_room(active)
    if wanted.webhook:
        seeding.checked_seed(wanted.webhook.url, Guard(policy.defaults.allow_networks))
    name, is_crawl = str(uuid.uuid4()), isinstance(wanted, CrawlRequest)
    asked = wanted.crawl_options(seeds.first) if isinstance(wanted, CrawlRequest) else wanted.batch_options()
    options = _with_browser(connection, asked, policy)
    seeding.start_crawl(connection, name, seeds.texts, options)
    if not (wanted.scrape_options if isinstance(wanted, CrawlRequest) else wanted).store_in_cache:
        recent_fetches.exclude_crawl(connection, name)
    if is_crawl:
        _widen(connection, name, seeds.first, options)
    webhook = wanted.webhook.model_dump(mode="json") if wanted.webhook else None
    job_rows.create(
        connection,
        crawl=name,
        kind=wanted.kind,
        request=wanted.as_stored(),
        urls=seeds.spellings,
        webhook=webhook,
        page_limit=options.max_pages if is_crawl else len(seeds.spellings),
        idempotency_key=key,
        request_digest=digest,
    )
    announce(connection, name, webhook, "started")
    return name


def _digest(wanted: CrawlRequest | BatchRequest) -> bytes:
    try:
        return hashlib.sha256(orjson.dumps(wanted.model_dump(mode="json"), option=orjson.OPT_SORT_KEYS)).digest()
    except (ValueError, TypeError):
        raise UsageError("the request has half a surrogate pair, a number beyond 64 bits, or deep nesting") from None


def _require_room(active: int) -> None:
    if active >= MOST_ACTIVE_JOBS:
        raise JobRefused(429, "too_many_jobs", f"{MOST_ACTIVE_JOBS} jobs are running: wait for one, or cancel it")


def _with_browser(connection: Connection, asked: dict[str, Any], policy: Policy) -> CrawlOptions:
    """A crawl would wait for a cluster's browser for as long as it takes, but a job has a client that waits too."""
    options = policy.options(**asked)
    if options.render == "never" or get_settings().is_local or browsers.alive(connection):
        return options
    if options.render == "always":
        raise JobRefused(503, Reason.NO_BROWSER, "these options need a browser: start one with `pgcrawl browser`")
    return policy.options(**asked | {"render": "never"})


def _widen(connection: Connection, name: str, start: Url, options: CrawlOptions) -> None:
    """Firecrawl takes a host with and without www for one site, and looks for a sitemap beside the start URL too."""
    own = root_of(start, options.scope, trusted=True)
    places = [own]
    if not literal_address(start.domain):
        twin = start.domain.removeprefix("www.") if start.domain.startswith("www.") else f"www.{start.domain}"
        places.append(own._replace(domain=twin, trusted=False))
    roots.add(connection, [(name, root) for root in places])
    if options.sitemaps and (url := split(f"{start.origin}{folder_of(start)}sitemap.xml")) and url.path != start.path:
        link = Link(name, url.domain, digest_of(url, options.ignore_params), url.href, 0, start.href, start.href)
        link.hops, link.priority, link.kind = 1, -1, Kind.SITEMAP
        commit.add_links(connection, [link], set(), set())


def _append(connection: Connection, wanted: BatchRequest, name: str, seeds: Seeds, policy: Policy, active: int) -> str:
    """A batch that has completed goes on."""
    job, before = find(connection, name, lock=True), job_rows.as_asked(connection, name)
    assert before is not None
    if job.kind != BATCH or status_of(job) not in (SCRAPING, "completed"):
        raise UsageError("appendToId must name a batch that is scraping or completed")
    first = restored(BATCH, before.request, seeds.first.href)
    apart = {"urls", "webhook", "append_to_id", "ignore_invalid_urls", "origin", "integration"}
    own, others = wanted.model_dump(exclude=apart), first.model_dump(exclude=apart)
    if any(own[option] != others[option] for option in wanted.model_fields_set - apart) or (
        wanted.webhook and wanted.webhook.model_dump(mode="json") != before.webhook
    ):
        raise UsageError("with appendToId, the options and the webhook must be the batch's own, or be left out")
    if len(spellings := seeds.spellings | before.urls) > MOST_URLS:
        raise UsageError(f"a batch may have at most {MOST_URLS:,} URLs")
    if len(spellings) > len(before.urls):
        _require_room(active - (job.status == SCRAPING))
        seeding.add_seeds(connection, name, seeds.texts, policy, knows_headers=own["headers"] == others["headers"])
        job_rows.change(connection, name, urls=spellings, page_limit=len(spellings), status=SCRAPING)
    return name


def announce(
    connection: Connection,
    job: str,
    webhook: dict[str, Any] | None,
    event: EventType,
    url_id: int | None = None,
    error: str | None = None,
) -> None:
    if webhook and event in webhook["events"]:
        webhook_events.add(connection, job, event, url_id, error)


def cancel(connection: Connection, name: str) -> None:
    if (job := find(connection, name, lock=True)).status in ("completed", "failed"):
        raise JobRefused(409, "conflict", f"the job has already {job.status}")
    if status_of(job) == SCRAPING:
        _stop(connection, name)


def _stop(connection: Connection, name: str) -> None:
    """Unlike a command's cancel, it also holds for a crawl that has finished while its pages are being collected."""
    crawls.cancel(connection, name)
    requeue.skip_pending(connection, name, Reason.CANCELLED)


def end(connection: Connection, name: str, webhook: dict[str, Any] | None, status: str) -> None:
    job_rows.change(connection, name, status=status)
    error = {"cancelled": "the job was cancelled", "failed": STALLED}.get(status)
    announce(connection, name, webhook, "failed" if error else "completed", error=error)


def fail_stalled(database: Database) -> None:
    with database.transaction() as connection:
        job_rows.keep_paused(connection)
        for job in job_rows.stalled(connection, KEEP_SECONDS):
            _stop(connection, job.crawl)
            end(connection, job.crawl, job.webhook, "failed")


def expire(database: Database) -> bool:
    """Deletes one old job, or first the bodies that it has in a body store. Returns whether there was one."""
    with database.transaction() as connection, connection.begin_nested() as attempt:
        old = job_rows.take_expired(connection, KEEP_SECONDS, KEEP_SECONDS_WITH_EVENTS)
        if old is None or old.is_adopted or controls.erase(connection, old.crawl):
            return old is not None
        attempt.rollback()  # the job stays until its crawl can go with it
    controls.remove_moved_bodies(database, old.crawl)
    return True
