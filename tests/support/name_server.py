"""A name server on loopback that logs the names that it is asked for."""

import ipaddress
import socketserver
import struct
import threading
import time

_A, _AAAA = 1, 28
_ANSWER = 0x8180
SERVFAIL, NO_SUCH_NAME, REFUSED = 2, 3, 5


class NameServer(socketserver.UDPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Query)
        self.names = {}  # each with its addresses, an error code, or None to stay silent
        self.otherwise = NO_SUCH_NAME
        self.ttl = 0
        self.delay = 0.0
        self.asked = []  # for IPv4, so once for each lookup
        self.address = f"127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Query(socketserver.BaseRequestHandler):
    def handle(self):
        (query, channel), server = self.request, self.server
        labels, at = [], 12
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode())
            at += 1 + length
        name, kind = ".".join(labels).lower(), int.from_bytes(query[at + 1 : at + 3])
        if kind == _A:
            server.asked.append(name)
        if (addresses := server.names.get(name, server.otherwise)) is None:
            return
        code, addresses = (addresses, ()) if isinstance(addresses, int) else (0, addresses)
        packed = [ipaddress.ip_address(address).packed for address in addresses]
        records = [
            struct.pack("!3HIH", 0xC00C, kind, 1, server.ttl, len(data)) + data
            for data in packed
            if kind == (_A if len(data) == 4 else _AAAA)
        ]
        head = query[:2] + struct.pack("!5H", _ANSWER | code, 1, len(records), 0, 0)
        time.sleep(server.delay)
        channel.sendto(head + query[12 : at + 5] + b"".join(records), self.client_address)
