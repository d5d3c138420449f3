"""A proxy on loopback that speaks HTTP and SOCKS5, wants a login, and reaches only loopback."""

import base64
import contextlib
import select
import socket
import socketserver
import threading
from urllib.parse import urlsplit

USER, PASSWORD = b"user", b"pa@ss"


class ForwardProxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Client)
        self.targets = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def url(self, scheme="http", password="pa%40ss"):
        return f"{scheme}://user:{password}@127.0.0.1:{self.server_address[1]}"

    def close(self):
        self.shutdown()
        self.server_close()


class _Client(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError):
            first = self.request.recv(65536)
            (self._socks if first[:1] == b"\5" else self._http)(first)

    def _http(self, head):
        method, target, _ = head.decode().split(" ", 2)
        login = b"Proxy-Authorization: Basic " + base64.b64encode(USER + b":" + PASSWORD) + b"\r\n"
        if login not in head:
            self.request.sendall(b"HTTP/1.1 407 Login\r\nContent-Length: 0\r\n\r\n")
            return
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        refusal = b"HTTP/1.1 502 No\r\nContent-Length: 0\r\n\r\n"
        if method == "CONNECT":
            self._relay(url.hostname, url.port, b"HTTP/1.1 200 OK\r\n\r\n", refusal)
        else:
            self._relay(url.hostname, url.port, b"", refusal, head.replace(login, b""), f"http://{url.netloc}".encode())

    def _socks(self, _greeting):
        self.request.sendall(b"\5\2")
        accepted = self.request.recv(600) == b"\1\4" + USER + b"\5" + PASSWORD
        self.request.sendall(b"\1\0" if accepted else b"\1\1")
        if accepted:
            wish = self.request.recv(600)
            host = socket.inet_ntoa(wish[4:8]) if wish[3] == 1 else wish[5:-2].decode()
            self._relay(host, int.from_bytes(wish[-2:]), b"\5\0\0\1" + bytes(6), b"\5\5\0\1" + bytes(6))

    def _relay(self, host, port, acceptance, refusal, first=b"", origin=b""):
        assert host.startswith("127.") or host == "localhost"
        self.server.targets.append(host)
        try:
            server = socket.create_connection((host, port))
        except OSError:
            self.request.sendall(refusal)
            return
        with server:
            self.request.sendall(acceptance)
            server.sendall(first.replace(origin, b"", 1))
            while data := (source := select.select([self.request, server], [], [])[0][0]).recv(65536):
                if source is server:
                    self.request.sendall(data)
                else:
                    server.sendall(data.replace(origin, b"", 1))
