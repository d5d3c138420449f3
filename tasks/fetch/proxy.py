"""Reaching a server through an HTTP, HTTPS or SOCKS5 proxy."""

import functools
import re
from typing import NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit

from tasks.fetch import http1
from tasks.fetch.connection import Connection
from tasks.fetch.failures import ProxyDown, ProxyFailed
from tasks.policy.seeds import basic_authorization
from tasks.policy.urls import Url, literal_address

_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_GATEWAY_ERRORS = (502, 503, 504)
_SOCKS_TARGET_ERRORS = {3: "network unreachable", 4: "host unreachable", 5: "connection refused", 6: "timed out"}


class Proxy(NamedTuple):
    scheme: str
    host: str
    port: int
    login: tuple[bytes, bytes] | None

    def __repr__(self) -> str:
        return f"the proxy {self.host}:{self.port}"

    @property
    def is_socks(self) -> bool:
        return self.scheme.startswith("socks")

    def forwards(self, url: Url) -> bool:
        """Whether the proxy reads the request itself, instead of passing bytes through a tunnel."""
        return not self.is_socks and url.scheme == "http"

    @property
    def headers(self) -> dict[str, str]:
        return {"Proxy-Authorization": basic_authorization(b":".join(self.login))} if self.login else {}


@functools.lru_cache(maxsize=1024)
def parse_proxy(text: str) -> Proxy:
    try:
        parts = urlsplit(text)
        port = parts.port or _DEFAULT_PORTS[parts.scheme]
        login = (unquote_to_bytes(parts.username), unquote_to_bytes(parts.password or "")) if parts.username else None
        is_whole = re.fullmatch(r"[a-z5]+://[!-~]+", text) and parts.path + parts.query + parts.fragment in ("", "/")
        fits = max(map(len, login or [b""])) < 256 or parts.scheme.startswith("http")
        if parts.hostname and parts.scheme in _DEFAULT_PORTS and is_whole and fits:
            return Proxy(parts.scheme, parts.hostname, port, login)
    except (ValueError, KeyError):
        pass
    # The text is not repeated, since it may hold a password.
    raise ProxyDown("a proxy must be like http://user:password@host:3128, https://host or socks5://host:1080")


def refusal(proxy: Proxy, status: int) -> ProxyFailed:
    """Any status but 407 may be meant for this one URL."""
    if status == 407:
        return ProxyDown(f"{proxy} {'refused the' if proxy.login else 'wants a'} login, with HTTP 407")
    return ProxyFailed(f"{proxy} answered HTTP {status}")


def greet(connection: Connection, proxy: Proxy) -> None:
    """Returns once the proxy has answered a message that concerns no site."""
    if proxy.is_socks:
        connection.write(b"\5\2\0\2")
        list(http1.read_exactly(connection, 2))
    else:
        connection.write(b"OPTIONS * HTTP/1.1\r\nHost: proxy.invalid\r\nMax-Forwards: 0\r\n\r\n")
        http1.read_head(connection)


def check_login(connection: Connection, proxy: Proxy) -> None:
    """Raises ProxyDown if the proxy refuses the login for a name that no site can have."""
    lines = [
        "GET http://proxy.invalid/ HTTP/1.1",
        "Host: proxy.invalid",
        *map(": ".join, proxy.headers.items()),
        "",
        "",
    ]
    try:
        connection.write("\r\n".join(lines).encode())
        status = http1.read_head(connection)[0].status
    except OSError:
        return
    if status == 407:
        raise refusal(proxy, status)


def tunnel(connection: Connection, proxy: Proxy, url: Url) -> str | None:
    """Returns why the proxy could not reach the server, if that is what failed."""
    if proxy.is_socks:
        return _socks_tunnel(connection, proxy, url)
    authority = f"{url.host}:{url.port_number}"
    lines = [f"CONNECT {authority} HTTP/1.1", f"Host: {authority}", *map(": ".join, proxy.headers.items()), "", ""]
    connection.write("\r\n".join(lines).encode())
    status = http1.read_head(connection)[0].status
    if status >= 300 and status not in _GATEWAY_ERRORS:
        raise refusal(proxy, status)
    return f"HTTP {status}" if status >= 300 else None


def _socks_tunnel(connection: Connection, proxy: Proxy, url: Url) -> str | None:
    """RFC 1928, with the login of RFC 1929. The proxy resolves the name."""

    def exchange(message: bytes, size: int) -> bytes:
        connection.write(message)
        return b"".join(http1.read_exactly(connection, size))

    method = exchange(b"\5\2\0\2" if proxy.login else b"\5\1\0", 2)
    if method == b"\5\2" and proxy.login:
        if exchange(b"\1" + b"".join(bytes([len(part)]) + part for part in proxy.login), 2)[1]:
            raise ProxyDown(f"{proxy} refused the login")
    elif method != b"\5\0":
        raise ProxyDown(f"{proxy} wants a login, or does not speak SOCKS5")
    if address := literal_address(url.domain):
        target = (b"\1" if address.version == 4 else b"\4") + address.packed
    else:
        target = b"\3" + bytes([len(url.host)]) + url.host.encode()
    _, status, _, address_type, first = exchange(b"\5\1\0" + target + url.port_number.to_bytes(2), 5)
    if status and status not in _SOCKS_TARGET_ERRORS:
        raise ProxyFailed(f"{proxy} refused with SOCKS status {status}")
    if not status:
        exchange(b"", {1: 3, 4: 15}.get(address_type, first) + 2)  # the rest of its own address
    return _SOCKS_TARGET_ERRORS.get(status)
