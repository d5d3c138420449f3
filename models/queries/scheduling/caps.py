"""Crawl-wide caps on pages, concurrency and rate. Only capped crawls pay for the lock."""

from dataclasses import dataclass

from sqlalchemy import Connection, text

from models import clock
from models.database import to_json
from models.options import request_interval

TICKET_HORIZON = 2.0  # no ticket is issued for later than this
_TICKET_LEAD = 0.02  # time for the commit, before the first ticket can be used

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
           c.total_concurrency - (SELECT coalesce(sum(lanes), 0) FROM engine.turns t WHERE t.crawl = c.name) AS lanes,
           extract(epoch FROM k.next_ticket_at - clock_timestamp())::float AS ticket_in
    FROM json_array_elements_text(:crawls) AS wanted(name)
    JOIN crawls c ON c.name = wanted.name JOIN engine.controls k ON k.crawl = c.name
""")

_ADVANCE_TICKETS = text("""
    UPDATE engine.controls SET next_ticket_at = CASE
        WHEN :continued THEN next_ticket_at + make_interval(secs => :seconds)
        ELSE clock_timestamp() + make_interval(secs => :seconds + :lead) END
    WHERE crawl = :crawl
""")

_SET_LANES = text("""
    UPDATE engine.turns t SET lanes = r.lanes FROM json_to_recordset(:turns) AS r(domain text, lanes int)
    WHERE t.domain = r.domain
""")


@dataclass
class Allowance:
    """What a crawl has left to give, valid until the transaction ends. None is no cap."""

    crawl: str
    pages: int | None
    lanes: int | None
    ticket_interval: float
    first_ticket_at: float
    continues_run: bool
    tickets_taken: int = 0

    def take_pages(self, wanted: int) -> int:
        if self.pages is None:
            return wanted
        granted = max(0, min(wanted, self.pages))
        self.pages -= granted
        return granted

    def resize_lanes(self, held: int, wanted: int) -> int | None:
        """A turn gives lanes back only by ending, because it may have a request in flight on each."""
        if self.lanes is None:
            return None
        more = max(0, min(wanted - held, self.lanes))
        self.lanes -= more
        return held + more

    def tickets_left(self) -> int | None:
        if not self.ticket_interval:
            return None
        within_horizon = (clock.now() + TICKET_HORIZON - self.first_ticket_at) // self.ticket_interval + 1
        return max(0, int(within_horizon) - self.tickets_taken)

    def take_tickets(self, wanted: int) -> list[float]:
        first = self.tickets_taken
        self.tickets_taken += min(wanted, self.tickets_left() or 0)
        return [self.first_ticket_at + n * self.ticket_interval for n in range(first, self.tickets_taken)]


def lock_allowances(connection: Connection, crawls: set[str]) -> dict[str, Allowance]:
    if not crawls:
        return {}
    names = {"crawls": to_json(list(crawls))}
    connection.execute(_LOCK, names)
    allowances = {}
    for name, rate, pages, lanes, ticket_in in connection.execute(_READ, names).all():
        interval = request_interval(rate)
        # A time further off than the current rate can explain was booked under a slower one.
        continues = ticket_in is not None and _TICKET_LEAD < ticket_in <= TICKET_HORIZON + interval + _TICKET_LEAD
        first = clock.now() + (ticket_in if continues else _TICKET_LEAD)
        allowances[name] = Allowance(name, pages, lanes, interval, first, continues)
    return allowances


def save_tickets(connection: Connection, allowance: Allowance) -> None:
    if allowance.tickets_taken:
        seconds = allowance.tickets_taken * allowance.ticket_interval
        values = {"crawl": allowance.crawl, "continued": allowance.continues_run, "seconds": seconds}
        connection.execute(_ADVANCE_TICKETS, values | {"lead": _TICKET_LEAD})


def save_lanes(connection: Connection, lanes: dict[str, int]) -> None:
    if lanes:
        rows = [{"domain": domain, "lanes": count} for domain, count in lanes.items()]
        connection.execute(_SET_LANES, {"turns": to_json(rows)})
