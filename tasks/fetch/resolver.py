"""Host names to addresses, with a deadline, through one cache for the process."""

import functools
import os
import socket
import threading
from concurrent.futures import Future
from typing import NamedTuple

import pycares
from cachetools import TLRUCache
from pycares import errno as ares

from tasks.fetch.failures import NameNotResolved
from tasks.policy.urls import literal_address
from tasks.system import clock

_MAX_NAMES = 10_000
_MIN_TTL, _MAX_TTL = 5, 300  # /etc/hosts gives no TTL, and nor does the C library
_LOOKUPS_PER_CHANNEL = 1000  # c-ares keeps every answer too, 2 kB each, and has no limit on their number
_NO_SUCH_NAME = (ares.ARES_ENOTFOUND, ares.ARES_ENODATA)


class Address(NamedTuple):
    ip: str
    port: int


class _Answer(NamedTuple):
    ips: list[str]
    ttl: int = 0
    problem: str = "no address"


class Resolver:
    """c-ares reads /etc/hosts and /etc/resolv.conf, and is used because it tells how long an answer holds."""

    def __init__(self, servers: list[str] | None = None) -> None:
        self._servers = servers
        self._lock = threading.Lock()
        self._answers: TLRUCache[str, _Answer] = TLRUCache(_MAX_NAMES, _expiry, clock.now)
        self._pending: dict[str, Future[_Answer]] = {}
        self._channel: pycares.Channel | None = None
        self._lookups = 0

    def look_up(self, name: str, seconds: float) -> list[str]:
        """Threads that want the same name share one lookup. A failure is not kept, so a retry asks again."""
        with self._lock:
            if answer := self._answers.get(name):
                return answer.ips
            is_first = name not in self._pending
            future = self._pending.setdefault(name, Future())
        if is_first:
            self._ask_cares(name)
        try:
            answer = future.result(seconds)
        except TimeoutError:
            raise NameNotResolved(f"{name}: the name server did not answer within {seconds:.0f} s") from None
        if not answer.ips:
            raise NameNotResolved(f"{name}: {answer.problem}")
        return answer.ips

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
            self._finish(name, _Answer([], problem=str(error)))

    def _hear_cares(self, name: str, result: pycares.AddrInfoResult | None, status: int | None) -> None:
        if result is not None:
            ttls = [node.ttl for node in result.nodes] + [alias.ttl for alias in result.cnames]
            self._finish(name, _Answer([node.addr[0].decode() for node in result.nodes], min(ttls, default=0)))
        elif status in _NO_SUCH_NAME and not _is_local(name):
            self._finish(name, _Answer([], problem="no such name"))
        elif status == ares.ARES_ESERVFAIL:
            self._finish(name, _Answer([], problem="the name server failed"))
        else:
            # c-ares knows no NSS modules, such as mDNS, and gives a server that is usually fast only about 1 s.
            try:
                threading.Thread(target=self._ask_system, args=(name,), name="getaddrinfo", daemon=True).start()
            except RuntimeError as error:
                self._finish(name, _Answer([], problem=str(error)))

    def _ask_system(self, name: str) -> None:
        try:
            found = socket.getaddrinfo(name.encode(), None, type=socket.SOCK_STREAM)
            self._finish(name, _Answer([str(entry[4][0]) for entry in found]))
        except OSError as error:
            self._finish(name, _Answer([], problem=error.strerror or str(error)))

    def _finish(self, name: str, answer: _Answer) -> None:
        with self._lock:
            if answer.ips:
                self._answers[name] = answer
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


def resolve(host: str, port: int, seconds: float = 30.0) -> list[Address]:
    """At least one address, the preferred first, or NameNotResolved. The address guard has not judged them."""
    if literal_address(host):
        return [Address(host.strip("[]"), port)]
    return [Address(ip, port) for ip in _resolver_of(os.getpid()).look_up(host, seconds)]
