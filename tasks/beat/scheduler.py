"""Beat's loop. It works in its own process, so busy workers cannot starve it."""

import logging
import os
import socket
from collections.abc import Callable
from typing import Any

from celery.beat import Scheduler

from models.database import DATABASE_ERRORS, Connection, Database
from models.queries.frontier import ending
from models.queries.reporting import series
from models.queries.scheduling import addresses, backlogs, fleet
from models.settings import get_settings
from tasks.beat import admit, finish, link_updates
from tasks.beat.dispatch import Dispatcher, Publisher
from tasks.system import clock
from tasks.system.service import exit_unless_database_is_ready, touch_heartbeat
from tasks.telemetry.counts import Batch, recorder
from tasks.telemetry.outage import OutageLog
from tasks.telemetry.outlet import unblock_output
from tasks.telemetry.saving import Saver

logger = logging.getLogger(__name__)

_BUSY_TICK = 0.05
_QUIET_TICK, _IDLE_TICK = 0.2, 0.4
_STANDBY_TICK = 0.5
_REVIEW_SECONDS = 0.2
_ANNOUNCE_SECONDS = 1.0
_TIDY_SECONDS, _FOLD_ALL_SECONDS = 2.0, 300.0
_IDLE_AFTER = 5.0
_IDLE_REVIEW_SECONDS, _IDLE_ANNOUNCE_SECONDS, _IDLE_TIDY_SECONDS = 2.0, 2.0, 10.0


class FrontierScheduler(Scheduler):
    """Ticks while it leads, and otherwise stands by. Every step is safe under two beats, too."""

    def __init__(self, *args: Any, lazy: bool = False, **kwargs: Any) -> None:
        unblock_output()
        exit_unless_database_is_ready()
        super().__init__(*args, lazy=lazy, **kwargs)
        # It is never closed: Celery calls `close` in a signal handler, which would deadlock on a running statement.
        self._database = Database()
        self._name, self._saver = f"{socket.gethostname()}/{os.getpid()}", Saver(self._database)
        self._publisher = publisher = Publisher(self.app)
        self._dispatcher = Dispatcher(self._database, publisher.publish, publisher.wake_workers)
        self._expected_errors = DATABASE_ERRORS + publisher.errors
        self._outages: dict[str, OutageLog] = {}
        self._announced_at = self._reviewed_at = self._tidied_at = self._folded_at = 0.0
        self._active_at = clock.now()
        self._last_seed: int | None = None
        self._last_crawl = ""

    def setup_schedule(self) -> None:
        """There are no periodic tasks: they would pile up or starve behind turns."""

    def tick(self, *_: Any, **__: Any) -> float:
        began = clock.now()
        pause = self._work()
        with recorder() as counts:
            counts.observe("tick_seconds", clock.now() - began)
        return pause

    def _work(self) -> float:
        touch_heartbeat()
        is_idle = clock.now() - self._active_at > _IDLE_AFTER
        if clock.now() - self._announced_at >= (_IDLE_ANNOUNCE_SECONDS if is_idle else _ANNOUNCE_SECONDS):
            self._attempt("Reporting", self._announce)
            self._announced_at = clock.now()
        chores = self._step("Reading the database", self._lead)
        if chores is None:
            return _STANDBY_TICK
        now = clock.now()
        self._active_at = now if any(chores) else self._active_at
        if chores.seeds:
            self._last_seed = self._step("Admitting seeds", lambda own: admit.admit_seeds(own, self._last_seed))
        if chores.link_updates:
            self._step("Applying link updates", link_updates.apply_link_updates)
        if chores.expired:
            self._step("Reaping", _reap)
        if chores.strays:
            self._step("Handing back URLs", ending.hand_back_strays)
        if chores.wakeups or chores.seeds or chores.link_updates:
            self._step("Folding wake-ups", backlogs.fold_wakeups)
        if chores.unhosted:
            self._attempt("Waking workers", self._dispatcher.wake_workers)
        if chores.running or chores.wakeups or chores.seeds:
            self._attempt("Dispatching", self._dispatcher.dispatch)
        if now - self._reviewed_at >= (_IDLE_REVIEW_SECONDS if is_idle and not any(chores) else _REVIEW_SECONDS):
            self._reviewed_at = now
            self._last_crawl = finish.review_crawls(self._step, self._last_crawl)
        if now - self._tidied_at >= (_IDLE_TIDY_SECONDS if is_idle else _TIDY_SECONDS):
            self._tidied_at = now
            self._step("Tidying", _tidy)
            self._step("Adding up counts", series.fold)
        if now - self._folded_at >= _FOLD_ALL_SECONDS:
            self._folded_at = now
            self._step("Adding up all tallies", backlogs.fold_all_tallies)
        return _BUSY_TICK if any(chores) else _IDLE_TICK if is_idle else _QUIET_TICK

    def _lead(self, connection: Connection) -> Any:
        leads = fleet.try_to_lead(connection, self._name, get_settings().lease_seconds)
        return backlogs.chores(connection) if leads else None

    def _announce(self) -> None:
        broker = self._publisher.broker_load()
        with self._database.short_transaction(durable=False) as connection:
            fleet.announce_beat(connection, self._name, broker)
        self._saver.save_if_due()

    def _step(self, activity: str, step: Callable[[Connection], Any]) -> Any:
        def in_transaction() -> Any:
            with self._database.short_transaction() as connection:
                return step(connection)

        return self._attempt(activity, in_transaction)

    def _attempt(self, activity: str, action: Callable[[], Any]) -> Any:
        """Celery's loop catches nothing, and one step's failure must not stop the others."""
        outage = self._outages.setdefault(activity, OutageLog(logger, activity))
        try:
            outcome = action()
        except Exception as error:
            outage.failed(error, unexpected=not isinstance(error, self._expected_errors))
            return None
        self._outages.pop(activity).succeeded()
        return outcome


def _reap(connection: Connection) -> None:
    """A worker that died cannot count that itself."""
    lost: dict[str, Batch] = {}
    for turn in ending.reap(connection):
        if turn.worker:
            logger.warning("The lease of %s on %s ran out, so its URLs are due again", turn.worker, turn.domain)
            lost.setdefault(turn.version or get_settings().release, Batch()).add_own_error("lease")
    if get_settings().metrics:
        for version, batch in lost.items():
            series.save(connection, version, batch.counts)
            series.save_sites(connection, version, batch.sites)


def _tidy(connection: Connection) -> None:
    backlogs.fold_tallies(connection)
    addresses.forget_unused(connection)
    fleet.forget_dead_workers(connection)
    finish.watch_disk(connection)
