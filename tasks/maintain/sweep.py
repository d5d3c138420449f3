"""One pass that forgets unused hosts, and applies PGCRAWL_KEEP_FETCHES and PGCRAWL_BODY_STORE to all crawls."""

import contextlib
import threading
from collections import Counter
from collections.abc import Iterator

from models.database import DATABASE_ERRORS, Database
from models.queries.storage import index, listing, retention, site_templates, stored, unused_hosts
from models.settings import Settings
from tasks.system import bodystore

SWEEP_SECONDS = 3600.0
_MOVED_AT_ONCE = 20  # the transaction stays open while they are written


def sweep(settings: Settings, done: Counter[str]) -> Iterator[None]:
    """Yields between its steps. It does nothing while another process sweeps."""
    with contextlib.closing(Database()) as database, database.one_session():
        with database.transaction() as connection:
            if not retention.try_to_sweep(connection):
                return
            crawls = retention.crawl_names(connection)
        yield from _forget_hosts(database, done)
        for crawl in crawls:
            if settings.keep_fetches is not None:
                yield from _expire(database, crawl, settings.keep_fetches, done)
            if settings.body_store is not None:
                yield from _move(database, crawl, settings.body_store, settings.move_bodies_after, done)


@contextlib.contextmanager
def forgetting_hosts(first: float = 60.0) -> Iterator[None]:
    """In the background, for a scrape server, which may well run without `pgcrawl maintain`."""

    def run(pause: float) -> None:
        while not is_over.wait(pause):
            with contextlib.suppress(*DATABASE_ERRORS), contextlib.closing(Database()) as database:
                list(_forget_hosts(database, Counter()))
            pause = SWEEP_SECONDS

    is_over = threading.Event()
    threading.Thread(target=run, args=(first,), name="hosts", daemon=True).start()
    try:
        yield
    finally:
        is_over.set()


def _forget_hosts(database: Database, done: Counter[str]) -> Iterator[None]:
    for keys in unused_hosts.listed(database):
        with database.short_transaction() as connection:
            done["hosts forgotten"] += unused_hosts.forget(connection, [key.domain for key in keys])
        yield


def _expire(database: Database, crawl: str, seconds: float, done: Counter[str]) -> Iterator[None]:
    for keys in retention.old_fetches(database, crawl, seconds):
        with database.short_transaction() as connection:
            retention.delete_fetches(connection, crawl, keys)
        done["fetches deleted"] += len(keys)
        yield
    for keys in retention.unused_bodies(database, crawl):
        with database.short_transaction() as connection:
            locations = retention.delete_bodies(connection, crawl, keys)
        # After the commit, so that no row ever points at an object that is gone.
        bodystore.remove(filter(None, locations))
        done["bodies deleted"] += len(locations)
        yield
    with database.transaction() as connection:
        index.lock(connection, crawl)
        site_templates.delete_old(connection, crawl, seconds)


def _move(database: Database, crawl: str, store: str, seconds: float, done: Counter[str]) -> Iterator[None]:
    bodystore.create(store)
    for keys in retention.old_bodies(database, crawl, seconds):
        for group in listing.by_size(keys, lambda key: max(key.size, listing.GROUP_BYTES // _MOVED_AT_ONCE)):
            with database.transaction() as connection:
                index.lock(connection, crawl)
                moved = []
                for key, body in zip(group, stored.read_bodies(connection, crawl, group), strict=True):
                    if body and body.data is not None:
                        location = bodystore.location_in(store, crawl, key.domain, key.sha256)
                        bodystore.put(location, body.data)
                        moved.append((key.domain, key.sha256, location))
                done["bodies moved"] += retention.mark_moved(connection, crawl, moved)
            yield
