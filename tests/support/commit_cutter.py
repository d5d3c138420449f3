"""Stands between workers and Postgres, and breaks a connection just after it has passed a COMMIT on."""

import contextlib
import select
import socket
import socketserver
import threading


class CommitCutter(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, folder, postgres_sockets, every):
        self.upstream, self.every = str(postgres_sockets / ".s.PGSQL.5432"), every
        self.commits = self.cuts = 0
        super().__init__(str(folder / ".s.PGSQL.5432"), _Relay)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        client, proxy = self.request, self.server
        is_writer = False
        with socket.socket(socket.AF_UNIX) as postgres, contextlib.suppress(OSError):
            postgres.connect(proxy.upstream)
            while True:
                source = select.select([client, postgres], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                (postgres if source is client else client).sendall(data)
                is_writer |= b"claimed_at" in data
                if source is client and is_writer and b"COMMIT" in data:
                    proxy.commits += 1
                    if proxy.commits % proxy.every == 1:
                        # It has committed, and the client never hears of it. Earlier answers may come first.
                        while (answer := postgres.recv(65536)) and b"COMMIT" not in answer:
                            pass
                        proxy.cuts += 1
                        return
