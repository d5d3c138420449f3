"""Opens a connection to a URL's server: past the address guard, through a proxy, and into TLS."""

import contextlib
import functools
import os
import socket
import ssl
import threading
from pathlib import Path
from typing import Any, NamedTuple

from requests import exceptions
from requests.utils import DEFAULT_CA_BUNDLE_PATH

from tasks.fetch.connection import Connection
from tasks.fetch.failures import AddressRefused, BadResponse, NameNotResolved, ProxyFailed
from tasks.fetch.guard import Guard
from tasks.fetch.proxy import Proxy, tunnel
from tasks.policy.urls import Url

_ADDRESSES_TRIED = 3
_loading_authorities = threading.Lock()  # or each of a new worker's turns would read them for itself


class Route(NamedTuple):
    guard: Guard
    seconds: float
    private_ca: str | None  # trusted beside the public authorities
    proxy: Proxy | None = None


@functools.cache
def _tls_context(private_ca: str | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for bundle in filter(None, (os.environ.get("REQUESTS_CA_BUNDLE") or DEFAULT_CA_BUNDLE_PATH, private_ca)):
        context.load_verify_locations(*((None, bundle) if Path(bundle).is_dir() else (bundle, None)))
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # a private CA's file may hold only an intermediate
    context.set_alpn_protocols(["http/1.1"])
    return context


def _resolve(host: str, port: int) -> list[Any]:
    try:
        return socket.getaddrinfo(host.strip("[]").encode(), port, type=socket.SOCK_STREAM)
    except OSError as error:
        raise NameNotResolved(f"{host}: {error.strerror}") from error


def _refusal(entry: Any) -> AddressRefused:
    return AddressRefused(f"{entry[4][0]} is not a public address")


def _check_target(url: Url, guard: Guard) -> None:
    """For a proxy, which resolves the name again and may pick any of its addresses. It may also know other names."""
    with contextlib.suppress(NameNotResolved):
        for entry in _resolve(url.host, url.port_number):
            if not guard.allows(entry[4][0]):
                raise _refusal(entry)


def dial(connection: Connection, url: Url, route: Route) -> None:
    try:
        if route.proxy is None:
            # It connects to the very addresses that the guard saw, so a second DNS answer cannot slip past.
            found = _resolve(url.host, url.port_number)
            if not (allowed := [entry for entry in found if route.guard.allows(entry[4][0])]):
                raise _refusal(found[0])
            connection.connect(allowed[:_ADDRESSES_TRIED], route.seconds)
        else:
            _check_target(url, route.guard)
            _dial_proxy(connection, url, route.proxy, route.seconds)
        if url.scheme == "https":
            with _loading_authorities:
                context = _tls_context(route.private_ca)
            connection.start_tls(context, url.domain.strip("[]"))
    except TimeoutError as error:
        raise exceptions.ConnectTimeout(f"no connection within {route.seconds:g} s") from error


def _dial_proxy(connection: Connection, url: Url, proxy: Proxy, seconds: float) -> None:
    """The operator named the proxy, so its own address needs no check."""
    try:
        connection.connect(_resolve(proxy.host, proxy.port)[:_ADDRESSES_TRIED], seconds)
        problem = None if proxy.forwards(url) else tunnel(connection, proxy, url)
    except ProxyFailed:
        raise
    except OSError as error:
        if isinstance(error, TimeoutError) and connection.is_open:
            raise  # the proxy is still waiting for the server
        cause = "an answer that is not HTTP" if isinstance(error, BadResponse) else error.strerror or error
        raise ProxyFailed(f"{proxy}: {cause}") from None
    if problem:
        raise exceptions.ConnectionError(f"{proxy} could not reach the server: {problem}")
