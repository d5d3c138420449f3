"""The thread that commits for all of a worker's turns, in groups, and renews their leases as it does."""

import contextlib
import logging
import math
import random
import threading
import time

from models.database import DATABASE_ERRORS, is_disk_full, is_lock_timeout, is_refusal
from models.pipeline import PipelinedDatabase
from models.queries.frontier.commit import commit
from models.records import Result
from models.turn_messages import Claim, End, Message, Progress, Reply
from tasks.system import clock
from tasks.system.disk import DiskRoom, NoDiskRoom
from tasks.telemetry.counts import recorder
from tasks.telemetry.outage import OutageLog
from tasks.turn import refusals
from tasks.turn.holding import Batch, Holder
from tasks.turn.lease import TurnLease

logger = logging.getLogger(__name__)

_LINGER = 0.05  # a commit has a fixed cost, so results wait this long for company while no thread is idle
_URGENT_LINGER_PER_TURN = 0.001
_LONGEST_URGENT_LINGER = 0.04
_LEASE_MARGIN = 0.9  # a turn counts on this much of its lease
_LONGEST_RETRY_PAUSE = 1.0
_SLOW_COMMIT, _SLOW_SHARE = 0.3, 0.4
_LONGEST_SEARCH = 0.25  # for what Postgres refuses, while other turns wait


class Writer:
    def __init__(self, worker: str, lease_seconds: float, max_backlog_bytes: int, database: PipelinedDatabase) -> None:
        self._worker, self._lease_seconds, self._max_backlog_bytes = worker, lease_seconds, max_backlog_bytes
        self._refresh_every = min(1.0, lease_seconds / 4)
        self._database = database
        self._outage = OutageLog(logger, "Committing")
        self._asked = threading.Condition()
        self._room = threading.Condition()
        self._turns: set[TurnLease] = set()
        self._waiting: set[TurnLease] = set()
        self._commit_at = math.inf
        self._refresh_at = 0.0
        self._backlog_bytes = 0
        self._disk = DiskRoom()
        self._committing_since: float | None = None
        self._slow_share, self._measured_at = 0.0, clock.now()
        self._is_in_doubt = False  # a commit that failed may have succeeded, with leases that we never heard of
        self.holder = Holder(lease_seconds)
        self.disk_is_full = False
        self.results = 0  # committed so far

    def join(self, turn: TurnLease) -> None:
        with self._asked:
            self._turns.add(turn)

    def leave(self, turn: TurnLease) -> None:
        with self._asked:
            self._turns.discard(turn)

    def ask(self, turn: TurnLease, *, urgent: bool) -> None:
        """Has the turn included in the next commit. It is urgent when a thread has nothing to do until then."""
        with self._asked:
            self._waiting.add(turn)
            shortest = min(_URGENT_LINGER_PER_TURN * (len(self._turns) - 1), _LONGEST_URGENT_LINGER)
            deadline = clock.now() + (shortest if urgent else _LINGER)
            if deadline < self._commit_at:
                self._commit_at = deadline
                self._asked.notify()

    def make_room(self, size: int) -> None:
        """Backpressure: holds a thread while too many bytes await their commit. Raises NoDiskRoom."""
        with self._room:
            self._room.wait_for(
                lambda: self._backlog_bytes <= min(self._max_backlog_bytes, self._disk.most_backlog(size))
            )
            if size > self._disk.bytes:
                raise NoDiskRoom(f"the data folder's disk has no room for a result of {size:,} bytes")
            self._backlog_bytes += size

    @property
    def backlog_seconds(self) -> float:
        since = self._committing_since
        return 0.0 if since is None else clock.now() - since

    @property
    def is_slow(self) -> bool:
        """Whether commits take so long that threads spend their time waiting for them."""
        return self._slow_share > _SLOW_SHARE

    def _measure(self) -> None:
        """By time and not by count, since many quick commits can follow each slow one."""
        now, commit_seconds, self._committing_since = clock.now(), self.backlog_seconds, None
        elapsed, self._measured_at = max(now - self._measured_at, 1e-6), now
        share = commit_seconds / elapsed if commit_seconds > _SLOW_COMMIT else 0.0
        self._slow_share += min(1.0, elapsed / 2) * (share - self._slow_share)

    def run(self) -> None:
        while True:
            self.commit_once()

    def commit_once(self) -> None:
        """Waits until a commit is due, and makes it."""
        turns, refresh = self._next_turns()
        if not (refresh or self.holder.is_wary) and self._send_links_ahead(turns):
            return
        batch = [(turn, turn.message(refresh=refresh)) for turn in turns]
        size = sum(_new_weight(turn, message) for turn, message in batch)
        self._committing_since = clock.now()
        self._deliver([(turn, message) for turn, message in batch if not turn.is_over])
        if batch:
            with recorder() as counts:
                counts.observe("commit_seconds", self.backlog_seconds)
        self._measure()
        self._is_in_doubt = False
        self._disk.measure()
        with self._room:
            self._backlog_bytes -= size
            self._room.notify_all()

    def _next_turns(self) -> tuple[set[TurnLease], bool]:
        with self._asked:
            while (wait := min(self._commit_at, self._refresh_at) - clock.now()) > 0:
                self._asked.wait(wait)
            refresh = clock.now() >= self._refresh_at
            if refresh:
                self._refresh_at = clock.now() + self._refresh_every
            turns = self._turns | self._waiting if refresh else self._waiting
            self._waiting, self._commit_at = set(), math.inf
        return turns, refresh

    def _send_links_ahead(self, turns: set[TurnLease]) -> bool:
        """When all of them wait for their own links, those need wait neither for the pages nor for the disk."""
        ahead = {}
        for turn in turns:
            if (message := turn.message_ahead(_LINGER)) is None:
                return False
            ahead[turn] = message
        self._committing_since = clock.now()
        try:
            replies, _ = self._commit(list(ahead.items()), durable=False, as_it_is=True)
        except Exception:
            return False  # the full commit finds the result at fault
        finally:
            self._measure()
        for turn, message in ahead.items():
            turn.apply_ahead(replies.get(message.turn.claim))
        return True

    def _deliver(self, batch: Batch) -> None:
        """Commits the batch. If Postgres refuses it, halves it until the message at fault stands alone."""
        if not batch:
            return
        try:
            replies, valid_until = self._commit(batch)
        except Exception as error:
            if len(batch) == 1:
                self._deliver_singly(*batch[0], error)
            else:
                self._deliver(batch[: len(batch) // 2])
                self._deliver(batch[len(batch) // 2 :])
            return
        for turn, message in batch:
            self._apply(turn, message, replies.get(message.turn.claim), valid_until)

    def _apply(self, turn: TurnLease, message: Message, reply: Reply | None, valid_until: float) -> None:
        self.results += 0 if isinstance(message, Claim) else len(message.findings.results)
        turn.apply(message, reply, valid_until)

    def _deliver_singly(self, turn: TurnLease, message: Message, error: Exception) -> None:
        """Stores the findings in parts, and then tops up or ends the turn."""
        with contextlib.suppress(refusals.Unstorable):
            if not isinstance(message, Claim):
                message, stored = self._store_parts(turn, message)
                for rest in refusals.plainer(message):
                    try:
                        replies, valid_until = self._commit([(turn, rest)])
                    except Exception:
                        continue
                    rest.findings.results = stored
                    self._apply(turn, rest, replies.get(rest.turn.claim), valid_until)
                    return
        logger.error("The turn on %s cannot commit, so its lease is left to run out", turn.turn.domain, exc_info=error)
        turn.abandon()

    def _store_parts(self, turn: TurnLease, message: Progress | End) -> tuple[Progress | End, list[Result]]:
        """Returns what is left of the message, and the results that are stored. A long search goes on next time."""
        parts, until = refusals.Parts(turn, message.findings), clock.now() + _LONGEST_SEARCH
        suspect, stored = message.suspect if isinstance(message, Progress) else None, []
        while parts and not (parts.has_advanced and clock.now() > until):
            part = Progress(message.turn, message.expires_at, parts.next(), suspect=suspect)
            try:
                reply = self._commit([(turn, part)], as_it_is=True)[0].get(part.turn.claim)
            except Exception as error:
                if is_lock_timeout(error):
                    break
                parts.refused(error)
                continue
            if reply is None:
                break
            parts.stored()
            message.expires_at = reply.expires_at
            stored += part.findings.results
        message.findings = rest = parts.rest()
        return turn.put_back(message, rest.results, rest.links) if parts else message, stored

    def _commit(self, batch: Batch, *, durable: bool = True, as_it_is: bool = False) -> tuple[dict[str, Reply], float]:
        """Tries until Postgres accepts or refuses the messages.

        What would wait for a lock is taken out of the batch. One that must go `as_it_is` raises instead.
        """
        pause = 0.02
        while True:
            began, is_wary = clock.now(), self.holder.is_wary and not as_it_is
            try:
                with self._database.short_transaction(durable=durable) as connection:
                    if is_wary:
                        batch[:] = self.holder.without_locked(connection, batch)
                    messages, how = [sent for _, sent in batch], {"repeated": self._is_in_doubt, "skip_locked": is_wary}
                    replies = commit(connection, self._worker, self._lease_seconds, messages, clock.now, **how)
            except DATABASE_ERRORS as error:
                if is_refusal(error):
                    raise
                if is_lock_timeout(error):
                    self.holder.beware()
                    if as_it_is:
                        raise
                    if not is_wary:
                        continue
                self._outage.failed(error)
                self.disk_is_full = is_disk_full(error)
                self._is_in_doubt = True
                time.sleep(pause * random.uniform(1, 2))
                pause = min(2 * pause, _LONGEST_RETRY_PAUSE / 2)
            else:
                self._outage.succeeded()
                self.disk_is_full = False
                _postpone_time_slots(list(replies.values()))
                return replies, began + self._lease_seconds * _LEASE_MARGIN


def _new_weight(turn: TurnLease, message: Message) -> int:
    """What is put back leaves the backlog at once, or it would hold other turns' threads."""
    counted, turn.put_back_bytes = turn.put_back_bytes, 0
    return 0 if isinstance(message, Claim) else message.findings.weight() - counted


def _postpone_time_slots(replies: list[Reply]) -> None:
    """A slow commit outlasts its first time slots. All move by the same time, so that they stay evenly spaced."""
    late = clock.now() - min((reply.time_slots[0] for reply in replies if reply.time_slots), default=math.inf)
    if late > 0:
        for reply in replies:
            reply.time_slots = [slot + late for slot in reply.time_slots]
