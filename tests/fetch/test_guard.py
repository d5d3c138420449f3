"""The guard judges text, so nothing here opens a socket."""

import pytest

from tasks.fetch.guard import Guard


@pytest.mark.parametrize(
    "address",
    "127.0.0.1 10.1.2.3 172.16.0.1 192.168.0.1 169.254.0.1 100.64.0.1 0.0.0.0 224.0.0.1 "  # noqa: SIM905
    ":: ::1 fe80::1 fd00::1 ff02::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1::".split(),
)
def test_an_address_that_is_not_public_is_refused(address):
    assert not Guard().allows(address)


@pytest.mark.parametrize("address", ["93.184.215.14", "2606:2800:21f::1", "64:ff9b::5db8:d70e"])
def test_a_public_address_is_allowed(address):
    assert Guard().allows(address)


def test_only_the_named_network_and_the_seeds_own_address_are_allowed():
    guard = Guard(["10.1.0.0/16"], ["192.168.0.5", "localhost", "intranet.test"])
    assert all(map(guard.allows, ["10.1.2.3", "192.168.0.5", "127.0.0.1", "::1"]))
    assert not any(map(guard.allows, ["10.2.0.1", "192.168.0.6", "127.0.0.2"]))
