"""Host names to addresses, with a deadline, through one cache for the process."""

import contextlib
import functools
import math
import os
import secrets
import socket
import threading
from concurrent.futures import Future, InvalidStateError
from typing import NamedTuple

import pycares
from cachetools import TLRUCache
from pycares import errno as ares

from tasks.fetch.failures import NameNotResolved, ResolverDown
from tasks.policy.urls import literal_address
from tasks.system import clock

_MAX_NAMES = 10_000
_MIN_TTL, _MAX_TTL = 5, 300  # /etc/hosts gives no TTL, and nor does the C library
_LOOKUPS_PER_CHANNEL = 1000  # c-ares keeps every answer too, 2 kB each, and has no limit on their number
_NO_SUCH_NAME = (ares.ARES_ENOTFOUND, ares.ARES_ENODATA)
_LEAST_PROBE_SECONDS = 1.0
_RECOVERY_SECONDS = 5.0  # a lookup that began this soon after an outage may still have suffered from it


class Address(NamedTuple):
    ip: str
    port: int


class _Answer(NamedTuple):
    ips: list[str]
    ttl: int = 0
    problem: str = "no address"
    is_in_doubt: bool = False  # the resolver may be at fault, and not the name


class _Probe(Future[bool]):
    """Whether the resolver works. It is asked what no cache can hold, so that it has to reach other name servers.

    A made-up name will do, since "no such name" is an answer. A resolver that knows only its own zones fails at that,
    so it is then asked for another record of a name that it has resolved.
    """

    def __init__(self, servers: list[str] | None, known: str | None) -> None:
        super().__init__()
        self.began, self._servers = clock.now(), servers
        self._names = [f"pgcrawl-{secrets.token_hex(8)}.com", *filter(None, [known])]

    def ask(self) -> None:
        try:
            channel = pycares.Channel(servers=self._servers, timeout=3, tries=1)  # a new one has no cache
            channel.query(self._names.pop(0), pycares.QUERY_TYPE_TXT, callback=self._hear)
        except pycares.AresError:
            self._settle(works=False)

    def _hear(self, _: object, status: int | None) -> None:
        if (works := status is None or status in _NO_SUCH_NAME) or not self._names:
            self._settle(works=works)
        else:
            self.ask()

    def _settle(self, *, works: bool) -> None:
        with contextlib.suppress(InvalidStateError):  # c-ares may both call back and raise
            self.set_result(works)


class Resolver:
    """c-ares reads /etc/hosts and /etc/resolv.conf, and is used because it tells how long an answer holds."""

    def __init__(self, servers: list[str] | None = None) -> None:
        self._servers = servers
        self._lock = threading.Lock()
        self._answers: TLRUCache[str, _Answer] = TLRUCache(_MAX_NAMES, _expiry, clock.now)
        self._pending: dict[str, Future[_Answer]] = {}
        self._channel: pycares.Channel | None = None
        self._lookups = 0
        self._known: str | None = None  # the last name that a name server resolved
        self._last_probe: _Probe | None = None
        self._down_at = -math.inf
        self._probe_seconds = 0.0  # that the last one took to get its answer

    def look_up(self, name: str, seconds: float, *, judge: bool = True) -> list[str]:
        """Threads that want the same name share one lookup. A failure is not kept, so a retry asks again.

        With `judge`, it raises ResolverDown if the resolver is at fault.
        """
        with self._lock:
            if answer := self._answers.get(name):
                return answer.ips
            is_first = name not in self._pending
            future = self._pending.setdefault(name, Future())
        began = clock.now()
        if is_first:
            self._ask_cares(name)
        try:
            answer = future.result(seconds)
        except TimeoutError:
            answer = _Answer([], problem="the name server did not answer in time", is_in_doubt=True)
        if answer.ips:
            return answer.ips
        # RFC 6761 reserves .invalid for names that do not exist.
        if judge and answer.is_in_doubt and not name.endswith(".invalid") and self._was_down(began, began + seconds):
            raise ResolverDown(f"this machine's DNS resolver fails for every name ({name}: {answer.problem})")
        raise NameNotResolved(f"{name}: {answer.problem}")

    def _was_down(self, since: float, deadline: float) -> bool:
        while self._down_at < since:
            probe = self._probe()
            try:
                works = probe.result(max(deadline - clock.now(), _LEAST_PROBE_SECONDS, 2 * self._probe_seconds))
            except TimeoutError:
                works = False
            if not works:
                return True
            if probe.began >= since:  # an earlier one may have got its answer just before the outage
                break
        return self._down_at > since - _RECOVERY_SECONDS

    def _probe(self) -> _Probe:
        """One at a time, for all threads."""
        with self._lock:
            if self._last_probe and not self._last_probe.done():
                return self._last_probe
            self._last_probe = probe = _Probe(self._servers, self._known)
        probe.add_done_callback(lambda _: self._hear_probe(probe))
        probe.ask()
        return probe

    def _hear_probe(self, probe: _Probe) -> None:
        if probe.result():
            self._probe_seconds = clock.now() - probe.began
        else:
            self._down_at = clock.now()

    def _ask_cares(self, name: str) -> None:
        try:
            with self._lock:
                if self._channel is None or self._lookups == _LOOKUPS_PER_CHANNEL:
                    # The old channel is freed when its last lookup ends.
                    self._channel, self._lookups = pycares.Channel(servers=self._servers), 0
                self._lookups += 1
                channel = self._channel
            channel.getaddrinfo(name, None, type=socket.SOCK_STREAM, callback=functools.partial(self._hear_cares, name))
        except (pycares.AresError, UnicodeError) as error:
            self._finish(name, _Answer([], problem=str(error), is_in_doubt=isinstance(error, pycares.AresError)))

    def _hear_cares(self, name: str, result: pycares.AddrInfoResult | None, status: int | None) -> None:
        if result is not None:
            ttls = [node.ttl for node in result.nodes] + [alias.ttl for alias in result.cnames]
            self._finish(name, _Answer([node.addr[0].decode() for node in result.nodes], min(ttls, default=0)))
        elif status in _NO_SUCH_NAME and not _is_local(name):
            self._finish(name, _Answer([], problem="no such name"))
        elif status == ares.ARES_ESERVFAIL:
            self._finish(name, _Answer([], problem="the name server failed", is_in_doubt=True))
        else:
            is_in_doubt = status not in (*_NO_SUCH_NAME, ares.ARES_EBADNAME)
            if status == ares.ARES_ETIMEOUT:
                self._probe()  # an outage may be over before the C library gives up
            # c-ares knows no NSS modules, such as mDNS, and gives a server that is usually fast only about 1 s.
            try:
                ask = functools.partial(self._ask_system, name, is_in_doubt)
                threading.Thread(target=ask, name="getaddrinfo", daemon=True).start()
            except RuntimeError as error:
                self._finish(name, _Answer([], problem=str(error), is_in_doubt=is_in_doubt))

    def _ask_system(self, name: str, is_in_doubt: bool) -> None:
        try:
            found = socket.getaddrinfo(name.encode(), None, type=socket.SOCK_STREAM)
            self._finish(name, _Answer([str(entry[4][0]) for entry in found]))
        except OSError as error:
            self._finish(name, _Answer([], problem=error.strerror or str(error), is_in_doubt=is_in_doubt))

    def _finish(self, name: str, answer: _Answer) -> None:
        with self._lock:
            if answer.ips:
                self._answers[name] = answer
                self._known = name if answer.ttl else self._known
            future = self._pending.pop(name)
        future.set_result(answer)


def _expiry(_name: str, answer: _Answer, now: float) -> float:
    return now + min(max(answer.ttl, _MIN_TTL), _MAX_TTL)


def _is_local(name: str) -> bool:
    return "." not in name or name.rstrip(".").endswith(".local")


@functools.cache
def _resolver_of(_process: int) -> Resolver:
    """One for each process, because c-ares's thread does not survive a fork."""
    return Resolver()


def resolve(host: str, port: int, seconds: float = 30.0, *, judge: bool = True) -> list[Address]:
    """At least one address, the preferred first, or NameNotResolved. The address guard has not judged them."""
    if literal_address(host):
        return [Address(host.strip("[]"), port)]
    return [Address(ip, port) for ip in _resolver_of(os.getpid()).look_up(host, seconds, judge=judge)]
