"""A circuit breaker for each host.

While it is open, the only request is one probe for a URL that worked before. That tells a host that is down from
a few pages that always fail, and it spends no URL's retries. A host that never answered has no such URL, so its
breaker stays closed and a mistyped seed fails within seconds.
"""

from models.records import HostState
from tasks.policy.pacing import block

OUTAGE_STATUSES = frozenset({502, 503, 504, 520, 521, 522, 523, 524})
_FAILURES_TO_OPEN = 3
_LONGEST_COOL_OFF = 30.0


def is_open(host: HostState) -> bool:
    return host.down_since is not None


def is_given_up(host: HostState, now: float, outage_seconds: float) -> bool:
    return host.down_since is not None and now - host.down_since >= outage_seconds


def note_success(host: HostState, probe_url: str | None) -> None:
    host.failures, host.down_since = 0, None
    host.probe_url = probe_url or host.probe_url


def note_failure(host: HostState, now: float) -> None:
    host.failures += 1
    if host.failures < _FAILURES_TO_OPEN or host.probe_url is None:
        return
    if host.down_since is None:
        host.down_since = now
    # Waiting half as long as the outage has lasted backs off, however many requests failed at once.
    block(host, now + min(max(1.0, (now - host.down_since) / 2), _LONGEST_COOL_OFF))
