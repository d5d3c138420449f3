"""Hooks pgcrawl into a Celery worker's start and stop."""

from typing import Any

from celery import bootsteps, signals
from celery.worker.control import control_command

from tasks import names
from tasks.fetch import network
from tasks.system import platforms, tuning
from tasks.system.service import exit_on_error, exit_unless_database_is_ready
from tasks.telemetry.outlet import unblock_output
from tasks.worker import runtime


@control_command(name=names.WAKE_COMMAND, visible=False)  # type: ignore[untyped-decorator]
def wake(_: Any) -> None:
    runtime.current_runtime().wake()


class Runtime(bootsteps.StartStopStep):
    """Starts the threads that serve the turns. They stop last, once the pool has let its turns end."""

    requires = ("celery.worker.components:Pool",)

    def create(self, worker: Any) -> None:
        unblock_output()
        exit_unless_database_is_ready()
        tuning.raise_open_file_limit()
        network.reserve_descriptors()
        platforms.tune_allocator()
        tuning.tune_collector()
        tuning.tune_switching()
        chosen = worker.app.amqp.queues._consume_from
        with exit_on_error():
            self._runtime = runtime.install(worker, None if chosen is None else sorted(chosen))
        signals.worker_shutting_down.connect(self._on_signal, weak=False)

    def _on_signal(self, **_: Any) -> None:
        self._runtime.wind_down()

    def start(self, worker: Any) -> None:
        self._runtime.start()

    def close(self, worker: Any) -> None:
        self._runtime.wind_down()

    def stop(self, worker: Any) -> None:
        self._runtime.stop()

    terminate = stop
