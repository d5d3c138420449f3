"""What a lane must see committed before it goes on."""

import threading
from collections.abc import Callable

from models.records import Link, Update
from tasks.turn.gate import TurnOver


class Outbox:
    def __init__(self, ask_writer: Callable[[], None]) -> None:
        self.suspect: str | None = None
        self._ask_writer = ask_writer
        self._changed = threading.Condition()
        self._links: list[Link] = []
        self._filled = self._committed = self._awaited = 0
        self._closed = False

    @property
    def is_idle(self) -> bool:
        return self.suspect is None and self._awaited <= self._committed

    def commit(self, links: list[Link]) -> None:
        """Returns once the links, the suspect and all earlier results are in Postgres."""
        with self._changed:
            self._links += links
            self._awaited = awaited = self._filled + 1
        self._ask_writer()
        with self._changed:
            self._changed.wait_for(lambda: self._closed or self._committed >= awaited)
            if self._closed:
                raise TurnOver

    def fill(self, update: Update) -> None:
        with self._changed:
            self._filled += 1
            update.serial, update.suspect = self._filled, self.suspect
            update.links, self._links = self._links, []

    def committed(self, update: Update) -> None:
        with self._changed:
            self._committed = max(self._committed, update.serial)
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
