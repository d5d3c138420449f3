"""Which scrapes get a slot."""

_LONGEST_GAP = 0.025  # about twice the CPU time of a scrape; more would gain nothing
_WEIGHT = 1 / 16  # of the newest call, in the moving averages


class ScrapeSlots:
    """A free slot is given at once, except in a flood, when the slots are given at even intervals.

    Otherwise scrapes that once began together would end together and be replaced together, for as long as the flood
    lasts. They would queue for the parser in each round, though it is idle for most of the time.
    """

    def __init__(self, slots: int) -> None:
        self._slots = self._free = slots
        self._held_seconds = self._refused_share = 0.0
        self._admitted_at = self._refused_at = float("-inf")

    def take(self, now: float) -> bool:
        gap = min(_LONGEST_GAP, self._held_seconds / self._slots)
        is_flood = self._refused_share > 0.5 and now - self._refused_at < gap
        is_refused = not self._free or (is_flood and now - self._admitted_at < 0.8 * gap)
        self._refused_share += _WEIGHT * (is_refused - self._refused_share)
        if is_refused:
            self._refused_at = now
        else:
            self._admitted_at = now
            self._free -= 1
        return not is_refused

    def give_back(self, held_seconds: float) -> None:
        self._held_seconds += _WEIGHT * (held_seconds - self._held_seconds)
        self._free += 1
