"""A process's tabs. Each is leased in Postgres, so that all processes together never overfill a browser."""

import contextlib
import threading
import time
import uuid
from collections import Counter, deque
from collections.abc import Hashable
from dataclasses import dataclass, field

from models.database import DATABASE_ERRORS, shared_transaction
from models.per_process import per_process
from models.queries.scheduling import browsers
from models.reasons import Reason
from models.settings import get_settings
from tasks.render.driver import Links, run
from tasks.render.interface import CalledOff, Job, NodeLost, RenderFailed, Rendering
from tasks.render.roster import Roster
from tasks.render.tab import Tab
from tasks.system import clock

_BROWSERS_TRIED = 3  # the page itself may be what kills them
_PAGES_PER_TAB = 100  # Playwright keeps each request of a tab until it closes
_POLL_SECONDS, _UPKEEP_SECONDS = 0.1, 0.5
_IDLE_TAB_SECONDS, _IDLE_LINK_SECONDS = 3.0, 20.0
_SHORTEST_STAY = 3.0  # before a process gives its last tab to one that has none


@dataclass(eq=False)
class _Place:
    lease: browsers.TabLease
    tab: Tab | None = None
    session: Hashable = None
    pages: int = 0
    must_leave: bool = False
    taken_at: float = field(default_factory=clock.now)
    used_at: float = field(default_factory=clock.now)


class Pool:
    def __init__(self) -> None:
        self._seconds = get_settings().short_lease_seconds
        self._holder, self._roster, self._links = str(uuid.uuid4()), Roster(), Links(self._seconds)
        self._changed = threading.Condition()
        self._line: deque[object] = deque()
        self._places: set[_Place] = set()
        self._idle: list[_Place] = []
        self._pages: Counter[str] = Counter()  # by endpoint, not yet reported
        self._used_at: dict[str, float] = {}  # by endpoint
        threading.Thread(target=self._keep_up, name="tabs", daemon=True).start()

    def require_browser(self) -> None:
        """Raises NoBrowser, so that no page is fetched in vain."""
        if not self._places:
            with shared_transaction() as connection:
                if not self._roster.usable(connection):
                    self._roster.require_local()

    def render(self, job: Job) -> Rendering:
        for _ in range(_BROWSERS_TRIED):
            place, is_fit = self._take(job), False
            try:
                rendering = run(self._render(place, job))
                self._roster.note_success(place.lease)
                is_fit = job.session is not None and place.tab is not None and run(place.tab.clear())
            except NodeLost as loss:
                self._lose(place, cause := str(loss))
            else:
                return rendering
            finally:
                self._hand_back(place, is_fit)
        raise RenderFailed(Reason.RENDER_ERROR, f"{_BROWSERS_TRIED} browsers failed on it; the last: {cause}")

    async def _render(self, place: _Place, job: Job) -> Rendering:
        if place.tab and place.session != (job.session, job.user_agent):
            await place.tab.close()
            place.tab = None
        if place.tab is None:
            link = await self._links.get(place.lease.endpoint, place.lease.protocol)
            place.tab, place.session, place.pages = (
                await Tab.open(link, job.user_agent),
                (job.session, job.user_agent),
                0,
            )
        return await place.tab.render(job)

    def _take(self, job: Job) -> _Place:
        """Threads are served in order, and only the first asks Postgres."""
        self._line.append(marker := object())
        try:
            while not job.is_called_off():
                with self._changed:
                    if not self._changed.wait_for(lambda: self._line[0] is marker, 1):
                        continue
                    if self._idle:
                        own = (place for place in self._idle if place.session == (job.session, job.user_agent))
                        self._idle.remove(place := next(own, self._idle[0]))
                        return place
                if lease := self._lease_tab():
                    with self._changed:
                        self._places.add(place := _Place(lease))
                        self._used_at[lease.endpoint] = clock.now()
                    return place
                with self._changed:
                    self._changed.wait_for(lambda: self._idle, _POLL_SECONDS)
            raise CalledOff
        finally:
            with self._changed:
                self._line.remove(marker)
                self._changed.notify_all()

    def _lease_tab(self) -> browsers.TabLease | None:
        with contextlib.suppress(*DATABASE_ERRORS):
            with shared_transaction() as connection:
                if wanted := [one.name for one in self._roster.usable(connection)]:
                    return browsers.lease_tab(connection, self._holder, wanted, self._seconds)
            self._roster.start_local()
        return None

    def _hand_back(self, place: _Place, is_fit: bool) -> None:
        with self._changed:
            self._pages[place.lease.endpoint] += 1
            place.pages, place.used_at = place.pages + 1, clock.now()
            if is_fit and not place.must_leave and place.pages < _PAGES_PER_TAB:
                self._idle.append(place)
                self._changed.notify_all()
                return
        self._leave(place)

    def _leave(self, place: _Place) -> None:
        """In the background, since nobody should wait for a tab that hangs."""

        def leave() -> None:
            if place.tab:
                run(place.tab.close())
            with contextlib.suppress(*DATABASE_ERRORS), shared_transaction() as connection:
                browsers.release_tab(connection, place.lease)
            with self._changed:
                self._places.discard(place)

        place.must_leave = True
        threading.Thread(target=leave, name="closing tab", daemon=True).start()

    def _lose(self, lost: _Place, cause: str) -> None:
        endpoint = lost.lease.endpoint
        with self._changed:
            # Its other tabs fail too, and one that was told to leave may have outstayed its browser.
            is_news = not lost.must_leave
            self._dismiss([place for place in self._places if place.lease.endpoint == endpoint])
        if is_news:
            self._roster.note_loss(lost.lease, cause)

    def _dismiss(self, places: list[_Place]) -> None:
        """Each after the page that it has."""
        for place in places:
            place.must_leave = True
            if place in self._idle:
                self._idle.remove(place)
                self._leave(place)

    def _keep_up(self) -> None:
        while True:
            time.sleep(_UPKEEP_SECONDS)
            with self._changed:
                places, pages, self._pages = list(self._places), self._pages, Counter()
                now = clock.now()
                self._dismiss([place for place in self._idle if now - place.used_at > _IDLE_TAB_SECONDS])
                self._used_at.update({place.lease.endpoint: now for place in places})
                for endpoint in [key for key, at in self._used_at.items() if now - at > _IDLE_LINK_SECONDS]:
                    del self._used_at[endpoint]
                    run(self._links.forget(endpoint))
            if places or pages:
                with contextlib.suppress(*DATABASE_ERRORS):
                    self._renew(places, pages)

    def _renew(self, places: list[_Place], pages: Counter[str]) -> None:
        with shared_transaction() as connection:
            browsers.count_pages(connection, pages)
            current = {one.endpoint for one in self._roster.usable(connection)}
            standing = browsers.renew_tabs(connection, self._holder, [place.lease for place in places], self._seconds)
        with self._changed:
            self._dismiss(
                [one for one in places if one.lease.id not in standing.held or one.lease.endpoint not in current]
            )
            staying = sorted((place for place in places if not place.must_leave), key=lambda place: place.taken_at)
            if staying and standing.fewest is not None:
                has_had_its_time = standing.fewest == 0 and clock.now() - staying[0].taken_at > _SHORTEST_STAY
                is_unfair = len(staying) > standing.fewest + 1 or has_had_its_time
                self._dismiss(
                    [place for place in staying if place in self._idle and not self._line] or staying[:is_unfair]
                )


get_pool = per_process(Pool)
