"""Bounds the bytes of the bodies that one worker holds at once."""

import threading

FREE_BYTES = 128 * 1024  # most pages fit in this, and never touch the lock


class ByteBudget:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self.changed = threading.Condition()
        # One body may go on past the limit. Otherwise two that each hold a part would wait for each other.
        self.overdrawn_by: Hold | None = None


class Hold:
    """One request's share of the budget."""

    def __init__(self, budget: ByteBudget) -> None:
        self._budget = budget
        self._free = FREE_BYTES
        self._taken = 0

    def take(self, size: int, seconds: float | None = None) -> bool:
        """False if there is no room within `seconds`."""
        if size <= self._free:
            self._free -= size
            return True
        budget = self._budget
        with budget.changed:
            if not budget.changed.wait_for(
                lambda: budget.used + size <= budget.limit or budget.overdrawn_by in (None, self), seconds
            ):
                return False
            if budget.used + size > budget.limit:
                budget.overdrawn_by = self
            budget.used += size
        self._taken += size
        return True

    def release(self) -> None:
        if not self._taken:
            return
        budget = self._budget
        with budget.changed:
            budget.used -= self._taken
            if budget.overdrawn_by is self:
                budget.overdrawn_by = None
            budget.changed.notify_all()
        self._taken = 0
