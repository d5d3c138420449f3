import contextlib
import socket
from types import SimpleNamespace

import pytest

from tasks.fetch import resolver
from tests.support.name_server import NameServer
from tests.support.nginx import running_nginx
from tests.support.waiting import until


@pytest.fixture
def nginx(authority):
    with contextlib.ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(running_nginx(authority, *arguments))


@pytest.fixture
def dns(monkeypatch):
    """The only name server that is asked. The C library would ask the machine's, so `system_names` stands in for it."""

    def getaddrinfo(name, *_, **__):
        if ip := server.system_names.get(name.decode()):
            return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (ip, 0))]
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    with contextlib.closing(NameServer()) as server:
        server.system_names, own = {}, resolver.Resolver([server.address])
        monkeypatch.setattr(resolver, "_resolver_of", lambda _: own)
        monkeypatch.setattr(
            resolver, "socket", SimpleNamespace(getaddrinfo=getaddrinfo, SOCK_STREAM=socket.SOCK_STREAM)
        )
        yield server
        if own._pending:  # a lookup must not outlive the stand-in
            own._channel.cancel()
            until(lambda: not own._pending)
