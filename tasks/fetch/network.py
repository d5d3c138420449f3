"""Tells a fault of this machine from a fault of the server: too few descriptors, ports or buffers, or no network."""

import errno
import math
import resource
import socket

import psutil
from requests import exceptions

from tasks.fetch.failures import LocalOutage
from tasks.system import clock

SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM, errno.ENOSPC, errno.EDQUOT)
_NO_ROUTE = (errno.ENETUNREACH, errno.ENETDOWN, errno.EADDRNOTAVAIL)
_SOCKET_SHARE = 7 / 16  # each response may also need a file for its body, and that leaves an eighth
_SHORT_SECONDS = 0.25
_RECOVERY_SECONDS = 5.0  # a request that began this soon after an outage may still have suffered from it

_reached: str | None = None  # the last address that was connected to; loopback only until there is another
_short_at = _cut_off_at = -math.inf
_keeps_reserve = False


def _family(ip: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in ip else socket.AF_INET


def reserve_descriptors() -> None:
    """From now on sites get only the low descriptors, so that Postgres, the broker and pipes always find one."""
    global _keeps_reserve
    _keeps_reserve = True


def open_socket(ip: str) -> socket.socket:
    """The kernel gives out the lowest descriptor that is free, so its number says how many are in use."""
    global _short_at
    opened = socket.socket(_family(ip), socket.SOCK_STREAM)
    if _keeps_reserve and opened.fileno() >= (limit := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) * _SOCKET_SHARE:
        opened.close()
        _short_at = clock.now()
        raise LocalOutage(f"the limit of {limit:,} open files leaves no room for a connection; raise `ulimit -n`")
    opened.setblocking(False)
    return opened


def is_short_of_descriptors() -> bool:
    return clock.now() - _short_at < _SHORT_SECONDS


def note_reached(ip: str) -> None:
    global _reached
    if _reached is None or not ip.startswith(("127.", "::1")):
        _reached = ip


def is_local_refusal(error: OSError, ip: str) -> bool:
    """For a connection that the kernel would not even begin. A machine may simply lack IPv6, or a route to one site."""
    if error.errno not in _NO_ROUTE:
        return False
    if _reached is None:
        return _family(ip) == socket.AF_INET
    is_out_of_ports = error.errno == errno.EADDRNOTAVAIL and _family(ip) == _family(_reached)
    return is_out_of_ports or _was_cut_off(clock.now())


def _was_cut_off(since: float) -> bool:
    global _cut_off_at
    if _reached and _is_cut_off(_reached):
        _cut_off_at = clock.now()
    return _cut_off_at > since - _RECOVERY_SECONDS


def _is_cut_off(ip: str) -> bool:
    """Whether the route to the address is gone, or its link is down. Connecting a UDP socket sends nothing."""
    try:
        with socket.socket(_family(ip), socket.SOCK_DGRAM) as lookout:
            lookout.connect((ip, 9))
            source = lookout.getsockname()[0]
        links = [name for name, own in psutil.net_if_addrs().items() if any(one.address == source for one in own)]
        states = [state.isup for name, state in psutil.net_if_stats().items() if name in links]
    except OSError as error:
        return error.errno in _NO_ROUTE
    return bool(states) and not any(states)


def local_fault(error: exceptions.RequestException, began: float) -> str | None:
    """What is wrong on our side, if that is why a request failed."""
    if isinstance(error, LocalOutage):
        return str(error)
    cause = error.__cause__
    if not isinstance(cause, OSError):
        return None
    if cause.errno in SHORTAGES:
        return f"this machine is short of resources: {cause.strerror}"
    is_unanswered = isinstance(cause, TimeoutError) or cause.errno in (*_NO_ROUTE, errno.EHOSTUNREACH)
    return "this machine has lost its network" if is_unanswered and _was_cut_off(began) else None
