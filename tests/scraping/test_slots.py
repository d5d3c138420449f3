import heapq
from itertools import pairwise

import pytest

from pgcrawl.server.scrape_slots import ScrapeSlots


def admitted(count, arrivals, seconds):
    """The times of the calls that get one of `count` slots, when each holds it for `seconds`."""
    slots, ends, times = ScrapeSlots(count), [], []
    for now in arrivals:
        while ends and ends[0] <= now:
            heapq.heappop(ends)
            slots.give_back(seconds)
        if slots.take(now):
            times.append(now)
            heapq.heappush(ends, now + seconds)
        assert len(ends) <= count
    return times


def test_a_burst_gets_every_free_slot_even_just_after_a_flood():
    flood = [number / 1000 for number in range(5000)]
    assert admitted(16, [*flood, *[5.5] * 20], 0.3).count(5.5) == 16


@pytest.mark.parametrize(("count", "seconds"), [(4, 0.1), (16, 0.3), (16, 3), (200, 0.5)])
def test_a_flood_gets_the_slots_at_even_intervals_and_keeps_them_busy(count, seconds):
    times = [now for now in admitted(count, [number / 2000 for number in range(120_000)], seconds) if now >= 30]
    assert min(b - a for a, b in pairwise(times)) > 0.7 * min(0.025, seconds / count)
    assert len(times) > 0.95 * 30 * count / seconds
