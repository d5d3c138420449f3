"""Moves a process's counts to Postgres, where one scrape reads those of the whole fleet."""

import time

from models.database import DATABASE_ERRORS, Database
from models.queries.reporting import series
from models.settings import get_settings
from tasks.telemetry.counts import recorder

SAVE_SECONDS = 2
_SITES_SECONDS = 10


class Saver:
    """It saves as the clock passes a multiple of its interval, so each step of a chart gets equally many samples."""

    def __init__(self, database: Database, *, folds: bool = False) -> None:
        self._database, self._folds = database, folds
        self._saved_at = time.time()

    def save_if_due(self) -> None:
        now = time.time()
        if now // SAVE_SECONDS != self._saved_at // SAVE_SECONDS:
            self._save(with_sites=now // _SITES_SECONDS != self._saved_at // _SITES_SECONDS)
            self._saved_at = now

    def save(self) -> None:
        self._save(with_sites=True)

    def _save(self, *, with_sites: bool) -> None:
        """Counts outlast an outage of the database, and so tell of it afterwards."""
        settings, batch = get_settings(), recorder().take(with_sites=with_sites)
        if not settings.metrics or not (batch.counts or batch.sites):
            return
        batch.bound_sites()
        try:
            with self._database.short_transaction(durable=False) as connection:
                series.save(connection, settings.release, batch.counts, SAVE_SECONDS / 2)
                series.save_sites(connection, settings.release, batch.sites)
                if self._folds:
                    series.fold(connection)
        except DATABASE_ERRORS:
            with recorder() as later:
                later.merge(batch)
