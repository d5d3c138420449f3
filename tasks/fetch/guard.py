"""Keeps a site from steering the crawler into the operator's own network."""

import functools
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from tasks.policy.urls import literal_address

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
_LOOPBACK = ("127.0.0.1/32", "::1/128")
_network = functools.lru_cache(maxsize=1024)(ip_network)


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        # These forms carry an IPv4 address, which is where the packets end up.
        inner = (
            IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else address.ipv4_mapped or address.sixtofour
        )
        return is_public(inner) if inner else address in _GLOBAL_UNICAST and address.is_global
    return address.is_global and not address.is_multicast


class Guard:
    def __init__(self, networks: Iterable[str] = (), seed_domains: Iterable[str] = ()) -> None:
        """`seed_domains` are the operator's own: a literal address or localhost among them is allowed."""
        allowed = list(networks)
        for domain in seed_domains:
            if domain == "localhost":
                allowed += _LOOPBACK
            elif address := literal_address(domain):
                allowed.append(str(address))
        self._allowed = tuple(allowed)

    def allows(self, text: str) -> bool:
        return _allows(self._allowed, text)


@functools.lru_cache(maxsize=4096)  # a kept connection is judged again for each request
def _allows(networks: tuple[str, ...], text: str) -> bool:
    address = ip_address(text)
    return any(address in _network(network, strict=False) for network in networks) or is_public(address)
