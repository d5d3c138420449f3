"""A circuit breaker for each host.

While it is open, one probe goes out at a time, and costs no URL an attempt. Probes alternate between a URL that
worked before, which tells a few pages that always fail from a host that is down, and a request that is waiting. An
origin that never answered does not open it, so a mistyped seed fails within seconds.

A host whose every page fails is down as well, even if its robots.txt works. Its URLs spend their retries at first, and
it is given up after as long as any other.
"""

from models.records import HostState
from tasks.politeness.pacing import block

_FAILURES_TO_OPEN = 3
_LONGEST_COOL_OFF = 30.0


def is_open(host: HostState) -> bool:
    return host.down_since is not None


def is_given_up(host: HostState, now: float, outage_seconds: float) -> bool:
    return host.down_since is not None and now - host.down_since >= outage_seconds


def has_answered(host: HostState, origin: str) -> bool:
    return host.probe_url is not None and host.probe_url.startswith(origin + "/")


def known_probe(host: HostState, origin: str) -> str | None:
    """The URL that worked before, when it is its turn."""
    return host.probe_url if has_answered(host, origin) and host.failures % 2 == _FAILURES_TO_OPEN % 2 else None


def forget_old_outage(host: HostState, now: float, outage_seconds: float) -> None:
    """Nobody has looked for so long that the outage may have ended and another begun."""
    if now - max(host.last_request_at or 0, host.blocked_until or 0) > max(outage_seconds, 60):
        host.failing_since = None
        if is_open(host):
            host.failures, host.down_since, host.probe_url = 0, None, None


def note_success(host: HostState, probe_url: str | None, *, is_page: bool) -> None:
    host.failures, host.down_since = 0, None
    host.probe_url = probe_url or host.probe_url
    if is_page:
        host.failing_since = None


def note_failed_page(host: HostState, now: float, outage_seconds: float) -> None:
    """Opens the breaker once no page has worked for as long as an outage may last. The next probe then decides."""
    if host.failing_since is None:
        host.failing_since = now
    elif now - host.failing_since >= outage_seconds:
        host.down_since = min(host.failing_since, host.down_since or now)


def note_failure(host: HostState, now: float, *, at_once: bool = False) -> None:
    host.failures += 1
    if host.down_since is None and (at_once or host.failures >= _FAILURES_TO_OPEN):
        host.down_since = now
    if host.down_since is not None:
        # Waiting half as long as the outage has lasted backs off, however many requests failed at once.
        block(host, now + min(max(1.0, (now - host.down_since) / 2), _LONGEST_COOL_OFF))
