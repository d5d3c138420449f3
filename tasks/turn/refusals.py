"""Storing all of a turn's findings but those that Postgres refuses."""

import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

from models.database import describe
from models.reasons import Reason
from models.records import Link, Result
from models.turn_messages import End, Findings, Handover, Progress
from tasks.turn.lease import TurnLease

logger = logging.getLogger(__name__)

# A page is done only after its links are stored, and a redirect is stored only after its cookie.
_ORDER = ("host", "session", "robots", "cookies", "spider_news", "links", "leased_ahead", "results")
_SINGLE = ("host", "session", "spider_news")


class Unstorable(Exception):
    """Not even a failure can be stored."""


class Parts:
    """The findings as pieces in the order of storing. A part that is refused is halved, until a piece stands alone."""

    def __init__(self, turn: TurnLease, findings: Findings) -> None:
        results = [dataclasses.replace(result, links=[]) for result in findings.results]
        whole, pieces = dataclasses.replace(findings, links=findings.all_links(), results=results), []
        for name in _ORDER:
            value = getattr(whole, name)
            pieces += [(name, piece) for piece in ([value] if name in _SINGLE else value) if piece is not None]
        # The empty part goes first. If it is refused too, no piece is to blame.
        self._turn, self._results, self._parts = turn, results, [pieces, []]
        self.has_advanced = False  # whether the last step settled a link or a result

    def __bool__(self) -> bool:
        return bool(self._parts)

    def next(self) -> Findings:
        return _findings(self._parts[-1])

    def rest(self) -> Findings:
        return _findings([piece for part in reversed(self._parts) for piece in part])

    def stored(self) -> None:
        self.has_advanced = any(name in ("links", "results") for name, _ in self._parts.pop())

    def refused(self, error: Exception) -> None:
        part, self.has_advanced = self._parts.pop(), False
        if not part:
            raise Unstorable from error
        if half := len(part) // 2:
            self._parts += [part[half:], part[:half]]
            return
        [(name, piece)] = part
        if name == "results":
            self._parts.append([(name, _in_place_of(piece, error))])
        elif name == "links":
            self._leave_out(piece, describe(error))
        else:
            logger.warning(
                "Postgres refused a piece of the %s of %s: %s", name, self._turn.turn.domain, describe(error)
            )

    def _leave_out(self, link: Link, why: str) -> None:
        logger.warning("Postgres refused the link from %s to %s: %s", link.parent, link.url, why)
        self.has_advanced = True
        for result in self._results:
            if result.lease.url == link.parent and result.detail is None:
                result.detail = f"Postgres refused its link to {link.url[:300]!a}: {why[:200]}"
        if self._turn.steps:
            self._turn.steps.leave_out(link)


def _findings(pieces: list[tuple[str, Any]]) -> Findings:
    findings = Findings()
    for name, piece in pieces:
        if name in _SINGLE:
            setattr(findings, name, piece)
        else:
            getattr(findings, name).append(piece)
    return findings


def _in_place_of(result: Result, error: Exception) -> Result:
    if result.reason is Reason.STORE_REFUSED:
        raise Unstorable from error
    if result.root:
        return dataclasses.replace(result, root=None)
    logger.warning("Postgres refused the result for %s: %s", result.lease.url, describe(error))
    failure = Result(result.lease, "failed", Reason.STORE_REFUSED, describe(error)[:500], charged=True)
    failure.times.leased = result.times.leased
    return failure


def plainer(message: Progress | End) -> Iterator[Progress | End]:
    """The message, and then the same with less and less of what an ending turn hands over."""
    yield message
    if isinstance(message, End):
        handover = message.handover
        for less in (handover._replace(session=None), Handover(handover.traps), Handover()):
            yield dataclasses.replace(message, handover=less)
