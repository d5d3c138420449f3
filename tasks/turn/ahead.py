"""What a page has too much of for one commit goes ahead of its done-mark, in pieces that keep no other turn waiting."""

from collections.abc import Iterable, Iterator

from models.database import DATABASE_ERRORS, DISK_FULL, Lender, describe, is_disk_full, is_refusal, shared_transaction
from models.per_process import per_process
from models.queries.storage import item_batches
from models.reasons import Reason
from models.records import Link, ManyItems, Result, link_weight
from tasks.politeness.limiter import TurnOver
from tasks.system import disk, liveness
from tasks.turn.lease import TurnLease

_LINK_WEIGHT_PER_COMMIT = 4 * 10**6
_lender = per_process(lambda: Lender(1))  # on the writer's connection, items would delay every renewal


def link_pieces(links: Iterable[Link]) -> Iterator[list[Link]]:
    piece, total = [], 0
    for link in links:
        piece.append(link)
        if (total := total + link_weight(link)) >= _LINK_WEIGHT_PER_COMMIT:
            yield piece
            piece, total = [], 0
    if piece:
        yield piece


def store_items(lease: TurnLease, result: Result, many: ManyItems) -> Result:
    """Returns the result to report."""
    try:
        result.items = many._replace(pieces=(), fetch_id=_store(lease, result.lease.digest, many))
    except DATABASE_ERRORS as error:
        if is_disk_full(error):
            raise disk.NoDiskRoom(DISK_FULL) from None
        if not is_refusal(error):
            raise TurnOver from None
        return Result(result.lease, "failed", Reason.STORE_REFUSED, describe(error)[:500], charged=True)
    return result


def _store(lease: TurnLease, digest: str, many: ManyItems) -> int:
    with shared_transaction(_lender()) as connection:
        fetch, stored = item_batches.begin(connection, lease.turn.token, digest), 0
    if fetch is None:
        raise TurnOver
    for piece in many.pieces:
        if lease.limiter is None or lease.limiter.is_shut:
            raise TurnOver
        if disk.spare_bytes() < len(piece.items):
            raise disk.NoDiskRoom("the data folder's disk has no room for its items")
        with _lender().lend() as database, database.short_transaction() as connection:
            stored += item_batches.add(connection, fetch, piece)
        liveness.note()
    # A failover may lose pieces. Before this commit of the turn's own, the count shows that; after it, the lease does.
    lease.buffer.flush([])
    with shared_transaction(_lender()) as connection:
        if item_batches.count(connection, fetch) != stored:
            raise TurnOver
    return int(fetch["fetch_id"])
