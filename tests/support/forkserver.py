"""Starts commands from a process that has already imported their libraries.

Those imports take most of the time of a `celery` or `pgcrawl` command, and the tests run hundreds of them. Each
command is still a process of its own, which runs the installed script and imports all of pgcrawl's own code.
"""

import contextlib
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# None of these may act on the environment when it is imported, because each command has its own.
LIBRARIES = """
    ada_url alembic.command alembic.config celery.app.amqp celery.apps.beat celery.apps.worker celery.bin.celery
    celery.worker.autoscale celery.worker.components celery.worker.consumer celery.worker.strategy fastapi
    kombu.transport.redis parsel playwright.async_api psutil psycopg pydantic_settings requests
    rich.console rich.progress rich.table selectolax.lexbor sqlalchemy.dialects.postgresql.psycopg typer uvicorn
"""


class Forked:
    """The part of `subprocess.Popen` that the tests use."""

    def __init__(self, args, reports):
        self.args, self.returncode, self._reports = args, None, reports
        self.pid = int(reports.recv(32))

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout=None):
        if self.returncode is None:
            watch = select.poll()
            watch.register(self._reports, select.POLLIN)
            if not watch.poll(timeout and timeout * 1000):
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._reports:
                self.returncode = int(self._reports.recv(32))
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class ForkServer:
    """It starts with its first command, so tests that run none do not wait for it."""

    def __init__(self, environment):
        self._environment, self._server = environment, None

    def accepts(self, environment):
        """Variables like PYTHONPATH take effect only when an interpreter starts."""
        return _for_python(environment) == _for_python(self._environment)

    def _launch(self):
        self._orders, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        # Python remembers whether a standard stream can seek. Pipes cannot, which suits whatever replaces them.
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with theirs:
            self._server = subprocess.Popen(
                [sys.executable, "-P", __file__, str(theirs.fileno())],
                env=self._environment,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                **streams,
            )
        assert self._orders.recv(32) == b"ready", self._server.stdout.read().decode()

    def start(self, command, env, cwd, streams):
        """The command leads a new session. `streams` are the files for its stdin, stdout and stderr."""
        if self._server is None:
            self._launch()
        reports, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            order = json.dumps([command, env, str(cwd)]).encode()
            socket.send_fds(self._orders, [order], [file.fileno() for file in (theirs, *streams)])
        return Forked(command, reports)

    def run(self, command, env, cwd, input, timeout):
        """Like `subprocess.run`, with text through pipes."""
        (reader, stdin), (stdout, first_writer), (stderr, second_writer) = _pipe(), _pipe(), _pipe()
        with reader, first_writer, second_writer:
            process = self.start(command, env, cwd, [reader, first_writer, second_writer])
        with ThreadPoolExecutor(3) as threads:
            threads.submit(_write, stdin, input)
            outputs = [threads.submit(_read, stream) for stream in (stdout, stderr)]
            try:
                process.wait(timeout)
            finally:
                process.kill()
        return subprocess.CompletedProcess(command, process.returncode, *(output.result() for output in outputs))

    def close(self):
        if self._server is not None:
            self._orders.close()
            self._server.communicate()


def _for_python(environment):
    return {name: value for name, value in environment.items() if name.startswith(("PYTHON", "LANG", "LC_"))}


def _pipe():
    reader, writer = os.pipe()
    return os.fdopen(reader), os.fdopen(writer, "w")


def _read(stream):
    with stream:
        return stream.read()


def _write(stream, text):
    with contextlib.suppress(BrokenPipeError), stream:
        stream.write(text)


def _serve(orders):
    """Returns only in a forked process, with the command that it has to run."""
    for library in LIBRARIES.split():
        importlib.import_module(library)
    gc.freeze()
    orders.send(b"ready")
    while True:
        order, descriptors, _, _ = socket.recv_fds(orders, 2**20, 4)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        if not order:
            os._exit(0)
        if os.fork() == 0:
            orders.close()
            return _fork_command(*json.loads(order), *descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def _fork_command(command, environment, folder, reports, *streams):
    """Returns in the command's process. Its parent stays behind to report the exit status."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    if pid := os.fork():
        os.closerange(0, 3)
        with contextlib.suppress(OSError):
            end = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
            os.write(reports, b"%d" % (end.si_status if end.si_code == os.CLD_EXITED else -end.si_status))
            os.read(reports, 1)  # until the test has the status, no other process may get this id
        os.waitpid(pid, 0)
        os._exit(0)
    os.setsid()
    os.write(reports, b"%d" % os.getpid())
    os.close(reports)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    return command


if __name__ == "__main__":
    sys.argv = _serve(socket.socket(fileno=int(sys.argv[1])))
    sys.path.insert(0, str(Path(sys.argv[0]).parent))
    runpy.run_path(sys.argv[0], run_name="__main__")
