"""How many turns a worker should have: the feedback rule that sizes its pool, and which turns have to make way."""

import math
from collections import deque
from typing import NamedTuple

from models.queries.scheduling.fleet import Demand
from models.settings import Settings
from tasks.system.meter import Load
from tasks.turn.lease import TurnLease
from tasks.turn.turn import Turn

_DEAD_BAND = 0.9  # between this share of a target and the target, the size is left alone
_SHRINK_EVERY = 1.0  # a smaller pool takes effect only as turns end
_CAUTION_SECONDS = 30.0
_CAUTIOUS_GROWTH = 1.05
_IDLE_SECONDS = 10.0
_TRIAL_SECONDS = 3.0
TIME_SLICE = 5.0
_SHORTEST_TURN = 1.0  # before a turn moves to a less busy worker


class _Trial(NamedTuple):
    """A cut that was made for lag, and how things stood before it."""

    size: int
    throughput: float
    began: float  # when the pool had last shrunk to its new size


class Controller:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._shrunk_at = self._grown_at = self._undone_at = -math.inf
        self._needed_at: float | None = None
        self._results: deque[tuple[float, int]] = deque()  # readings of the last _TRIAL_SECONDS
        self._trial: _Trial | None = None

    def pressures(self, load: Load) -> dict[str, float]:
        """Each signal as a share of its target."""
        settings = self._settings
        return {
            "memory": load.memory / settings.autoscale_memory_target,
            "database": load.backlog_seconds / settings.autoscale_backlog_target,
            "cpu": max(load.own_cpu / settings.autoscale_cpu_target, load.lag_seconds / settings.autoscale_lag_target),
        }

    def has_room(self, load: Load) -> bool:
        return max(self.pressures(load).values()) <= _DEAD_BAND

    def pressure(self, load: Load) -> str | None:
        """What the worker is short of. A full machine counts, although it is no reason to keep the pool small."""
        shares = self.pressures(load._replace(own_cpu=load.cpu))
        return next((name for name, share in shares.items() if share > _DEAD_BAND), None)

    def _throughput(self, now: float, results: int) -> float:
        self._results.append((now, results))
        while now - self._results[0][0] > _TRIAL_SECONDS and len(self._results) > 2:
            self._results.popleft()
        then, before = self._results[0]
        return (results - before) / (now - then) if now > then else 0.0

    def _cut(self, now: float, size: int, running: int) -> int:
        self._shrunk_at = now
        return max(1, math.floor(min(size, running) * self._settings.autoscale_shrink))

    def _size_under_lag(self, now: float, size: int, running: int, throughput: float, is_lagging: bool) -> int | None:
        """Each cut is judged against the throughput before the first, so that small losses cannot add up."""
        if trial := self._trial:
            if running > size:
                self._trial = trial = trial._replace(began=now)
            if now - trial.began < _TRIAL_SECONDS:
                return size
            if throughput < trial.throughput * (1 + self._settings.autoscale_shrink) / 2:  # half of what it could cost
                self._trial, self._undone_at = None, now
                return max(size, trial.size)
        if not (is_lagging and running and throughput) or now - self._undone_at < _CAUTION_SECONDS:
            self._trial = None
            return None
        self._trial = _Trial(size, max(throughput, trial.throughput if trial else 0), now)
        return self._cut(now, size, running)

    def next_size(self, now: float, size: int, running: int, work_waits: bool, load: Load) -> int:
        """The size before the bounds of --autoscale are applied. A full core only stops growth: it is well used."""
        if self._needed_at is None or work_waits or running * 2 > size:
            self._needed_at = now
        shares, throughput = self.pressures(load), self._throughput(now, load.results)
        is_lagging = load.lag_seconds > self._settings.autoscale_lag_target
        if max(shares["memory"], shares["database"]) > 1 and running:
            self._trial = None
            # Until the last cut has taken effect, the load says nothing about it.
            return size if running > size or now - self._shrunk_at < _SHRINK_EVERY else self._cut(now, size, running)
        if (chosen := self._size_under_lag(now, size, running, throughput, is_lagging)) is not None:
            return chosen
        if work_waits and running >= size and (self.has_room(load) or size == 0):
            # Doubling again right after a cut would overshoot again.
            cautious = now - self._shrunk_at < _CAUTION_SECONDS
            if cautious and now - self._grown_at < _SHRINK_EVERY:
                return size
            self._grown_at = now
            if cautious:
                return max(size + 1, math.ceil(size * min(_CAUTIOUS_GROWTH, self._settings.autoscale_grow)))
            return max(self._settings.autoscale_start, math.ceil(size * self._settings.autoscale_grow))
        if now - self._needed_at > _IDLE_SECONDS:
            return max(2 * running, math.floor(size * self._settings.autoscale_shrink))
        return size


def fair_share(demand: Demand, max_slots: int) -> int:
    """This worker's part of all turns, in proportion to its size."""
    return math.ceil(demand.turns * max_slots / max(demand.fleet_max_slots, max_slots, 1))


def _has_progressed(lease: TurnLease) -> bool:
    return bool(lease.limiter and (lease.outcomes or lease.limiter.requests))


def turns_to_stop(turns: list[Turn], demand: Demand, slots: int, max_slots: int, now: float) -> list[Turn]:
    """Oldest first. A turn that has sent nothing yet is left alone, so that each one makes progress."""
    going_on = [turn for turn in turns if not turn.lease.buffer.is_closed]
    started = sorted((turn for turn in going_on if _has_progressed(turn.lease)), key=lambda turn: turn.began)
    past_slice = [turn for turn in started if now - turn.began > TIME_SLICE]
    contested = [turn for turn in past_slice if turn.lease.limiter and turn.lease.limiter.is_contested]

    # A slow request can keep a stopping turn for long, so those do not count as making way.
    making_way = min(demand.overdue, len(going_on)) if len(turns) >= slots else 0
    over_share = 0 if demand.waiting else len(going_on) - math.ceil(fair_share(demand, max_slots) * 1.1)
    surplus = max(over_share, len(going_on) - slots, 0)
    movable = [turn for turn in started if now - turn.began > _SHORTEST_TURN]
    return list({*contested, *past_slice[:making_way], *movable[:surplus]})
