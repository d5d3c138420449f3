"""Debian's nginx on loopback, with TLS and HTTP/2. Its log says how each request came."""

import contextlib
import signal
from pathlib import Path
from typing import NamedTuple

from tests.support import debian
from tests.support.processes import Processes, clean_environment, free_port, is_listening, open_folder
from tests.support.waiting import until

_CONFIGURATION = """
daemon off; pid nginx.pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
    log_format own '$connection $server_protocol $ssl_session_reused $request_method $request_uri $status';
    access_log access.log own;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    ssl_certificate server.pem; ssl_certificate_key server.pem; ssl_protocols TLSv1.2 TLSv1.3;
    default_type text/html;
    server {{ listen 127.0.0.1:{port} {listen}; root www; {directives} }}
}}
"""


class Logged(NamedTuple):
    connection: str
    protocol: str
    session: str  # "r" if it was resumed
    method: str
    path: str
    status: str


class Nginx:
    def __init__(self, folder, authority, directives, listen):
        self.port, self.root, self._folder = free_port(), folder / "www", folder
        self._scheme = "https" if "ssl" in listen else "http"
        self.root.mkdir()
        authority.issue_cert("127.0.0.1", "localhost").private_key_and_cert_chain_pem.write_to_path(
            folder / "server.pem"
        )
        (folder / "nginx.conf").write_text(_CONFIGURATION.format(port=self.port, listen=listen, directives=directives))
        self._processes = Processes(folder, clean_environment())
        program = debian.packaged("nginx", "/usr/sbin/nginx")
        self._master = self._processes.spawn(program, "-p", folder, "-c", "nginx.conf", "-e", "stderr")
        until(lambda: is_listening(self._master, self.port))

    def url(self, path="/", host="127.0.0.1"):
        return f"{self._scheme}://{host}:{self.port}{path}"

    def log(self, at_least=0):
        """nginx writes a line after it has answered, so this waits for them."""
        file = Path(self._folder, "access.log")
        until(lambda: file.read_text().count("\n") >= at_least)
        return [Logged(*line.split()) for line in file.read_text().splitlines()]

    def reload(self):
        """The old worker sends GOAWAY, and finishes the requests that it has."""
        self._master.send_signal(signal.SIGHUP)

    def close(self):
        self._processes.close()


@contextlib.contextmanager
def running_nginx(authority, directives="", listen="ssl http2"):
    with open_folder() as folder, contextlib.closing(Nginx(folder, authority, directives, listen)) as server:
        yield server
