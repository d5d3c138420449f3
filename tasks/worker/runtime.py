"""The one Celery task, and what a worker keeps for its turns: the writer, the watchdog, and its view of the fleet."""

import contextlib
import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

from celery import shared_task

from models.database import DATABASE_ERRORS, Database
from models.pipeline import PipelinedDatabase
from models.queries.scheduling import fleet, shared_domains
from models.settings import get_settings
from tasks.fetch.allowance import ByteBudget
from tasks.fetch.network import is_short_of_descriptors
from tasks.names import MORE_TURNS, TURN_TASK
from tasks.spider.catalogue import Catalogue
from tasks.system import clock
from tasks.system.meter import Load, LoadMeter, memory_within_reach
from tasks.system.service import touch_heartbeat
from tasks.telemetry.attempts import AttemptRecorder
from tasks.telemetry.log_store import LogStore
from tasks.telemetry.outage import OutageLog
from tasks.telemetry.outlet import flush_output
from tasks.telemetry.outputs import tracer
from tasks.telemetry.saving import Saver
from tasks.turn.outages import outages
from tasks.turn.turn import Turn
from tasks.turn.writer import Writer
from tasks.worker.controller import Controller, fair_share, turns_to_stop
from tasks.worker.hosting import Hosting

logger = logging.getLogger(__name__)

_POLL_SECONDS, _IDLE_POLL_SECONDS = 0.1, 2.0
_WATCH_SECONDS, _IDLE_WATCH_SECONDS = 0.25, 1.0
_IDLE_AFTER = 5.0  # seconds without a turn in the whole fleet. Beat then has to wake the worker
_ANNOUNCE_SECONDS = _HELP_SECONDS = 1.0
_SHUTDOWN_GRACE = 2.0  # for requests in flight
_SPIDERS_GRACE = 6.0  # for spiders to write out what they hold
_LONGEST_SHUTDOWN = 25.0  # Celery waits for good to say goodbye to a broker that is frozen
_SLOW_COMMIT = 1.0
_MOST_BYTES_IN_FLIGHT = 128 * 10**6


class WorkerRuntime:
    def __init__(self, worker: Any, queues: list[str] | None) -> None:
        settings = get_settings()
        self.queues = queues
        self.consuming = False
        self.demand = fleet.Demand([], 0, 0, 0, 0)
        self.spider_keys: list[str] = []  # as last announced
        self.load = Load(0.0, 0.0, 0.0)
        self.controller = Controller(settings)
        self._worker = worker
        # Celery's node name repeats when several workers start on one machine without -n.
        self._name = f"{worker.hostname or socket.gethostname()}/{os.getpid()}"
        bytes_in_flight = min(memory_within_reach(settings.memory_mb) // 16, _MOST_BYTES_IN_FLIGHT)
        self._memory = ByteBudget(bytes_in_flight)
        self._writer = Writer(self._name, settings.lease_seconds, bytes_in_flight // 2, PipelinedDatabase())
        self._turns: set[Turn] = set()
        self._meter = LoadMeter(settings.memory_mb)
        self._spiders = Catalogue(settings, LogStore)
        self._hosting = Hosting(self._name, self._spiders)
        self._recorder = AttemptRecorder(settings, self._name)
        self._winding_down_since: float | None = None
        self._wants_restart, self._help_at = False, 0.0
        self._withdrawn, self._woken, self._active_at = threading.Event(), threading.Event(), clock.now()
        self.on_new_queues: Callable[[], object] = lambda: None

    @property
    def slots(self) -> int:
        return int(self._worker.pool.num_processes)

    @property
    def max_slots(self) -> int:
        autoscaler = getattr(self._worker, "autoscaler", None)
        return int(autoscaler.max_concurrency) if autoscaler else self.slots

    @property
    def is_idle(self) -> bool:
        return clock.now() - self._active_at > _IDLE_AFTER and not self._turns

    def wake(self) -> None:
        if self.is_idle:
            self._active_at = clock.now()
            self._woken.set()

    def take_turn(self, domain: str, token: str, queue: str | None) -> dict[str, int]:
        self.wake()
        turn = Turn(domain, token, queue, self._writer, self._memory, self._spiders, self._recorder)
        if self._winding_down_since is not None:
            turn.lease.stop(at_once=True)
        self._turns.add(turn)
        try:
            turn.run()
        finally:
            self._turns.discard(turn)
        return dict(turn.lease.outcomes)

    def start_turn(self, domain: str, token: str, queue: str | None) -> None:
        self._worker.pool.submit(lambda: self.take_turn(domain, token, queue))

    def abort_turn(self, thread: int) -> None:
        for turn in self._turns.copy():
            if turn.first_thread == thread:
                turn.lease.stop(abort=True)

    def wants_turn(self) -> bool:
        if self._wants_restart:
            return False
        if self._winding_down_since is not None or self.load.backlog_seconds > get_settings().autoscale_backlog_target:
            return False
        if is_short_of_descriptors():
            return False
        # When turns are overdue, the other workers are evidently not taking their share.
        share = self.slots if self.demand.overdue else max(1, fair_share(self.demand, self.max_slots))
        return bool(self._worker.pool.occupied < min(self.slots, share))

    def start(self) -> None:
        for name, loop in (("writer", self._writer.run), ("watchdog", self._watch), ("presence", self._report)):
            threading.Thread(target=_vital, args=(loop,), name=name, daemon=True).start()

    def wind_down(self) -> None:
        """Safe in a signal handler: the watchdog does the stopping."""
        if self._winding_down_since is None:
            self._winding_down_since = clock.now()

    def stop(self) -> None:
        self.wind_down()
        self._woken.set()
        self._withdrawn.wait(2)
        spiders = threading.Thread(target=self._hosting.stop, daemon=True)
        spiders.start()
        spiders.join(_SPIDERS_GRACE)
        # The turns ended after the last report. A database that hangs must not hold the exit up.
        last_counts = threading.Thread(target=Saver(Database()).save, daemon=True)
        last_counts.start()
        if own := tracer():
            own.close()
        last_counts.join(2)

    def _watch(self) -> None:
        """Touches no database, so it goes on when Postgres is slow."""
        now = clock.now()
        while True:
            before, now, turns = now, clock.now(), list(self._turns.copy())
            self.load = self._meter.load(self._writer.backlog_seconds, self._writer.results)
            self._writer.holder.others_wait = self.demand.overdue > 0 or self._winding_down_since is not None
            # A turn is not to blame for the time that Postgres is away, or that the worker is suspended.
            seconds = 0.0 if self._writer.backlog_seconds > _SLOW_COMMIT else min(now - before, _IDLE_WATCH_SECONDS)
            for turn in turns:
                self._check(turn, now, seconds)
            for turn in turns_to_stop(turns, self.demand, self.slots, self.max_slots, now):
                turn.lease.stop()
            self._spiders.retire_idle([steps.spider for turn in turns if (steps := turn.lease.steps) and steps.spider])
            if self._wants_restart and not turns:
                raise RuntimeError("a thread is stuck, and only a restart ends it")
            if self._winding_down_since is not None and now - self._winding_down_since > _LONGEST_SHUTDOWN:
                raise RuntimeError("the shutdown hangs")
            touch_heartbeat()
            self._meter.sleep(_IDLE_WATCH_SECONDS if self.is_idle else _WATCH_SECONDS)

    def _check(self, turn: Turn, now: float, seconds: float) -> None:
        lease = turn.lease
        if turn.let_go_if_stuck(seconds):
            logger.error("The turn on %s is stuck, so its lease is left to run out", lease.turn.domain)
            # Only a worker that has a supervisor can count on being started again.
            self._wants_restart = get_settings().heartbeat_file is not None
            self._turns.discard(turn)
        elif lease.limiter and 0 < lease.limiter.valid_until < now:
            lease.stop(abort=True)
        elif self._winding_down_since is not None:
            lease.stop(at_once=True, abort=now - self._winding_down_since > _SHUTDOWN_GRACE)
        elif self._wants_restart:
            lease.stop()

    def _pressure(self) -> str | None:
        if self._writer.disk_is_full:
            return "disk"
        # Commits are slow in a worker that is short of CPU too, and then the database is not to blame.
        is_database = self._writer.is_slow and self.controller.has_room(self.load)
        return "database" if is_database else self.controller.pressure(self.load)

    def _help(self, database: Database, presence: fleet.Presence) -> None:
        """A worker with time to spare takes an extra turn on a domain whose pages are slow to process."""
        has_room = self.controller.has_room(self.load) and self._worker.pool.occupied < self.slots
        if clock.now() < self._help_at or not has_room or self._wants_restart:
            return
        self._help_at = clock.now() + _HELP_SECONDS
        if not any(turn.lease.is_busy for turn in self._turns.copy()):
            with database.short_transaction() as connection:
                extra = shared_domains.add_extra_turn(connection, presence, get_settings().short_lease_seconds)
            if extra:
                self.start_turn(*extra)

    def _report(self) -> None:
        database, outage = Database(), OutageLog(logger, "Reporting to the database")
        announced: fleet.Presence | None = None
        announced_at, saver = 0.0, Saver(database)
        while self._winding_down_since is None:
            self.spider_keys = spiders = self._spiders.keys()
            presence = fleet.Presence(self._name, self.queues, self.slots, self.max_slots, self._pressure(), spiders)
            presence = presence._replace(outages=outages.report())
            try:
                with database.transaction() as connection:
                    if self.consuming and (presence != announced or clock.now() - announced_at > _ANNOUNCE_SECONDS):
                        fleet.announce(connection, presence, self.load.cpu, self.load.memory)
                        announced, announced_at = presence, clock.now()
                    before, self.demand = self.demand, fleet.demand(connection, self.queues, spiders)
                if spiders or not self._hosting.is_empty:
                    self._hosting.attend(database)
                self._active_at = clock.now() if self.demand.turns or not self._hosting.is_empty else self._active_at
                if self.demand.queues != before.queues:
                    self.on_new_queues()
                elif self.demand.waiting:
                    self._worker.pool.wake_consumer()  # its share may have grown since it last refused a message
                if self.demand.busy:
                    self._help(database, presence)
                outage.succeeded()
                saver.save_if_due()
            except DATABASE_ERRORS as error:
                outage.failed(error)
                time.sleep(0.5)
            self._woken.wait(_IDLE_POLL_SECONDS if self.is_idle else _POLL_SECONDS)
            self._woken.clear()
        with contextlib.suppress(*DATABASE_ERRORS), database.transaction() as connection:
            fleet.withdraw(connection, self._name)
        database.close()
        self._withdrawn.set()


def _vital(loop: Callable[[], None]) -> None:
    """A worker without one of these threads would hold turns and do nothing, so it dies with it."""
    try:
        loop()
    except BaseException:
        logger.critical("A vital thread failed, so the worker exits", exc_info=True)
        flush_output()
        os._exit(1)


_installed: list[WorkerRuntime] = []


def install(worker: Any, queues: list[str] | None) -> WorkerRuntime:
    _installed[:] = [WorkerRuntime(worker, queues)]
    return _installed[0]


def current_runtime() -> WorkerRuntime:
    if not _installed:
        raise RuntimeError("turns run only in `celery -A tasks worker`")
    return _installed[0]


@shared_task(name=TURN_TASK, ignore_result=True)  # type: ignore[untyped-decorator]
def crawl_domain(domain: str, token: str) -> dict[str, int]:
    """Takes a turn on a domain, and counts its URLs by new state. With no turn to claim, a message does nothing."""
    queue = (crawl_domain.request.delivery_info or {}).get("routing_key")
    runtime = current_runtime()
    # Celery counts messages, so under its rate limit the others are left to expire and come again.
    for other, its_token in () if crawl_domain.rate_limit else crawl_domain.request.get(MORE_TURNS) or ():
        runtime.start_turn(other, its_token, queue)
    return runtime.take_turn(domain, token, queue)
