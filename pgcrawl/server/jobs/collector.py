"""Turns a job's pages into documents, each of them once, and ends the job when the last is there."""

import contextlib
import itertools
import logging
import re
import threading
import uuid
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

from models.database import DATABASE_ERRORS, AnyRow, Connection, Database
from models.queries.admin import crawls
from models.queries.frontier import requeue
from models.queries.jobs import job_results, job_rows
from models.queries.jobs.job_rows import SCRAPING
from models.queries.reporting import export
from models.queries.storage import listing
from models.reasons import EXPLANATIONS, ROBOTS_REFUSALS, Reason
from models.records import Kind
from pgcrawl.export.page_records import read_sources
from pgcrawl.scraping.page import ScrapeError
from pgcrawl.scraping.stored_page import after_redirects, convert_stored
from pgcrawl.server.jobs import lifetime
from pgcrawl.server.jobs.job_limits import LARGEST_DOCUMENT, MOST_URLS
from pgcrawl.server.jobs.job_requests import SITEMAP_ENDINGS, CrawlRequest, restored
from tasks.extract.problems import TOO_COSTLY
from tasks.extract.reading import Source
from tasks.policy.path_rules import INDEX_FILES, path_refusal
from tasks.policy.urls import split_routed
from tasks.system import clock
from tasks.system.bodystore import BodyStoreError
from tasks.system.compression import compress
from tasks.system.subprocesses import ProcessFailed, ProcessPool

logger = logging.getLogger(__name__)

_GROUP, _STEP_SECONDS = 50, 0.5  # and then another job has its turn
_REST_PER_SECOND_LISTED = 10  # so that looking for new pages takes a small share of the database's time
# Beyond so many requests for each page of its limit, a crawl has met an endless supply of redirects or copies.
_MOST_FETCHES_PER_PAGE, _SPARE_FETCHES = 5, 200
_REOPENED_BEYOND = 100  # robots.txt may forbid those that are next
_QUICK_DEATH = 10.0  # seconds. Something else may have killed such a parser, so the page is tried again
_INDEX = re.compile(f"/(?:{'|'.join(map(re.escape, INDEX_FILES))})?$")
_NOT_ERRORS = (
    *ROBOTS_REFUSALS,
    *(Reason.OUT_OF_SCOPE, Reason.EXCLUDED, Reason.NOT_INCLUDED, Reason.MAX_DEPTH, Reason.NOFOLLOW, Reason.TRAP),
    *(Reason.CANCELLED, Reason.MAX_PAGES),
)


class Outcome(NamedTuple):
    """With neither a document nor an error, the URL gave nothing, and does not count."""

    document: bytes | None = None
    code: str | None = None
    error: str | None = None
    page: str | None = None


def _marks(job: AnyRow) -> tuple[Any, ...]:
    """They change whenever there may be something new to collect."""
    return job.state, job.finished_at, job.done, job.failed, job.open, job.capped, job.page_limit


def _is_over(job: AnyRow) -> bool:
    return job.state in ("finished", "cancelled") and not job.open


def _is_loop(end: AnyRow) -> bool:
    return end.state == "done" and end.location is not None


class Collector:
    """One job's. It goes through the URLs that lack a result, in rounds, and all that it does can be repeated."""

    def __init__(self, connection: Connection, name: str, over: threading.Event) -> None:
        self.name, self._over = name, over
        self._round: deque[AnyRow] | None = None
        self._seen, self._rest_until = tuple[Any, ...](), 0.0
        self._read_job(connection)

    def _read_job(self, connection: Connection) -> None:
        self._before = job = lifetime.find(connection, self.name, lock=True)
        asked, options = job_rows.as_asked(connection, self.name), crawls.stored_options(connection, self.name)
        assert asked is not None and options is not None
        self._settled, self._pages = job.settled, job_results.pages(connection, self.name)
        self._options, self._spellings, self._webhook = options, asked.urls, asked.webhook
        wanted = restored(job.kind, asked.request, next(iter(asked.urls)))
        self._crawl = wanted if isinstance(wanted, CrawlRequest) else None
        self._formats = wanted.scrape_options if isinstance(wanted, CrawlRequest) else wanted

    def has_work(self, job: AnyRow) -> bool:
        return self._round is not None or (_marks(job) != self._seen and clock.now() >= self._rest_until)

    def work(self, database: Database, parsers: ProcessPool) -> None:
        """Takes one short step."""
        if self._round is None:
            self._round = self._begin_round(database)
        if self._round:
            urls = list(itertools.islice(self._round, _GROUP))
            outcomes = list(zip(urls, self._outcomes(database, parsers, urls), strict=False))
            if self._over.is_set():  # a parser may have been stopped
                return
            if not self._save(database, [(url, outcome) for url, outcome in outcomes if outcome]):
                self._round, self._seen = None, ()
                return
            for _ in outcomes:
                self._round.popleft()
        if not self._round:
            with database.short_transaction() as connection:
                self._conclude(connection)
            self._round, self._seen = None, _marks(self._before)

    def _begin_round(self, database: Database) -> deque[AnyRow]:
        began = clock.now()
        with database.short_transaction() as connection:
            self._before = job = lifetime.find(connection, self.name)
            has_new_urls = not self._crawl and job.page_limit != len(self._spellings)
            if has_new_urls or job.settled != self._settled:
                self._read_job(connection)
            urls = job_results.unsettled(connection, self.name, only_seeds=not self._crawl)
        self._rest_until = clock.now() + _REST_PER_SECOND_LISTED * (clock.now() - began)
        return deque(urls)

    def _outcomes(self, database: Database, parsers: ProcessPool, urls: list[AnyRow]) -> Iterator[Outcome | None]:
        """For as many of the first URLs as there is time and memory for. None for one that has to wait."""
        until, own = (
            clock.now() + _STEP_SECONDS,
            {row.digest: row for row in export.read_pages(database, self.name, urls)},
        )
        ends = [self._end_of(database, url, own.get(url.digest)) for url in urls]
        ends = next(listing.by_size(ends, lambda row: row.size if row else 0))
        sources: list[Source | None] = [None] * len(ends)
        with contextlib.suppress(BodyStoreError):  # each is then read by itself
            sources = list(read_sources(database, self.name, [row if row and row.sha256 else None for row in ends]))
        pages = set[str | None]()
        for url, end, source in zip(urls, ends, sources, strict=False):
            page = self._page_of(end) if end else None
            if end is None or (page and (page in pages or page in self._pages)):
                outcome: Outcome | None = Outcome()
            elif self._is_open(end):
                outcome = None
            else:
                outcome = self._without_document(url, end) or self._converted(database, parsers, url, end, source)
            if outcome and (outcome.document or outcome.error):
                pages.add(page)
                outcome = outcome._replace(page=page)
            yield outcome
            if clock.now() > until:
                return

    def _end_of(self, database: Database, url: AnyRow, row: AnyRow | None) -> AnyRow | None:
        """What its redirects lead to. The URL that begins them answers for those in between."""
        if row is None or (url.hops and row.location) or (url.kind == Kind.SITEMAP and not self._is_page(row)):
            return None
        return after_redirects(database, self.name, self._options, row)

    def _is_page(self, sitemap: AnyRow) -> bool:
        """A missing sitemap may redirect to a page, whose row then keeps that kind though links lead to it too."""
        is_html = sitemap.state == "done" and sitemap.status < 300 and sitemap.charset is not None
        return is_html and not (self._options.skip_links or sitemap.url.endswith(SITEMAP_ENDINGS))

    def _is_open(self, end: AnyRow) -> bool:
        """A loop of redirects may yet open up, as when a site hands out a cookie."""
        if end.reason == Reason.MAX_PAGES:
            return self._room(self._before) > 0
        return end.state in ("pending", "leased") or (_is_loop(end) and not _is_over(self._before))

    def _without_document(self, url: AnyRow, end: AnyRow) -> Outcome | None:
        if end.state == "skipped" and end.reason in _NOT_ERRORS:
            return Outcome()
        if _is_loop(end):
            return self._failure(Reason.REDIRECT_LOOP, None)
        if end.state != "done" and not (end.reason == Reason.HTTP_ERROR and end.sha256):
            return self._failure(end.reason, end.detail)
        if self._crawl and url.depth == 0 and (own := split_routed(end.url)) and path_refusal(own, self._options):
            return Outcome()  # the start URL was fetched only for its links
        return None

    def _failure(self, reason: str, detail: str | None) -> Outcome:
        meaning = EXPLANATIONS[Reason(reason)] if reason in set(Reason) else "it was not fetched"
        error = f"{reason}: {meaning}" + (f" ({detail})" if detail else "")
        if reason == Reason.TLS_ERROR and self._formats.skip_tls_verification:
            error += ". skipTlsVerification is ignored: only the operator can allow that, with PGCRAWL_UNVERIFIED_HOSTS"
        return Outcome(code=reason, error=error)

    def _page_of(self, row: AnyRow) -> str | None:
        """A batch gives a document for each of its URLs. A crawl gives one for each page, by whatever URL."""
        if not self._crawl or (url := split_routed(row.url)) is None:
            return None
        if not (self._crawl.deduplicate_similar_urls and row.state == "done" and row.status < 400):
            return str(row.digest)
        query = "" if self._crawl.ignore_query_parameters else url.target.removeprefix(url.path)
        name = url.authority.removeprefix("www.") + _INDEX.sub("", url.path) + query + url.route
        return str(uuid.uuid5(uuid.NAMESPACE_URL, name))

    def _converted(
        self, database: Database, parsers: ProcessPool, url: AnyRow, row: AnyRow, source: Source | None, tries: int = 2
    ) -> Outcome:
        began = clock.now()
        try:
            page = convert_stored(database, parsers, self.name, row, self._formats.choice, source=source)
            document = orjson.dumps(self._formats.document(page, self._as_given(url)))
        except ScrapeError as error:
            has_died = error.reason == TOO_COSTLY and clock.now() - began < _QUICK_DEATH
            if has_died and tries > 1 and not self._over.is_set():
                return self._converted(database, parsers, url, row, source, tries - 1)
            return Outcome(code=error.reason, error=str(error))
        except (*DATABASE_ERRORS, ProcessFailed):
            raise  # it is not the page's fault
        except Exception:
            logger.exception("%s gives no document", row.url)
            return Outcome(code=Reason.INTERNAL_ERROR, error="pgcrawl raised an error; the server's log has it")
        if len(document) > LARGEST_DOCUMENT:
            return Outcome(code=Reason.TOO_LARGE, error=f"its formats would pass {LARGEST_DOCUMENT:,} bytes")
        return Outcome(document)

    def _as_given(self, url: AnyRow) -> str:
        return str(self._spellings.get(url.url, url.url))

    def _room(self, job: AnyRow) -> int:
        """For documents and errors. A batch has one of them for each of its URLs, and so never runs out."""
        return int(job.page_limit - job.documents - job.errors) if self._crawl else MOST_URLS

    def _save(self, database: Database, outcomes: list[tuple[AnyRow, Outcome]]) -> bool:
        """Returns False if another server has saved results meanwhile, which these may repeat."""
        if not outcomes:
            return True
        with database.short_transaction() as connection:
            job = lifetime.find(connection, self.name, lock=True)
            if job.status != SCRAPING or job.settled != self._settled:
                return False
            rows, documents, errors = [], 0, 0
            for url, outcome in outcomes:
                document, code, error, page = outcome if documents + errors < self._room(job) else Outcome()
                rows.append(
                    {
                        "crawl": self.name,
                        "url_id": url.id,
                        "page": page,
                        "position": document and job.documents + documents,
                        "size": document and len(document),
                        "document": document and compress(document),
                        "url": error and self._as_given(url),
                        "code": code,
                        "error": error and error.replace("\0", ""),
                    }
                )
                documents, errors = documents + bool(document), errors + bool(error)
                if document or error:
                    lifetime.announce(connection, self.name, self._webhook, "page", url.id)
            job_results.add(connection, rows)
            counts = {"documents": job.documents + documents, "errors": job.errors + errors}
            job_rows.change(connection, self.name, settled=job.settled + len(rows), **counts)
        self._settled += len(rows)
        self._pages.update(outcome.page for _, outcome in outcomes if outcome.page)
        return True

    def _conclude(self, connection: Connection) -> None:
        """The job ends only after a round that began with its crawl at rest, and so has seen every page."""
        job, before = lifetime.find(connection, self.name, lock=True), self._before
        if job.status != SCRAPING or (self._crawl and job.state != "cancelled" and self._top_up(connection, job)):
            return
        if _is_over(before) and _marks(job) == _marks(before):
            lifetime.end(connection, self.name, self._webhook, "completed" if job.state == "finished" else "cancelled")

    def _top_up(self, connection: Connection, job: AnyRow) -> bool:
        """`max_pages` counts sitemaps, redirects and copies, and `limit` does not. Returns whether it reopened any."""
        if (room := self._room(job)) <= 0:
            requeue.skip_pending(connection, self.name, Reason.MAX_PAGES)
            return False
        pages = min(self._before.done + room, _MOST_FETCHES_PER_PAGE * job.page_limit + _SPARE_FETCHES)
        job_rows.raise_max_pages(connection, self.name, pages)
        if not job.capped or job.open or pages <= job.done:
            return False
        requeue.reopen_capped(connection, self.name, room + _REOPENED_BEYOND)
        return True
