"""Reads queued pages, and stores their text, their links, their words for search, and which of them repeat another.

Pages are read while no transaction is open. Only storing them takes the crawl's lock.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from models.database import DATABASE_ERRORS, AnyRow, Connection, Database, is_refusal
from models.queries.scheduling import crawl_settings
from models.queries.storage import full_text, index, listing, site_templates, stored
from models.queries.storage.site_templates import Site
from tasks.extract.problems import NOT_TEXT
from tasks.extract.readers import read_all
from tasks.extract.reading import Reading, Source, Wanted
from tasks.extract.sniffing import may_have_text
from tasks.maintain import entries
from tasks.maintain.templates import Templates, Version
from tasks.policy.rendering import keeps_routes
from tasks.system import clock
from tasks.system.bodystore import read_body
from tasks.telemetry.outputs import tracer

_ROUND_PAGES, _ROUND_SECONDS = 500, 5.0
_STORED_AT_ONCE, _STORE_SECONDS = 50, 1.0
_REVIEWED_AT_ONCE = 20
_PASSES = 3


class _Job(NamedTuple):
    page: AnyRow
    ids: list[int]  # its places in the queue
    began: float
    site: Site | None  # if it has a use for a template
    version: int


_Done = tuple[_Job, entries.Entry | None]  # a page that is gone has no entry


def _is_read(page: AnyRow) -> bool:
    return bool(page.is_present) and may_have_text(page.content_type, page.charset)


class Indexer:
    """For the pages of one crawl that were queued up to the id `last`. Later ones may call for newer templates."""

    def __init__(self, database: Database, crawl: str, last: int, processes: int | None = None) -> None:
        self._database, self._crawl, self._last, self._processes = database, crawl, last, processes
        self._templates = Templates(database, crawl, processes)
        self.is_done = False

    def round(self) -> Iterator[int]:
        """Some seconds of work. After each commit, it yields the id that it has reached."""
        with self._database.short_transaction() as connection:
            options = crawl_settings.crawl_options(connection, {self._crawl}).get(self._crawl)
            rows = index.queued(connection, self._crawl, self._last, _ROUND_PAGES)
            stemmers = full_text.stemmers(connection)
        if not rows or options is None:
            self.is_done = True
            return
        group, size, stored_at = list[_Done](), 0, clock.now()
        wanted = Wanted(markdown=True, main_text=True, metadata=True, hyperlinks=True, routes=keeps_routes(options))
        for job, reading in read_all(self._jobs(rows, wanted), self._processes):
            entry = None
            if job.page.is_present:
                reading = reading or Reading(problem=NOT_TEXT)
                columns = entries.columns_of(job.page, reading, options.ignore_params, stemmers)
                with self._database.transaction() as connection:
                    entry = entries.with_words(connection, columns)
                size += len(reading.main_text or "") + len(reading.markdown or "")
            group.append((job, entry))
            if len(group) >= _STORED_AT_ONCE or size > listing.GROUP_BYTES or clock.now() > stored_at + _STORE_SECONDS:
                yield self._store(group)
                group, size, stored_at = [], 0, clock.now()
        if group:
            yield self._store(group)

    def _jobs(self, rows: Sequence[AnyRow], wanted: Wanted) -> Iterator[tuple[_Job, Source | None, Wanted]]:
        places: dict[str, list[AnyRow]] = {}
        for row in rows:
            places.setdefault(row.digest, []).append(row)
        self._templates.expect(row.domain for row in rows)
        deadline = clock.now() + _ROUND_SECONDS
        for pages in listing.by_size((own[0] for own in places.values()), lambda page: _is_read(page) and page.size):
            with self._database.short_transaction() as connection:
                bodies = iter(stored.read_bodies(connection, self._crawl, list(filter(_is_read, pages))))
            for page in pages:
                began, source, site = clock.now(), None, None
                if _is_read(page) and (body := next(bodies)):
                    source = Source(page.url, read_body(*body), page.type_header, page.charset, page.language_header)
                    site = self._templates.site(page.domain, page.url) if page.charset else None
                template, version = self._templates.version(site) if site else Version()
                job = _Job(page, [row.id for row in places[page.digest]], began, site, version)
                yield job, source, wanted._replace(template=template)
                if clock.now() > deadline:
                    return

    def _store(self, group: list[_Done], fallbacks: Iterator[entries.Entry] | None = None) -> int:
        """A page that Postgres refuses is stored with less, so that it cannot block the queue."""
        job, entry = group[-1]
        try:
            with self._database.transaction() as connection:
                index.lock(connection, self._crawl)
                self._replace(connection, group)
        except DATABASE_ERRORS as error:
            if not is_refusal(error):
                raise
            if len(group) > 1:
                for done in group:
                    self._store([done])
            elif entry and (reduced := next(fallbacks := fallbacks or entry.reduced(), None)):
                self._store([(job, reduced)], fallbacks)
            else:
                raise
        return job.ids[0]

    def _replace(self, connection: Connection, group: list[_Done]) -> None:
        """What has left the queue meanwhile is another indexer's, or was deleted. What has changed is queued again."""
        taken = index.dequeue(connection, self._crawl, [place for job, _ in group for place in job.ids])
        sites = {job.site for job, _ in group if job.site}
        versions = {site: site_templates.newest_version(connection, site) for site in sites}
        spans = tracer()
        for job, entry in group:
            page = job.page
            if (now := next((taken[place] for place in job.ids if place in taken), None)) is None:
                continue
            index.forget(connection, self._crawl, page.domain, page.digest)
            if entry:
                is_copy = entries.store(connection, entry)
                if spans and page.trace:
                    spans.trace_indexing(page.trace, job.began, clock.now(), is_copy=is_copy)
            has_new_template = job.site is not None and versions[job.site] != job.version
            if has_new_template or (now.sha256, now.is_present) != (page.sha256, page.is_present):
                index.enqueue(connection, self._crawl, page.domain, page.digest)


def review(database: Database, crawl: str | None, processes: int | None = None) -> Iterator[None]:
    """Queues the pages that an earlier release indexed, and checks the templates of crawls that have come to rest.

    It yields between its steps.
    """
    with database.transaction() as connection:
        if not index.is_writable(connection):
            return
        outdated = index.crawls_with_old_entries(connection, crawl)
    for name in outdated:
        with database.transaction() as connection:
            index.lock(connection, name)
            index.enqueue_old_entries(connection, name)
    while True:
        with database.short_transaction() as connection:
            sites = site_templates.provisional(connection, crawl, _REVIEWED_AT_ONCE)
        if not sites:
            return
        for site in sites:
            Templates(database, site.crawl, processes).version(site)
            yield


def catch_up(database: Database, crawl: str | None) -> Iterator[float]:
    """Indexes what is queued now, on all cores, and yields the share that is done."""
    # A pass can queue more: the pages of a site whose template has changed, and the copies of a page that has.
    for _ in range(_PASSES):
        yield from (0.0 for _ in review(database, crawl))
        with database.transaction() as connection:
            backlogs = index.backlogs(connection, crawl)
        if not backlogs:
            return
        for number, backlog in enumerate(backlogs):
            indexer, span = Indexer(database, backlog.name, backlog.last), backlog.last - backlog.first + 1
            while not indexer.is_done:
                for reached in indexer.round():
                    yield (number + max(0, reached - backlog.first) / span) / len(backlogs)
