"""When a host may get its next request."""

from models.records import HostState

_CATCH_UP = 0.02  # a thread that wakes this late does not push the whole schedule back
_SLOW_ANSWER = 1.0
_SLOWEST_WHEN_TOLD = 30.0
_SLOWEST_WHEN_GUESSED = 2.0


def gap(host: HostState, interval: float) -> float:
    return max(interval, host.crawl_delay, host.slowdown)


def next_request_at(host: HostState, interval: float) -> float:
    paced = 0.0 if host.last_request_at is None else host.last_request_at + gap(host, interval)
    return max(paced, host.blocked_until or 0.0)


def note_request(host: HostState, interval: float, now: float) -> None:
    scheduled = next_request_at(host, interval)
    host.last_request_at = scheduled if now - scheduled < min(_CATCH_UP, gap(host, interval)) else now


def block(host: HostState, until: float) -> None:
    host.blocked_until = max(host.blocked_until or 0.0, until)


def note_strain(host: HostState, interval: float, *, told: bool) -> None:
    """Halves the rate. A 429 tells us to; a server error or a timeout only suggests it, and may be one page's fault."""
    slowest = _SLOWEST_WHEN_TOLD if told else _SLOWEST_WHEN_GUESSED
    host.slowdown = max(host.slowdown, min(2 * max(host.slowdown, interval, 0.05), slowest))


def forget_guessed_strain(host: HostState) -> None:
    """For when the errors have turned out to be the fault of a few pages."""
    if host.slowdown <= _SLOWEST_WHEN_GUESSED:
        host.slowdown = 0.0


def note_answer(host: HostState, latency: float) -> None:
    """Recovers speed, unless answers have become far slower than this host's usual."""
    if not host.usual_latency:
        host.usual_latency = host.recent_latency = latency
    host.recent_latency += 0.3 * (latency - host.recent_latency)
    host.usual_latency += 0.02 * (latency - host.usual_latency)
    host.slowdown = host.slowdown * 0.7 if host.slowdown > 0.01 else 0.0
    if min(latency, host.recent_latency) > max(_SLOW_ANSWER, 3 * host.usual_latency):
        host.slowdown = max(host.slowdown, min(host.recent_latency, _SLOWEST_WHEN_TOLD))
