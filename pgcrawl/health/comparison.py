"""Compares the workers of one version with the rest.

One worker at a time serves a domain, so a canary may simply have drawn bad sites. It is therefore held to what the
others achieved on the same domains, and the worst domain that they have not tried is left out.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from tasks.telemetry.counts import NO_SITE, OTHER_SITES

_FEWEST_ON_A_SITE = 5
_SIGMAS = 3
_NOISE_SECONDS = 0.05  # results wait about this long for a group commit


class Work(NamedTuple):
    attempts: float = 0
    errors: float = 0
    seconds: float = 0  # of the attempts that succeeded

    @property
    def successes(self) -> float:
        return max(0, self.attempts - self.errors)


Sites = dict[str, Work]
Measure = Callable[[Work], tuple[float, float]]  # an amount, and how many it is spread over


class Finding(NamedTuple):
    canary: float
    expected: float
    is_worse: bool


class Verdict(NamedTuple):
    attempts: int
    other_attempts: int
    errors: Finding
    latency: Finding


def _sum(works: Iterable[Work]) -> Work:
    return Work(*map(sum, zip(*works, strict=True)))


def _by_site(rows: Iterable[Any]) -> Sites:
    sites: Sites = {}
    for row in rows:
        sites[row.domain] = _sum((sites.get(row.domain, Work()), Work(row.attempts, row.errors, row.seconds)))
    return sites


def _mean(amount: float, number: float) -> float:
    return amount / number if number else 0.0


def _compare(canary: Sites, others: Sites, measure: Measure) -> tuple[float, float, float]:
    """The canary's amount, what the others would have had in its place, and the number that both are spread over."""
    usual = _mean(*map(sum, zip((0, 0), *map(measure, others.values()), strict=True)))
    rows, strangers = {}, []
    for domain, work in canary.items():
        amount, number = measure(work)
        theirs = measure(others.get(domain, Work()))
        is_known = domain not in (OTHER_SITES, NO_SITE) and theirs[1] >= _FEWEST_ON_A_SITE
        rows[domain] = amount, number * (_mean(*theirs) if is_known else usual), number
        strangers += [domain] if number and not is_known and domain != OTHER_SITES else []
    if strangers and sum(number > 0 for *_, number in rows.values()) > 1:
        del rows[max(strangers, key=lambda domain: rows[domain][0] - rows[domain][1])]
    amount, expected, number = map(sum, zip((0, 0, 0), *rows.values(), strict=True))
    return amount, expected, number


def judge(rows: Sequence[Any], version: str, more_errors: float, slowdown: float) -> Verdict:
    canary = _by_site(row for row in rows if row.version == version)
    others = _by_site(row for row in rows if row.version != version)

    errors, usual_errors, attempts = _compare(canary, others, lambda work: (work.errors, work.attempts))
    attempts = max(attempts, errors)  # a worker that keeps dying has errors, and no attempt
    fails_more = errors - usual_errors > max(more_errors * attempts, _SIGMAS * math.sqrt(usual_errors + 1))

    seconds, usual_seconds, successes = _compare(canary, others, lambda work: (work.seconds, work.successes))
    latency, usual = _mean(seconds, successes), _mean(usual_seconds, successes)
    return Verdict(
        int(_sum(canary.values()).attempts),
        int(_sum(others.values()).attempts),
        Finding(_mean(errors, attempts), _mean(usual_errors, attempts), fails_more),
        Finding(latency, usual, latency > max(usual * slowdown, usual + _NOISE_SECONDS)),
    )
