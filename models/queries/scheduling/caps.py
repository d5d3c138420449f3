"""Crawl-wide caps on pages, concurrency and rate. Only capped crawls pay for the lock."""

from dataclasses import dataclass

from sqlalchemy import text

from models.database import to_json
from models.options import request_interval
from models.pipeline import Executor
from models.records import Clock

SLOT_HORIZON = 2.0  # no time slot is given out for later than this
SLOT_LEAD = 0.02  # time for the commit, before the first slot can be used

IS_CAPPED = "(c.max_pages IS NOT NULL OR c.total_concurrency IS NOT NULL OR c.total_rate_limit IS NOT NULL)"

# The lock is on a private row, so that a user's open transaction on `crawls` blocks nothing.
_LOCK = text("""
    INSERT INTO engine.controls AS k (crawl)
    SELECT value FROM json_array_elements_text(:crawls) ORDER BY value COLLATE "C"
    ON CONFLICT (crawl) DO UPDATE SET crawl = k.crawl WHERE false
""")

# A second statement, to see what the lock's last holder committed. A leased URL reserves a page,
# and the tallies refund it by themselves when the URL fails, is skipped or is handed back.
_READ = text("""
    SELECT c.name, c.total_rate_limit,
           c.max_pages - (SELECT coalesce(sum(urls), 0)::bigint FROM engine.tallies y
                          WHERE y.crawl = c.name AND y.state IN ('leased', 'done')) AS pages,
           c.total_concurrency - (SELECT coalesce(sum(lanes), 0) FROM engine.turns t WHERE t.crawl = c.name)
               - CASE WHEN c.has_lifecycle THEN (
                   SELECT count(*) FROM engine.passes WHERE domain = (
                       SELECT '#' || token FROM engine.spider_runs WHERE crawl = c.name AND expires_at > now())
               ) ELSE 0 END AS threads,
           extract(epoch FROM k.next_ticket_at - clock_timestamp())::float AS slot_in
    FROM json_array_elements_text(:crawls) AS wanted(name)
    JOIN crawls c ON c.name = wanted.name JOIN engine.controls k ON k.crawl = c.name
""")

_ADVANCE_SLOTS = text("""
    UPDATE engine.controls SET next_ticket_at = CASE
        WHEN :continued THEN next_ticket_at + make_interval(secs => :seconds)
        ELSE clock_timestamp() + make_interval(secs => :seconds + :lead) END
    WHERE crawl = :crawl
""")

_SET_THREADS = text("""
    UPDATE engine.turns t SET lanes = r.lanes FROM json_to_recordset(:turns) AS r(domain text, lanes int)
    WHERE t.domain = r.domain
""")

# A spider's downloads outside a turn have a permit for each thread. They bear its host's token, and so end with it.
_GIVE_BACK = text("""
    DELETE FROM engine.passes WHERE domain > '#' AND domain < '$' AND domain NOT IN (
        SELECT '#' || token FROM engine.spider_runs WHERE token <> CAST(:token AS uuid))
""")
_RESERVE = text("""
    INSERT INTO engine.passes (domain, expires_at) SELECT '#' || :token, 'infinity' FROM generate_series(1, :threads)
""")


@dataclass
class Allowance:
    """What a crawl has left to give, valid until the transaction ends. None is no cap."""

    crawl: str
    pages: int | None
    threads: int | None
    interval: float
    first_slot_at: float
    horizon: float
    continues_run: bool
    slots_taken: int = 0

    def take_pages(self, wanted: int) -> int:
        if self.pages is None:
            return wanted
        granted = max(0, min(wanted, self.pages))
        self.pages -= granted
        return granted

    def resize_threads(self, held: int, wanted: int) -> int | None:
        """A turn gives threads back only by ending, because it may have a request in flight on each."""
        if self.threads is None:
            return None
        more = max(0, min(wanted - held, self.threads))
        self.threads -= more
        return held + more

    def time_slots_left(self) -> int | None:
        if not self.interval:
            return None
        within_horizon = (self.horizon - self.first_slot_at) // self.interval + 1
        return max(0, int(within_horizon) - self.slots_taken)

    def take_time_slots(self, wanted: int) -> list[float]:
        first = self.slots_taken
        self.slots_taken += min(wanted, self.time_slots_left() or 0)
        return [self.first_slot_at + n * self.interval for n in range(first, self.slots_taken)]


def lock_allowances(connection: Executor, crawls: set[str], now: Clock) -> dict[str, Allowance]:
    if not crawls:
        return {}
    names = {"crawls": to_json(list(crawls))}
    connection.execute(_LOCK, names)
    allowances = {}
    for name, rate, pages, threads, slot_in in connection.execute(_READ, names).all():
        interval = request_interval(rate)
        # A time further off than the current rate can explain was booked under a slower one.
        continues = slot_in is not None and SLOT_LEAD < slot_in <= SLOT_HORIZON + interval + SLOT_LEAD
        first = now() + (slot_in if continues else SLOT_LEAD)
        allowances[name] = Allowance(name, pages, threads, interval, first, now() + SLOT_HORIZON, continues)
    return allowances


def save_time_slots(connection: Executor, allowance: Allowance) -> None:
    if allowance.slots_taken:
        seconds = allowance.slots_taken * allowance.interval
        values = {"crawl": allowance.crawl, "continued": allowance.continues_run, "seconds": seconds}
        connection.execute(_ADVANCE_SLOTS, values | {"lead": SLOT_LEAD})


def book_time_slot(connection: Executor, crawl: str, earliest: float, now: Clock) -> tuple[bool, float]:
    """For one request outside the crawl's turns. Whether it got a slot, and the seconds until that, or until it may."""
    allowance = lock_allowances(connection, {crawl}, now).get(crawl)
    if allowance is None or not allowance.interval:
        return True, 0.0
    if not allowance.time_slots_left():
        return False, allowance.first_slot_at - allowance.horizon
    # Slots that pass before it can start go unused. One that is held up for longer must not stop the whole crawl.
    passing = (earliest - allowance.first_slot_at) // allowance.interval if earliest <= allowance.horizon else 0
    slot = allowance.take_time_slots(1 + max(0, int(passing)))[-1]
    save_time_slots(connection, allowance)
    return True, slot - now()


def reserve_threads(connection: Executor, token: str, threads: int) -> None:
    """For the host of a spider's run, in place of those that it had. No further turn gets them."""
    connection.execute(_GIVE_BACK, {"token": token})
    connection.execute(_RESERVE, {"token": token, "threads": threads})


def is_overbooked(connection: Executor, crawl: str, now: Clock) -> bool:
    """Whether turns still hold some of the threads that are reserved."""
    allowance = lock_allowances(connection, {crawl}, now).get(crawl)
    return allowance is not None and (allowance.threads or 0) < 0


def save_threads(connection: Executor, threads: dict[str, int]) -> None:
    if threads:
        rows = [{"domain": domain, "lanes": count} for domain, count in threads.items()]
        connection.execute(_SET_THREADS, {"turns": to_json(rows)})
