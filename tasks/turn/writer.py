"""The thread that commits for all of a worker's turns, in groups, and renews their leases as it does."""

import logging
import math
import random
import threading
import time
from collections.abc import Sequence

from models.database import DATABASE_ERRORS, describe, is_disk_full, is_refusal
from models.pipeline import PipelinedDatabase
from models.queries.frontier.commit import commit
from models.reasons import Reason
from models.records import Result, weight
from models.turn_messages import Claim, Findings, Message, Progress, Reply
from tasks.system import clock
from tasks.telemetry.counts import recorder
from tasks.telemetry.outage import OutageLog
from tasks.turn.lease import TurnLease

logger = logging.getLogger(__name__)

_LINGER = 0.05  # a commit has a fixed cost, so results wait this long for company while no thread is idle
_URGENT_LINGER_PER_TURN = 0.001
_LONGEST_URGENT_LINGER = 0.04
_LEASE_MARGIN = 0.9  # a turn counts on this much of its lease
_LONGEST_RETRY_PAUSE = 1.0
_SLOW_COMMIT, _SLOW_SHARE = 0.3, 0.4

Batch = list[tuple[TurnLease, Message]]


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
        self._committing_since: float | None = None
        self._slow_share, self._measured_at = 0.0, clock.now()
        self._is_in_doubt = False  # a commit that failed may have succeeded, with leases that we never heard of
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
        """Backpressure: holds a thread while too many bytes await their commit."""
        with self._room:
            self._room.wait_for(lambda: self._backlog_bytes <= self._max_backlog_bytes)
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
        if not refresh and self._send_links_ahead(turns):
            return
        batch = [(turn, turn.message(refresh=refresh)) for turn in turns]
        size = sum(_weight(message) for _, message in batch)
        self._committing_since = clock.now()
        self._deliver([(turn, message) for turn, message in batch if not turn.is_over])
        if batch:
            with recorder() as counts:
                counts.observe("commit_seconds", self.backlog_seconds)
        self._measure()
        self._is_in_doubt = False
        self.results += sum(len(sent.findings.results) for _, sent in batch if not isinstance(sent, Claim))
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
            replies, _ = self._commit(list(ahead.values()), durable=False)
        except Exception:
            return False  # the full commit finds the result at fault
        finally:
            self._measure()
        for turn, message in ahead.items():
            turn.apply_ahead(replies.get(message.turn.claim))
        return True

    def _deliver(self, batch: Batch) -> None:
        """Commits the batch. If Postgres refuses it, halves it until the result at fault stands alone."""
        if not batch:
            return
        try:
            replies, valid_until = self._commit([message for _, message in batch])
        except Exception as error:
            if len(batch) == 1:
                self._deliver_singly(*batch[0], error)
            else:
                self._deliver(batch[: len(batch) // 2])
                self._deliver(batch[len(batch) // 2 :])
            return
        for turn, message in batch:
            turn.apply(message, replies.get(message.turn.claim), valid_until)

    def _deliver_singly(self, turn: TurnLease, message: Message, error: Exception) -> None:
        if isinstance(message, Claim) or all(one.reason is Reason.STORE_REFUSED for one in message.findings.results):
            domain = message.turn.domain
            logger.error("The turn on %s cannot commit, so its lease is left to run out", domain, exc_info=error)
            turn.abandon()
            return
        findings, results = message.findings, message.findings.results
        if half := len(results) // 2:
            # Only the second half tops up or ends the turn.
            first = Findings(results[:half], leased_ahead=findings.leased_ahead, cookies=findings.cookies)
            suspect = message.suspect if isinstance(message, Progress) else None
            self._deliver([(turn, Progress(message.turn, message.expires_at, first, suspect=suspect))])
            findings.results = results[half:]
        else:
            logger.warning("Postgres refused the result for %s: %s", results[0].lease.url, describe(error))
            failure = Result(results[0].lease, "failed", Reason.STORE_REFUSED, describe(error)[:500], charged=True)
            failure.times.leased = results[0].times.leased
            findings.results = [failure]
        self._deliver([(turn, message)])

    def _commit(self, messages: Sequence[Message], *, durable: bool = True) -> tuple[dict[str, Reply], float]:
        """Tries until Postgres accepts or refuses the messages."""
        pause = 0.02
        while True:
            began = clock.now()
            try:
                with self._database.short_transaction(durable=durable) as connection:
                    replies = commit(
                        connection, self._worker, self._lease_seconds, messages, clock.now, repeated=self._is_in_doubt
                    )
            except DATABASE_ERRORS as error:
                if is_refusal(error):
                    raise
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


def _weight(message: Message) -> int:
    if isinstance(message, Claim):
        return 0
    return weight(message.findings.all_links(), sum(result.size for result in message.findings.results))


def _postpone_time_slots(replies: list[Reply]) -> None:
    """A slow commit outlasts its first time slots. All move by the same time, so that they stay evenly spaced."""
    late = clock.now() - min((reply.time_slots[0] for reply in replies if reply.time_slots), default=math.inf)
    if late > 0:
        for reply in replies:
            reply.time_slots = [slot + late for slot in reply.time_slots]
