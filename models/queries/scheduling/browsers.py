"""The browsers that are alive, and the leases on their tabs, which are the rows of `engine.seats`."""

import random
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, text

from models.database import AnyRow, to_json

LOCAL = "local"  # the kind that a worker starts for its machine when there is no other
_SEATS_LOCK = 0x70676374  # an advisory lock's key
_UNTIL = "clock_timestamp() + make_interval(secs => :seconds)"


class Node(NamedTuple):
    name: str
    kind: str  # node, outside or local
    machine: str | None
    protocol: str
    endpoint: str | None
    tabs: int


class TabLease(NamedTuple):
    id: int
    browser: str
    protocol: str
    endpoint: str


class Standing(NamedTuple):
    """What a holder needs to know to keep its tabs or give some up."""

    held: list[int]
    fewest: int | None  # the tabs of the neediest other holder who waits for one of the same browsers


_INSERT = f"""
    INSERT INTO engine.browsers AS b (name, kind, machine, protocol, endpoint, tabs, expires_at)
    VALUES (:name, :kind, :machine, :protocol, :endpoint, :tabs, {_UNTIL})
"""
_REGISTER = text(f"""{_INSERT}
    ON CONFLICT (name) DO UPDATE SET (endpoint, tabs, pages, expires_at)
        = (excluded.endpoint, excluded.tabs, 0, excluded.expires_at)
""")
_CLAIM = text(f"""{_INSERT}
    ON CONFLICT (name) DO UPDATE SET endpoint = NULL, expires_at = excluded.expires_at WHERE b.expires_at < now()
""")
_HEARTBEAT = text(f"""
    UPDATE engine.browsers b SET expires_at = {_UNTIL} WHERE name = :name
    RETURNING endpoint, pages, ARRAY(
        SELECT DISTINCT endpoint FROM engine.seats WHERE browser = b.name AND expires_at > now()) AS in_use
""")
_HAS_OPEN_TABS = text("SELECT EXISTS (SELECT FROM engine.seats WHERE browser = :name AND expires_at > now())")
_WITHDRAW = text("DELETE FROM engine.browsers WHERE name = :name OR expires_at < now() - interval '1 hour'")
# If its node is alive, the next heartbeat comes before this runs out.
_DROP = text("""
    UPDATE engine.browsers SET endpoint = NULL, expires_at = least(expires_at, clock_timestamp() + interval '2 seconds')
    WHERE name = :name AND endpoint = :endpoint
""")

_ALIVE = text("""
    SELECT name, kind, machine, protocol, endpoint, tabs, pages,
           (SELECT count(*) FROM engine.seats s WHERE s.browser = b.name AND s.expires_at > now()) AS open_tabs
    FROM engine.browsers b WHERE expires_at > now() ORDER BY name
""")

_LOCK_SEATS = text(f"""
    WITH gone AS MATERIALIZED (SELECT id FROM engine.seats WHERE expires_at < now() FOR UPDATE SKIP LOCKED),
    deleted AS (DELETE FROM engine.seats s USING gone WHERE s.id = gone.id)
    SELECT pg_advisory_xact_lock({_SEATS_LOCK})
""")
_WAITING = """
    SELECT w.id, w.holder, (SELECT count(browser) FROM engine.seats s WHERE s.holder = w.holder) AS held
    FROM engine.seats w WHERE w.browser IS NULL AND w.expires_at > now() AND w.wanted && CAST(:wanted AS text[])
"""
_LINE = text(f"SELECT id FROM ({_WAITING}) line ORDER BY held, id")
# A holder has one place in line, which lapses unless it keeps asking.
_JOIN_LINE = text(f"""
    WITH kept AS (
        UPDATE engine.seats SET wanted = :wanted, expires_at = {_UNTIL}
        WHERE holder = CAST(:holder AS uuid) AND browser IS NULL RETURNING id
    ), added AS (
        INSERT INTO engine.seats (holder, wanted, expires_at)
        SELECT CAST(:holder AS uuid), :wanted, {_UNTIL} WHERE NOT EXISTS (TABLE kept) RETURNING id
    )
    TABLE kept UNION ALL TABLE added
""")
_TAKE_TAB = text(f"UPDATE engine.seats SET browser = :name, endpoint = :endpoint, expires_at = {_UNTIL} WHERE id = :id")
_RENEW = text(f"""
    WITH renewed AS (
        UPDATE engine.seats SET expires_at = {_UNTIL} WHERE id = ANY (CAST(:ids AS bigint[])) RETURNING id
    )
    SELECT ARRAY(TABLE renewed), (SELECT min(held) FROM ({_WAITING}) line WHERE holder <> CAST(:holder AS uuid))
""")
_RELEASE_TAB = text("DELETE FROM engine.seats WHERE id = :id")
_COUNT_PAGES = text("""
    WITH counted AS MATERIALIZED (
        SELECT b.name, r.pages::int FROM engine.browsers b
        JOIN json_each_text(:pages) AS r(endpoint, pages) USING (endpoint)
        ORDER BY b.name FOR UPDATE OF b
    )
    UPDATE engine.browsers b SET pages = b.pages + counted.pages FROM counted WHERE b.name = counted.name
""")

_PLACE_SECONDS = 0.5


def register(connection: Connection, node: Node, seconds: float) -> None:
    connection.execute(_REGISTER, node._asdict() | {"seconds": seconds})


def claim(connection: Connection, node: Node, seconds: float) -> bool:
    """Whether it falls to the caller to start this browser."""
    return connection.execute(_CLAIM, node._asdict() | {"seconds": seconds}).rowcount > 0


def heartbeat(connection: Connection, name: str, seconds: float) -> AnyRow | None:
    """Its `endpoint` is None once a worker has dropped it. `in_use` has those of its endpoints that have open tabs."""
    return connection.execute(_HEARTBEAT, {"name": name, "seconds": seconds}).first()


def has_open_tabs(connection: Connection, name: str) -> bool:
    return bool(connection.scalar(_HAS_OPEN_TABS, {"name": name}))


def own_address(connection: Connection) -> str | None:
    address: str | None = connection.scalar(text("SELECT host(inet_client_addr())"))
    return address


def withdraw(connection: Connection, name: str) -> None:
    connection.execute(_WITHDRAW, {"name": name})


def drop(connection: Connection, name: str, endpoint: str) -> None:
    connection.execute(_DROP, {"name": name, "endpoint": endpoint})


def alive(connection: Connection) -> Sequence[AnyRow]:
    return connection.execute(_ALIVE).all()


def lease_tab(connection: Connection, holder: str, wanted: list[str], seconds: float) -> TabLease | None:
    """In the least loaded of the wanted browsers. Holders with fewer tabs go first."""
    connection.execute(_LOCK_SEATS)
    own = connection.scalar(_JOIN_LINE, {"holder": holder, "wanted": wanted, "seconds": _PLACE_SECONDS})
    line = list(connection.scalars(_LINE, {"wanted": wanted}))
    free = [one for one in alive(connection) if one.name in wanted and one.endpoint and one.open_tabs < one.tabs]
    if line.index(own) >= sum(one.tabs - one.open_tabs for one in free):
        return None
    best = min(free, key=lambda one: (one.open_tabs / one.tabs, random.random()))
    connection.execute(_TAKE_TAB, {"id": own, "name": best.name, "endpoint": best.endpoint, "seconds": seconds})
    return TabLease(own, best.name, best.protocol, best.endpoint)


def renew_tabs(connection: Connection, holder: str, tabs: list[TabLease], seconds: float) -> Standing:
    values = {"holder": holder, "ids": [tab.id for tab in tabs], "wanted": [tab.browser for tab in tabs]}
    return Standing(*connection.execute(_RENEW, values | {"seconds": seconds}).one())


def release_tab(connection: Connection, tab: TabLease) -> None:
    connection.execute(_RELEASE_TAB, {"id": tab.id})


def count_pages(connection: Connection, by_endpoint: dict[str, int]) -> None:
    if by_endpoint:
        connection.execute(_COUNT_PAGES, {"pages": to_json(by_endpoint)})
