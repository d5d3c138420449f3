"""Limits for each IP address, which many domains may share. A commit reserves threads and time slots, as for caps."""

import math
from collections import defaultdict
from dataclasses import dataclass

from sqlalchemy import Connection, text

from models.database import AnyRow, to_json
from models.pipeline import Executor
from models.queries.scheduling.caps import SLOT_HORIZON, SLOT_LEAD, Allowance
from models.records import Clock
from models.turn_messages import AddressShare, AddressUse

_RETRY_SPACING, _LONGEST_REST = 0.05, 600.0  # those that are turned away come back one by one, and not in a herd

# A turn says each second that it is there.
_LOCK = text("""
    INSERT INTO engine.addresses AS a (address, domain, seen_at, crowded_until)
    SELECT address, domain, now(), CASE WHEN is_crowded THEN now() + interval '5 seconds' END
    FROM json_to_recordset(:uses) AS r(address text, domain text, is_crowded boolean) ORDER BY address COLLATE "C"
    ON CONFLICT (address) DO UPDATE
    SET domain = excluded.domain, seen_at = now(), crowded_until = greatest(a.crowded_until, excluded.crowded_until,
        CASE WHEN a.domain <> excluded.domain AND a.seen_at > now() - interval '3 seconds'
             THEN now() + interval '5 seconds' END)
""")

# A second statement, to see what the lock's last holder committed.
_READ = text("""
    WITH held AS MATERIALIZED (
        SELECT address, json_object_agg(domain, json_build_array(address_threads, address_crowded)) AS turns
        FROM engine.turns WHERE address_threads > 0 AND address IN (SELECT json_array_elements_text(:addresses))
        GROUP BY address
    )
    SELECT address, turns, NULL::boolean, NULL::float, NULL::float FROM held
    UNION ALL
    SELECT a.address, NULL, a.crowded_until > now(), extract(epoch FROM a.next_slot_at - clock_timestamp())::float,
           extract(epoch FROM a.next_turn_at - clock_timestamp())::float
    FROM json_array_elements_text(:addresses) AS wanted(address)
    CROSS JOIN LATERAL (SELECT * FROM engine.addresses WHERE address = wanted.address OFFSET 0) a
""")

_SAVE_TIMES = text("""
    UPDATE engine.addresses a SET next_slot_at = clock_timestamp() + make_interval(secs => r.slot_in),
                                  next_turn_at = clock_timestamp() + make_interval(secs => r.turn_in)
    FROM json_to_recordset(:times) AS r(address text, slot_in float, turn_in float)
    WHERE a.address = ANY (ARRAY[r.address])
""")

_SAVE_SHARES = text("""
    UPDATE engine.turns t SET (address, address_threads, address_crowded) = (r.address, r.threads, r.is_crowded)
    FROM json_to_recordset(:turns) AS r(name text, address text, threads int, is_crowded boolean)
    WHERE t.domain = r.name
""")

_FORGET = text("""
    DELETE FROM engine.addresses WHERE address = ANY (ARRAY(
        SELECT address FROM engine.addresses WHERE greatest(seen_at, next_turn_at) < now() - interval '10 seconds'
        FOR UPDATE SKIP LOCKED))
""")


@dataclass
class Address:
    """What an address has left to give, valid until the transaction ends."""

    now: float
    is_crowded: bool
    next_slot_at: float
    next_turn_at: float
    holders: dict[str, tuple[int, bool]]  # by turn: its threads, and whether it knows that the address is crowded

    def share(self, turn: str, use: AddressUse, threads_wanted: int) -> AddressShare:
        """A turn gives threads back only by ending. A new one waits until those before it keep to the rate."""
        held = self.holders.pop(turn, (0, False))[0]
        self.is_crowded |= bool(self.holders)
        free = use.concurrency - held - sum(threads for threads, _ in self.holders.values())
        if not (held or all(knows for _, knows in self.holders.values())):
            free = 0
        wanted = max(1, threads_wanted) if self.is_crowded else use.own_concurrency
        if threads := held + max(0, min(wanted - held, free)):
            self.holders[turn] = (threads, self.is_crowded)
            return AddressShare(threads, self.is_crowded, self.next_turn_at > self.now)
        self.next_turn_at = min(max(self.next_turn_at + _RETRY_SPACING, self.now + 0.25), self.now + _LONGEST_REST)
        return AddressShare(0, True, True, self.next_turn_at - self.now)

    def take_time_slots(self, wanted: int, interval: float, crawl: Allowance | None) -> list[float]:
        """Under a crawl's total rate, each is one of the crawl's slots too."""
        slots: list[float] = []
        while len(slots) < wanted and (at := self.next_slot_at) < self.now + SLOT_HORIZON:
            if crawl and crawl.interval:
                crawl.slots_taken = max(crawl.slots_taken, math.ceil((at - crawl.first_slot_at) / crawl.interval))
                if not (taken := crawl.take_time_slots(1)):
                    break
                at = taken[0]
            slots.append(at)
            self.next_slot_at = at + interval
        return slots


def lock(connection: Executor, uses: list[tuple[str, AddressUse]], now: Clock) -> dict[str, Address]:
    """Each use comes with its domain."""
    domains = defaultdict(set)
    for domain, use in uses:
        domains[use.address].add(domain)
    if not domains:
        return {}
    rows = [{"address": key, "domain": min(own), "is_crowded": len(own) > 1} for key, own in domains.items()]
    connection.execute(_LOCK, {"uses": to_json(rows)})
    found, at = connection.execute(_READ, {"addresses": to_json(list(domains))}).all(), now()
    holders = {address: turns for address, turns, *_ in found if turns}
    return {
        address: Address(
            at, bool(crowded), at + max(slot_in or 0, SLOT_LEAD), at + (turn_in or 0), holders.get(address, {})
        )
        for address, turns, crowded, slot_in, turn_in in found
        if not turns
    }


def save(connection: Executor, addresses: dict[str, Address], shares: list[tuple[AnyRow, str, AddressShare]]) -> None:
    """Each share comes with its turn's row and its address."""
    times = [
        {"address": key, "slot_in": one.next_slot_at - one.now, "turn_in": one.next_turn_at - one.now}
        for key, one in addresses.items()
        if one.is_crowded
    ]
    if times:
        connection.execute(_SAVE_TIMES, {"times": to_json(times)})
    changed = [
        {"name": turn.name, "address": address, "threads": share.threads, "is_crowded": share.is_crowded}
        for turn, address, share in shares
        if (share.threads, share.is_crowded) != (turn.address_threads, turn.address_crowded)
    ]
    if changed:
        connection.execute(_SAVE_SHARES, {"turns": to_json(changed)})


def forget_unused(connection: Connection) -> None:
    connection.execute(_FORGET)
