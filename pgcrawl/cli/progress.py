"""Live progress: a bar on a terminal, and a line now and then in a log."""

import contextlib
import math
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Self

from models.options import span
from pgcrawl.cli.terminal import harmless, say

if TYPE_CHECKING:
    import rich.progress

_LOG_SECONDS = 5.0
_RATE_SECONDS = 15.0
_QUIET_SECONDS = 0.3


def _terminal_bar() -> "rich.progress.Progress":
    from rich import console, progress, table

    columns = (
        progress.SpinnerColumn(),
        progress.BarColumn(12),
        progress.TextColumn("{task.description}", markup=False, table_column=table.Column(overflow="fold")),
    )
    return progress.Progress(*columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False)


@contextlib.contextmanager
def phase(activity: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share that is done. A phase that is soon over shows nothing."""
    shown_at = time.monotonic()
    bars: list[rich.progress.Progress] = []

    def advance(share: float) -> None:
        nonlocal shown_at
        waited = time.monotonic() - shown_at
        if sys.stderr.isatty() and not bars and waited > _QUIET_SECONDS:
            bars.append(cleanup.enter_context(_terminal_bar()))
            bars[0].add_task(activity, total=1)
        if bars:
            bars[0].update(bars[0].task_ids[0], completed=share, description=f"{activity}: {share:.0%}")
        elif waited > _LOG_SECONDS:
            shown_at = time.monotonic()
            say(f"{activity}: {share:.0%}")

    with contextlib.ExitStack() as cleanup:
        yield advance


def time_left(seconds: float) -> str:
    return span(math.ceil(seconds))


class Progress:
    def __init__(self) -> None:
        self._bar = _terminal_bar() if sys.stderr.isatty() else None
        self._history: deque[tuple[float, int]] = deque()
        self._counts = "starting"
        self._logged_at = time.monotonic()

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.add_task(self._counts, total=None)
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def _rate(self, done: int) -> float:
        now = time.monotonic()
        self._history.append((now, done))
        while len(self._history) > 2 and now - self._history[0][0] > _RATE_SECONDS:
            self._history.popleft()
        then, done_then = self._history[0]
        return max(0, done - done_then) / (now - then) if now > then else 0.0

    def update(self, urls: dict[str, int] | None, note: str | None, max_pages: int | None = None) -> None:
        from pgcrawl.status import urls_to_go  # slow to import, and every command loads this module

        if urls is not None:
            over, left = urls["done"] + urls["failed"], urls_to_go(urls, max_pages)
            self._counts = (
                f"{urls['done']:,} done, {left:,} to go, {urls['failed']:,} failed, {urls['skipped']:,} skipped"
            )
            rate = self._rate(urls["done"])
            if not note:
                self._counts += f", {rate:,.1f} pages/s" + (f", {time_left(left / rate)} left" if left and rate else "")
            if self._bar:
                self._bar.update(self._bar.task_ids[0], completed=over, total=over + max(left, 1))
        if self._bar:
            self._bar.update(self._bar.task_ids[0], description=harmless("\n".join(filter(None, (self._counts, note)))))
        elif time.monotonic() - self._logged_at > _LOG_SECONDS:
            self._logged_at = time.monotonic()
            say("; ".join(filter(None, (self._counts, note))))
