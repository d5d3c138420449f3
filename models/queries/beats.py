"""Which beat leads, and what it sees of the broker."""

from typing import Any

from sqlalchemy import Connection, text

from models.database import is_pooled, to_json

_LOCK = 0x70676362  # an advisory lock's key
_IS_ALIVE = "seen_at > now() - interval '5 seconds'"
_IS_LOCKED = f"""EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = {_LOCK} AND granted
                         AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))"""

# The timeouts end the session of a beat that froze, even right after BEGIN, which frees the lock for another.
_LEAD = text(f"""
    SELECT set_config('idle_session_timeout', :milliseconds, false),
           set_config('idle_in_transaction_session_timeout', :milliseconds, false),
           EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = {_LOCK} AND pid = pg_backend_pid())
           OR pg_try_advisory_lock({_LOCK}) AS leads
""")
# Behind a pooler a lock would stay with a session that others use. The longest-serving beat leads instead.
_LEAD_POOLED = text(f"""
    SELECT NOT {_IS_LOCKED} AND :name = (
        SELECT name FROM engine.beats WHERE pooled AND {_IS_ALIVE} ORDER BY started_at, name LIMIT 1)
""")
_ANY_LEADS = text(f"SELECT {_IS_LOCKED} OR EXISTS (SELECT FROM engine.beats WHERE pooled AND {_IS_ALIVE})")

_ANNOUNCE = text(f"""
    WITH dead AS (
        DELETE FROM engine.beats WHERE name = ANY (ARRAY(
            SELECT name FROM engine.beats WHERE seen_at < now() - interval '1 hour' AND name <> :name
            FOR UPDATE SKIP LOCKED))
    )
    INSERT INTO engine.beats AS b (name, pooled, started_at, seen_at, broker)
    VALUES (:name, :pooled, now(), now(), CAST(:broker AS jsonb))
    ON CONFLICT (name) DO UPDATE SET (pooled, seen_at, broker) = (excluded.pooled, excluded.seen_at, excluded.broker),
        started_at = CASE WHEN b.{_IS_ALIVE} THEN b.started_at ELSE now() END
""")
# A beat that waits for a broker which hangs reports late.
_BROKER = text("""
    SELECT broker FROM engine.beats WHERE seen_at > now() - interval '30 seconds' ORDER BY seen_at DESC LIMIT 1
""")


def announce(connection: Connection, name: str, broker: dict[str, float]) -> None:
    connection.execute(_ANNOUNCE, {"name": name, "pooled": is_pooled(connection), "broker": to_json(broker)})


def try_to_lead(connection: Connection, name: str, patience: float) -> bool:
    if is_pooled(connection):
        return bool(connection.scalar(_LEAD_POOLED, {"name": name}))
    return bool(connection.execute(_LEAD, {"milliseconds": str(int(patience * 1000))}).one().leads)


def any_leads(connection: Connection) -> bool:
    return bool(connection.scalar(_ANY_LEADS))


def broker(connection: Connection) -> dict[str, Any] | None:
    """None while no beat looks at it."""
    seen: dict[str, Any] | None = connection.scalar(_BROKER)
    return seen
