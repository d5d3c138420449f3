"""Opens a connection to a URL's server: past the address guard, through a proxy, and into TLS."""

from collections.abc import Callable
from typing import NamedTuple

from requests import exceptions

from tasks.fetch.channels import Channel, Peer
from tasks.fetch.connection import Connection
from tasks.fetch.failures import AddressRefused, BadResponse, NameNotResolved, ProxyFailed
from tasks.fetch.guard import Guard
from tasks.fetch.http2 import Http2Session
from tasks.fetch.proxy import Proxy, tunnel
from tasks.fetch.resolver import resolve
from tasks.fetch.tls import Chain, client_context
from tasks.policy.urls import Url
from tasks.system import clock


class Route(NamedTuple):
    guard: Guard
    seconds: float  # for connecting, and again for a handshake
    private_ca: str | None  # trusted beside the public authorities
    proxy: Proxy | None = None
    intermediates: Chain = ()  # that the server leaves out of its chain

    def peer(self, url: Url) -> Peer:
        return Peer(url.origin, self.proxy, self.private_ca, self.proxy is not None and self.proxy.forwards(url))


def dial(channel: Channel, url: Url, route: Route, time_left: Callable[[], float]) -> None:
    """`time_left` is for the steps that wait for more than the next hop: a name lookup, and a proxy's tunnel."""
    connection, peer = channel.connection, channel.peer
    try:
        if route.proxy is None:
            channel.addresses = [_connect_directly(connection, url, route, time_left())]
            connection.tcp.time_left = _countdown(route.seconds)
        else:
            channel.addresses = _check_target(url, route.guard, min(time_left(), route.seconds))
            _dial_proxy(connection, url, route, route.proxy, time_left)
        if url.scheme == "https":
            context = client_context(route.private_ca, http2=peer.may_use_http2(), intermediates=route.intermediates)
            if connection.start_tls(context, url.domain.strip("[]"), peer) == "h2":
                channel.session = Http2Session(connection)
    except TimeoutError as error:
        raise exceptions.ConnectTimeout(f"no connection within {route.seconds:g} s") from error


def _countdown(seconds: float) -> Callable[[], float]:
    deadline = clock.now() + seconds
    return lambda: deadline - clock.now()


def _refusal(ip: str) -> AddressRefused:
    return AddressRefused(f"{ip} is not a public address")


def _connect_directly(connection: Connection, url: Url, route: Route, lookup_seconds: float) -> str:
    """It connects to the very addresses that the guard saw, so a second DNS answer cannot slip past."""
    found = resolve(url.host, url.port_number, lookup_seconds)
    if not (allowed := [address for address in found if route.guard.allows(address.ip)]):
        raise _refusal(found[0].ip)
    return connection.tcp.connect(allowed, route.seconds).ip


def _check_target(url: Url, guard: Guard, seconds: float) -> list[str]:
    """For a proxy, which resolves the name again and may pick any of its addresses. It may also know other names."""
    try:
        ips = [address.ip for address in resolve(url.host, url.port_number, seconds)]
    except NameNotResolved:
        return []
    for ip in ips:
        if not guard.allows(ip):
            raise _refusal(ip)
    return ips


def _dial_proxy(connection: Connection, url: Url, route: Route, proxy: Proxy, time_left: Callable[[], float]) -> None:
    """The operator named the proxy, so its own address needs no check."""
    is_reached = False
    try:
        connection.tcp.connect(resolve(proxy.host, proxy.port, route.seconds), route.seconds)
        if proxy.scheme == "https":
            connection.tcp.time_left = _countdown(route.seconds)
            connection.start_tls(client_context(route.private_ca, http2=False), proxy.host, proxy)
        is_reached, connection.tcp.time_left = True, time_left
        problem = None if proxy.forwards(url) else tunnel(connection, proxy, url)
    except ProxyFailed:
        raise
    except OSError as error:
        if isinstance(error, TimeoutError) and is_reached:
            raise  # the proxy is still waiting for the server
        raise ProxyFailed(f"{proxy}: {_cause(error)}") from None
    if problem:
        raise exceptions.ConnectionError(f"{proxy} could not reach the server: {problem}")


def _cause(error: OSError) -> str:
    if isinstance(error, BadResponse):
        return "an answer that is not HTTP"
    return "timed out" if isinstance(error, TimeoutError) else error.strerror or str(error)
