"""Keeps results out of a group commit while a user's transaction holds their rows, so that no others wait."""

import dataclasses
import logging
import math
import weakref

from models.pipeline import Executor
from models.queries.frontier import locked
from models.records import Link
from models.turn_messages import Claim, End, Message
from tasks.system import clock
from tasks.turn.lease import TurnLease

logger = logging.getLogger(__name__)

_WARY_SECONDS = 10.0
_BRIEF = 0.5  # beat and other commits hold a row for less than this
_WHILE_OTHERS_WAIT = 2.0

Batch = list[tuple[TurnLease, Message]]


class Holder:
    """It costs nothing until a commit has met a lock. Then it looks ahead of each commit, while it finds any."""

    def __init__(self, longest: float) -> None:
        self.others_wait = False  # for one of the worker's slots
        self._longest, self._wary_until = longest, -math.inf
        self._since: weakref.WeakKeyDictionary[TurnLease, float] = weakref.WeakKeyDictionary()

    @property
    def is_wary(self) -> bool:
        return clock.now() < self._wary_until

    def beware(self) -> None:
        self._wary_until = clock.now() + _WARY_SECONDS

    def without_locked(self, connection: Executor, batch: Batch) -> Batch:
        results, requests = [], []
        for turn, message in batch:
            if turn.limiter and not isinstance(message, Claim):
                own = {"crawl": turn.limiter.settings.crawl, "domain": turn.turn.domain}
                results += [own | {"digest": result.lease.digest} for result in message.findings.results]
                requests += message.findings.all_links() if turn.limiter.options.spider else []
        keys = locked.lock_or_list(connection, results, requests)
        return [(turn, self._hold_back(turn, message, keys)) for turn, message in batch]

    def _hold_back(self, turn: TurnLease, message: Message, keys: set[tuple[str, str]]) -> Message:
        if isinstance(message, Claim) or turn.limiter is None:
            return message
        findings, crawl = message.findings, turn.limiter.settings.crawl

        def is_locked(link: Link) -> bool:
            return (link.crawl, link.digest) in keys

        # No page may be done before the links that went ahead of it are stored.
        links = findings.links if any(map(is_locked, findings.links)) else []
        results = [
            result
            for result in findings.results
            if links or (crawl, result.lease.digest) in keys or any(map(is_locked, result.links))
        ]
        if not (results or links):
            self._since.pop(turn, None)
            return message
        self.beware()
        waited = clock.now() - self._since.setdefault(turn, clock.now())
        if waited > _BRIEF:
            turn.stop()
        if waited < (_WHILE_OTHERS_WAIT if self.others_wait or turn.limiter.is_contested else self._longest):
            return turn.put_back(message, results, links)
        if not isinstance(message, End):
            turn.buffer.close(abandon=True)  # a thread may be waiting for its links
            return turn.put_back(message, results, links)
        logger.warning("An open transaction holds URLs of %s, so some will be requested again", turn.turn.domain)
        return dataclasses.replace(message, findings=findings.without(results, links))
