"""The forward proxy, behind TLS."""

import ssl

from tests.support.forward_proxy import ForwardProxy


class TlsProxy(ForwardProxy):
    def __init__(self, authority, name="127.0.0.1"):
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(name).configure_cert(self._context)
        super().__init__()

    def get_request(self):
        client, address = super().get_request()
        return self._context.wrap_socket(client, server_side=True, do_handshake_on_connect=False), address
