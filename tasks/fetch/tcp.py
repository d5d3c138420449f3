"""A socket that works against a deadline, and that another thread can break off."""

import contextlib
import itertools
import os
import select
import socket
from collections.abc import Callable

from tasks.fetch import network
from tasks.fetch.failures import LocalOutage
from tasks.fetch.resolver import Address
from tasks.system import clock

READ_SIZE = 64 * 1024
_ADDRESSES_TRIED = 6
_HEAD_START_SECONDS = 0.25  # RFC 8305's delay between attempts
_LONGEST_POLL_SECONDS = 3600.0  # poll takes milliseconds in 32 bits


def _alternating(addresses: list[Address]) -> list[Address]:
    """IPv6 and IPv4 in turn, beginning with the preferred one."""
    same = [address for address in addresses if (":" in address.ip) == (":" in addresses[0].ip)]
    other = [address for address in addresses if address not in same]
    return [address for pair in itertools.zip_longest(same, other) for address in pair if address]


def _poll(sockets: list[socket.socket], events: int, seconds: float) -> list[int]:
    poller = select.poll()
    for one in sockets:
        poller.register(one, events)
    return [number for number, _ in poller.poll(min(max(seconds, 0), _LONGEST_POLL_SECONDS) * 1000)]


def _worst(failure: OSError | None, unbegun: list[tuple[OSError, Address]]) -> OSError:
    """`failure` is that of an attempt which left this machine, and so shows that it has a network."""
    for error, address in unbegun:
        if isinstance(error, LocalOutage) or error.errno in network.SHORTAGES:
            return error
        if failure is None and network.is_local_refusal(error, address.ip):
            return LocalOutage(f"this machine cannot open a connection: {error.strerror}")
    return failure or unbegun[-1][0]


class Tcp:
    is_buffered = False

    def __init__(self) -> None:
        self.time_left: Callable[[], float] = float
        self.is_open = False
        self._sockets: list[socket.socket] = []  # one, except while addresses race
        self._is_aborted = False

    def connect(self, addresses: list[Address], seconds: float) -> Address:
        """Happy Eyeballs (RFC 8305): an address that fails or is slow is joined by the next, and the first one wins."""
        waiting, deadline = _alternating(addresses)[:_ADDRESSES_TRIED], clock.now() + seconds
        racing: dict[int, tuple[socket.socket, Address]] = {}
        failure: OSError | None = None
        unbegun: list[tuple[OSError, Address]] = []
        try:
            while waiting or racing:
                if waiting:
                    address = waiting.pop(0)
                    try:
                        attempt = self._start_attempt(address)
                    except OSError as error:
                        unbegun.append((error, address))
                        continue
                    racing[attempt.fileno()] = attempt, address
                self._check_not_aborted()
                if (left := deadline - clock.now()) <= 0:
                    raise TimeoutError
                patience = min(left, _HEAD_START_SECONDS) if waiting else left
                for number in _poll([attempt for attempt, _ in racing.values()], select.POLLOUT, patience):
                    self._check_not_aborted()
                    attempt, address = racing.pop(number)
                    if code := attempt.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                        failure = OSError(code, os.strerror(code))
                        continue
                    self._keep_only(attempt)
                    network.note_reached(address.ip)
                    return address
            raise _worst(failure, unbegun)
        finally:
            if not self.is_open:
                self.close()

    def _start_attempt(self, address: Address) -> socket.socket:
        self._sockets.append(attempt := network.open_socket(address.ip))
        with contextlib.suppress(BlockingIOError):
            attempt.connect(address)
        return attempt

    def _keep_only(self, winner: socket.socket) -> None:
        winner.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        attempts, self._sockets, self.is_open = self._sockets, [winner], True
        for attempt in attempts:
            if attempt is not winner:
                attempt.close()

    def _check_not_aborted(self) -> None:
        if self._is_aborted:
            raise ConnectionAbortedError("the request was called off")

    def wait(self, seconds: float, events: int = select.POLLIN) -> None:
        """Until the socket is ready, or the time is up. Raises if it was up already."""
        self._check_not_aborted()
        if seconds <= 0:
            raise TimeoutError
        _poll(self._sockets, events, seconds)

    def send(self, data: bytes) -> None:
        self._check_not_aborted()
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[self._sockets[0].send(rest) :]
            except BlockingIOError:
                self.wait(self.time_left(), select.POLLOUT)

    def receive(self) -> bytes | None:
        try:
            data = self._sockets[0].recv(READ_SIZE)
        except BlockingIOError:
            return None
        self._check_not_aborted()  # or the shutdown would pass for the end of a body
        return data

    def abort(self) -> None:
        """Makes the threads that are using the socket fail at once."""
        self._is_aborted = True
        for one in list(self._sockets):
            with contextlib.suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        sockets, self._sockets, self.is_open = self._sockets, [], False
        for one in sockets:
            one.close()
