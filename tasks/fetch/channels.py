"""Kept connections. Each adapter has a pool, and leaves its idle connections to the process's next adapters."""

import bisect
import contextlib
import os
import threading
import time
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from cachetools import TTLCache
from requests import exceptions

from tasks.fetch.connection import Connection
from tasks.fetch.guard import Guard
from tasks.fetch.http1 import Http1Transfer
from tasks.fetch.http2 import Http2Session, Http2Transfer
from tasks.fetch.message import Transfer
from tasks.fetch.proxy import Proxy
from tasks.system import clock

_MAX_IDLE_SECONDS = 4.0  # just under Apache's default keep-alive
_MAX_SPARE = 128
_SHARING_WAIT_SECONDS = 1.0

# By origin: True if it has answered in HTTP/2, and False if that went wrong.
_speaks_http2: TTLCache[str, bool] = TTLCache(4096, 3600, clock.now)
_speaks_http2_lock = threading.Lock()


class Peer(NamedTuple):
    """A connection serves only requests that agree in all of these. So two origins never share one."""

    origin: str
    proxy: Proxy | None
    private_ca: str | None
    is_forwarded: bool  # the proxy reads the requests itself
    is_verified: bool = True

    def may_use_http2(self) -> bool:
        with _speaks_http2_lock:
            return _speaks_http2.get(self.origin, True)

    def expects_http2(self) -> bool:
        with _speaks_http2_lock:
            return _speaks_http2.get(self.origin, False)

    def expect_http2(self) -> None:
        with _speaks_http2_lock:
            _speaks_http2.setdefault(self.origin, True)


class Channel:
    """A connection, with what a pool must know of it."""

    def __init__(self, peer: Peer) -> None:
        self.peer, self.connection = peer, Connection()
        self.session: Http2Session | None = None
        self.addresses: list[str] = []  # the one that is connected to, or all that a proxy may have picked
        self.users = 0
        self.idle_since = 0.0
        self.opening: threading.Event | None = None  # while others may wait to share it

    @property
    def is_open(self) -> bool:
        return self.connection.tcp.is_open

    def serves(self, peer: Peer, guard: Guard) -> bool:
        """It may have been opened for another crawl, or before this one's options changed."""
        return self.peer == peer and all(map(guard.allows, self.addresses))

    def has_room(self) -> bool:
        return self.session is not None and self.opening is None and self.users < self.session.max_streams

    def is_alive(self) -> bool:
        """Reads what the server sent while nobody was listening. It may have hung up."""
        return self.session.is_alive() if self.session else self.connection.is_quiet()

    def begin(self, time_left: Callable[[], float]) -> Transfer:
        if self.session:
            return Http2Transfer(self.session, time_left)
        return Http1Transfer(self.connection, time_left, to_proxy=self.peer.is_forwarded)

    def give_up_http2(self) -> None:
        """For this connection's next requests, and for the origin's next connections."""
        with _speaks_http2_lock:
            _speaks_http2[self.peer.origin] = False
        if self.session:
            self.session.retire()

    def close(self) -> None:
        self.connection.tcp.close()


class _Idle:
    """Channels, the oldest first. Its owner locks it."""

    def __init__(self) -> None:
        self.channels: list[Channel] = []

    def take(self, peer: Peer, guard: Guard) -> Channel | None:
        self.close_old()
        for index in reversed(range(len(self.channels))):
            if self.channels[index].serves(peer, guard):
                return self.channels.pop(index)
        return None

    def close_old(self) -> None:
        oldest = clock.now() - _MAX_IDLE_SECONDS
        while self.channels and self.channels[0].idle_since < oldest:
            self.channels.pop(0).close()


class _Spare:
    """The idle channels of closed pools. A thread closes them in time, and ends with the last."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock, self._idle, self._is_swept = threading.Lock(), _Idle(), False
        self._origins: set[str] = set()  # saves most new connections the search

    def take(self, peer: Peer, guard: Guard) -> Channel | None:
        if peer.origin not in self._origins:
            return None
        with self._lock:
            return self._idle.take(peer, guard)

    def add(self, channels: list[Channel]) -> None:
        with self._lock:
            kept = self._idle.channels
            for channel in channels:
                bisect.insort(kept, channel, key=attrgetter("idle_since"))
                self._origins.add(channel.peer.origin)
            surplus, self._idle.channels = kept[:-_MAX_SPARE], kept[-_MAX_SPARE:]
            if not self._is_swept:
                with contextlib.suppress(RuntimeError):  # out of threads, so the next call tries again
                    threading.Thread(target=self._sweep, name="spare-connections", daemon=True).start()
                    self._is_swept = True
        for channel in surplus:
            channel.close()

    def _sweep(self) -> None:
        while True:
            time.sleep(1)
            with self._lock:
                self._idle.close_old()
                self._origins = {channel.peer.origin for channel in self._idle.channels}
                if not self._origins:
                    self._is_swept = False
                    return


_spare = _Spare()
os.register_at_fork(after_in_child=_spare.forget)  # two processes on one socket would read each other's responses


class Pool:
    def __init__(self) -> None:
        self.is_closed = False
        self._lock = threading.Lock()
        self._idle = _Idle()
        self._busy: set[Channel] = set()
        self._shared: list[Channel] = []  # the busy ones that speak HTTP/2, or are being opened and expected to

    def check_out(self, peer: Peer, guard: Guard, *, fresh: bool) -> Channel:
        """A kept channel, or a new one for the caller to dial. `check_in` must follow."""
        if self._shared and not fresh and (opening := self._opening(peer)):
            opening.wait(_SHARING_WAIT_SECONDS)  # one handshake can then serve all the threads
        while True:
            with self._lock:
                if self.is_closed:
                    raise exceptions.ConnectionError("the adapter is closed")
                kept = None if fresh else self._kept(peer, guard)
                channel = kept or self._new(peer, fresh)
                channel.users += 1
                self._busy.add(channel)
            if kept is None or kept.is_alive():
                return channel
            self.check_in(channel, is_reusable=False)

    def _kept(self, peer: Peer, guard: Guard) -> Channel | None:
        for shared in self._shared:
            if shared.has_room() and shared.serves(peer, guard):
                return shared
        channel = self._idle.take(peer, guard) or _spare.take(peer, guard)
        if channel and channel.session:
            self._shared.append(channel)
        return channel

    def _opening(self, peer: Peer) -> threading.Event | None:
        with self._lock:
            return next((one.opening for one in self._shared if one.opening and one.peer == peer), None)

    def _new(self, peer: Peer, fresh: bool) -> Channel:
        channel = Channel(peer)
        if not fresh and peer.expects_http2():
            channel.opening = threading.Event()
            self._shared.append(channel)
        return channel

    def opened(self, channel: Channel) -> None:
        """A new channel has sent its first request, so other threads may use it too if it speaks HTTP/2."""
        if channel.session or channel.opening:
            with self._lock:
                self._unshare(channel)
                if channel.session:
                    self._shared.append(channel)

    def _unshare(self, channel: Channel) -> None:
        if channel in self._shared:
            self._shared.remove(channel)
        if channel.opening:
            channel.opening.set()
            channel.opening = None

    def check_in(self, channel: Channel, *, is_reusable: bool) -> None:
        with self._lock:
            channel.users -= 1
            if not (is_reusable and channel.users):
                self._unshare(channel)
            if channel.users:
                return
            self._busy.discard(channel)
            if is_reusable and not self.is_closed:
                channel.idle_since = clock.now()
                self._idle.channels.append(channel)
                return
        channel.close()

    def close(self) -> None:
        """Breaks off the requests in flight."""
        with self._lock:
            self.is_closed = True
            idle, self._idle = self._idle, _Idle()
            for channel in self._busy:
                channel.connection.tcp.abort()
        if idle.channels:
            _spare.add(idle.channels)
