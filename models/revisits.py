"""How long a URL waits for its next visit, in a crawl that is kept fresh."""

import random

from models.reasons import ROBOTS_REFUSALS
from models.records import Result

LONGEST_SHARE, FIRST_SHARE, SHORTEST_SHARE = 0.9, 0.5, 1 / 16  # of the target
JITTER = 0.1  # spreads pages that were fetched together
REVISITED_SKIPS = ROBOTS_REFUSALS
_BACK_OFF = 1.5


def is_revisited(result: Result) -> bool:
    return result.state in ("done", "failed") or (result.state == "skipped" and result.reason in REVISITED_SKIPS)


def revisit_seconds(target: float, result: Result) -> float:
    """Sooner after a change or a failure, and later without."""
    previous = result.lease.previous
    if previous is None or (last := previous.revisit_seconds) is None:
        wait = target * FIRST_SHARE
    else:
        wait = last / 2 if result.change else min(last, target / 4) if result.state == "failed" else last * _BACK_OFF
    return min(max(wait, target * SHORTEST_SHARE), target * LONGEST_SHARE) * random.uniform(1 - JITTER, 1)
