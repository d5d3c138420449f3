"""A selection of a crawl's results, as a stream of records."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager

from models.database import AnyRow, Database
from models.errors import UsageError
from models.queries.admin import crawls
from models.queries.reporting import export
from models.queries.storage import listing, omissions
from pgcrawl.export.chunk_records import ChunkMaker
from pgcrawl.export.fields import COPY_FIELDS
from pgcrawl.export.outcomes import Outcomes
from pgcrawl.export.page_records import RecordMaker, timestamp
from pgcrawl.export.selection import ITEM_ROWS, Selection
from pgcrawl.export.summary import Summary
from pgcrawl.export.table import Record, Table
from pgcrawl.status import find_crawl
from tasks.maintain.indexer import catch_up

# Takes the name of a step, and gives a function that takes the share of it that is done.
Phase = Callable[[str], AbstractContextManager[Callable[[float], None]]]


def unseen(_: str) -> AbstractContextManager[Callable[[float], None]]:
    return contextlib.nullcontext(lambda _: None)


def _counted(batches: Iterator[Sequence[AnyRow]], summary: Summary) -> Iterator[Sequence[AnyRow]]:
    for keys in batches:
        summary.total = keys[0].total
        yield keys


def read_table(database: Database, crawl: str, selection: Selection, phase: Phase = unseen) -> Table:
    with database.transaction() as connection:
        run, options = find_crawl(connection, crawl).run, crawls.stored_options(connection, crawl)
    if selection.distinct or (selection.rows not in ITEM_ROWS and set(selection.fields or ()) & set(COPY_FIELDS)):
        with phase("Finding duplicates") as advance:
            for share in catch_up(database, crawl):
                advance(share)
    changed_run, fetched_run = run if selection.changed else None, run if selection.fresh else None
    chosen = export.Filter(crawl, changed_run, selection.since, selection.distinct, fetched_run)
    summary = Summary(crawl, selection)

    def shown(records: Iterator[Record]) -> Iterator[Record]:
        with phase("Exporting") as summary.show_progress:
            yield from records

    if selection.rows in ITEM_ROWS:
        return Table(shown(_items(database, chosen, selection, summary)))
    fields = selection.columns
    if selection.rows == "chunks":
        return Table(shown(_chunks(database, chosen, run, selection, summary)), fields, summary.notes)
    maker = RecordMaker(database, chosen, fields, selection, summary)
    outcomes = Outcomes(maker, options.ignore_params if options else ())
    keys = _counted((export.seed_keys if selection.rows == "seeds" else export.page_keys)(database, chosen), summary)
    if selection.rows == "broken":
        records = _broken(database, crawl, keys, outcomes, summary)
    else:
        records = _kept(
            (outcomes.of_seeds if selection.rows == "seeds" else maker.records)(map(maker.rows, keys)), summary
        )
    return Table(shown(records), fields, summary.notes)


def _chunks(
    database: Database, chosen: export.Filter, run: int, selection: Selection, summary: Summary
) -> Iterator[Record]:
    if selection.distinct:
        with database.transaction() as connection:
            if not omissions.note(connection, chosen.crawl, run):
                summary.warn(
                    "The duplicates could not be noted, since this role or server only reads. "
                    "A later export of changes may miss a page that is no longer one."
                )
    maker = ChunkMaker(database, chosen, selection, summary)
    keys = _counted(export.chunk_keys(database, chosen), summary)
    yield from maker.changes(keys) if chosen.is_about_changes else maker.records(keys)


def _kept(records: Iterator[Record | None], summary: Summary) -> Iterator[Record]:
    for record in records:
        if record is not None:
            yield record
        summary.advance()


def _broken(
    database: Database, crawl: str, batches: Iterator[Sequence[AnyRow]], outcomes: Outcomes, summary: Summary
) -> Iterator[Record]:
    for keys in batches:
        for group in listing.by_size(export.read_pages(database, crawl, keys, links=True), lambda p: p.links_size):
            for page, links in zip(group, export.read_links(database, crawl, group), strict=True):
                yield from outcomes.broken_links(page, links or [])
                summary.advance()


def _items(database: Database, chosen: export.Filter, selection: Selection, summary: Summary) -> Iterator[Record]:
    is_history, fields = selection.rows == "history", selection.fields
    added = ("_url", "_run", "_fetched_at") if is_history else ("_url", "_change") if chosen.is_about_changes else ()
    has_items, known = False, set[str]()
    for keys in _counted(export.item_keys(database, chosen, history=is_history), summary):
        for group in listing.by_size(keys, lambda key: 20 * (key.size or 0)):  # it is stored compressed
            for row in export.read_items(database, chosen.crawl, group):
                has_items, item = True, row.data or {}
                if not (fields or added):
                    yield item
                    continue
                about = {
                    "_url": row.url,
                    "_run": row.run,
                    "_fetched_at": timestamp(row.fetched_at),
                    "_change": row.change,
                }
                if fields:
                    known.update(name for name in fields if name in item or name in about)
                    yield {name: about[name] if name in about else item.get(name) for name in fields}
                else:
                    yield item | {name: about[name] for name in added}
            summary.advance(len(group))
    unknown = [name for name in fields or () if name not in known]
    if unknown and has_items and not chosen.is_about_changes:
        raise UsageError(f"no item has the field {unknown[0]!r}: for the fields of pages, add --rows pages")
