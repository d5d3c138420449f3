"""How workers share turns evenly, and when a turn has to make way."""

import math

from models.queries.scheduling.fleet import Demand
from tasks.turn.lease import TurnLease
from tasks.turn.turn import Turn

TIME_SLICE = 5.0
_SHORTEST_TURN = 1.0  # before a turn moves to a less busy worker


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
    contested = [turn for turn in past_slice if turn.lease.limiter and turn.lease.limiter.settings.contested]

    # A slow request can keep a stopping turn for long, so those do not count as making way.
    making_way = min(demand.overdue, len(going_on)) if len(turns) >= slots else 0
    over_share = 0 if demand.waiting else len(going_on) - math.ceil(fair_share(demand, max_slots) * 1.1)
    surplus = max(over_share, len(going_on) - slots, 0)
    movable = [turn for turn in started if now - turn.began > _SHORTEST_TURN]
    return list({*contested, *past_slice[:making_way], *movable[:surplus]})
