"""Opens a connection to a URL's server: past the address guard, through a proxy, and into TLS."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from requests import exceptions

from tasks.fetch.channels import Channel, Peer
from tasks.fetch.connection import Connection
from tasks.fetch.failures import (
    AddressRefused,
    BadResponse,
    LocalOutage,
    LoginWanted,
    NameNotResolved,
    ProxyBrokeOff,
    ProxyDown,
    ProxyFailed,
)
from tasks.fetch.guard import Guard
from tasks.fetch.http2 import Http2Session
from tasks.fetch.proxy import Proxy, check_login, greet, tunnel
from tasks.fetch.resolver import resolve
from tasks.fetch.tls import Chain, client_context, unverified_context
from tasks.policy.urls import Url
from tasks.system import clock

_GREETING_SECONDS = 5.0


class Route(NamedTuple):
    guard: Guard
    seconds: float  # for connecting, and again for a handshake
    private_ca: str | None  # trusted beside the public authorities
    proxy: Proxy | None = None
    intermediates: Chain = ()  # that the server leaves out of its chain
    lookup_seconds: float = 30.0  # for all its name lookups together
    is_verified: bool = True  # the server's certificate. A proxy's always is

    def peer(self, url: Url) -> Peer:
        is_forwarded = self.proxy is not None and self.proxy.forwards(url)
        return Peer(url.origin, self.proxy, self.private_ca, is_forwarded, self.is_verified)


def dial(channel: Channel, url: Url, route: Route, time_left: Callable[[], float]) -> None:
    """`time_left` is for a proxy's tunnel, which waits for more than the next hop."""
    connection, peer = channel.connection, channel.peer
    try:
        if route.proxy is None:
            channel.addresses = [_connect_directly(connection, url, route)]
            connection.tcp.time_left = _countdown(route.seconds)
        else:
            # The proxy's own name may need the rest of the time.
            lookup_left = _countdown(route.lookup_seconds)
            channel.addresses = _check_target(url, route.guard, min(route.lookup_seconds / 2, route.seconds))
            _dial_proxy(connection, url, route._replace(lookup_seconds=lookup_left()), route.proxy, time_left)
        if url.scheme == "https":
            http2 = peer.may_use_http2()
            context = (
                client_context(route.private_ca, http2=http2, intermediates=route.intermediates)
                if route.is_verified
                else unverified_context(http2)
            )
            if connection.start_tls(context, url.domain.strip("[]"), peer) == "h2":
                channel.session = Http2Session(connection)
    except TimeoutError as error:
        raise exceptions.ConnectTimeout(f"no connection within {route.seconds:g} s") from error


def _countdown(seconds: float) -> Callable[[], float]:
    deadline = clock.now() + seconds
    return lambda: deadline - clock.now()


def _refusal(ip: str) -> AddressRefused:
    return AddressRefused(f"{ip} is not a public address")


def _connect_directly(connection: Connection, url: Url, route: Route) -> str:
    """It connects to the very addresses that the guard saw, so a second DNS answer cannot slip past."""
    found = resolve(url.host, url.port_number, route.lookup_seconds)
    if not (allowed := [address for address in found if route.guard.allows(address.ip)]):
        raise _refusal(found[0].ip)
    return connection.tcp.connect(allowed, route.seconds).ip


def _check_target(url: Url, guard: Guard, seconds: float) -> list[str]:
    """For a proxy, which resolves the name again and may pick any of its addresses. It may also know other names."""
    try:
        ips = [address.ip for address in resolve(url.host, url.port_number, seconds, judge=False)]
    except NameNotResolved:
        return []
    for ip in ips:
        if not guard.allows(ip):
            raise _refusal(ip)
    return ips


def _reach_proxy(connection: Connection, route: Route, proxy: Proxy) -> None:
    """The operator named the proxy, so its own address needs no check."""
    try:
        connection.tcp.connect(resolve(proxy.host, proxy.port, route.lookup_seconds, judge=False), route.seconds)
        if proxy.scheme == "https":
            connection.tcp.time_left = _countdown(route.seconds)
            connection.start_tls(client_context(route.private_ca, http2=False), proxy.host, proxy)
    except LocalOutage:
        raise
    except OSError as error:
        raise ProxyDown(f"{proxy}: {_cause(error)}") from None


def _dial_proxy(connection: Connection, url: Url, route: Route, proxy: Proxy, time_left: Callable[[], float]) -> None:
    _reach_proxy(connection, route, proxy)
    connection.tcp.time_left = time_left
    try:
        problem = None if proxy.forwards(url) else tunnel(connection, proxy, url)
    except (ProxyFailed, TimeoutError):  # after a timeout, the proxy may still be waiting for the server
        raise
    except OSError as error:
        raise ProxyBrokeOff(f"{proxy}: {_cause(error)}") from None
    if problem:
        raise exceptions.ConnectionError(f"{proxy} could not reach the server: {problem}")


def check_proxy(route: Route, proxy: Proxy, failure: OSError) -> None:
    """A silence, a hang-up or a 407 may be the server's. Raises ProxyDown if the proxy does the same without one."""
    route = route._replace(seconds=min(route.seconds, _GREETING_SECONDS))
    with contextlib.closing((connection := Connection()).tcp):
        _reach_proxy(connection, route, proxy)
        connection.tcp.time_left = _countdown(route.seconds)
        if isinstance(failure, LoginWanted):
            check_login(connection, proxy)
            return
        try:
            greet(connection, proxy)
        except OSError as error:
            # A proxy that works may still hang up on a greeting that it does not know, or ignore it.
            alike = (TimeoutError, exceptions.Timeout) if isinstance(error, TimeoutError) else ProxyBrokeOff
            if isinstance(failure, alike):
                raise ProxyDown(f"{proxy}: {_cause(error)}") from None


def _cause(error: OSError) -> str:
    if isinstance(error, BadResponse):
        return "an answer that is not HTTP"
    return "timed out" if isinstance(error, TimeoutError) else error.strerror or str(error)
