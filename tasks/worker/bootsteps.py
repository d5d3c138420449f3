"""Hooks pgcrawl into a Celery worker's start and stop, and into its reading of queues."""

from collections.abc import Iterable
from typing import Any

from celery import bootsteps, signals
from celery.worker.control import control_command
from kombu.utils.scheduling import round_robin_cycle

from tasks import names
from tasks.fetch import network
from tasks.system import clock, tuning
from tasks.system.service import exit_on_error, exit_unless_database_is_ready
from tasks.telemetry.outlet import unblock_output
from tasks.worker import runtime

_SYNC_SECONDS = 0.5
_READ_SECONDS, _IDLE_READ_SECONDS = 0.1, 0.25  # a new subscription takes effect only with the next blocking read
_FEW_QUEUES, _BRIEF_IDLE_SECONDS = 16, 1.0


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
        tuning.tune_allocator()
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


class Subscriptions(bootsteps.StartStopStep):
    """Follows the domain queues that beat uses, and takes a message only when its turn can start."""

    requires = ("celery.worker.consumer.tasks:Tasks",)

    def __init__(self, consumer: Any, **kwargs: Any) -> None:
        super().__init__(consumer, **kwargs)
        self._timer: Any = None
        self._used_at: dict[str, float] = {}

    def start(self, consumer: Any) -> None:
        worker, channel = runtime.current_runtime(), consumer.task_consumer.channel
        # A read that is under way has to finish, or the message that it popped would be stranded.
        channel.qos.can_consume = lambda: bool(channel._in_poll) or worker.wants_turn()
        self._used_at = {}
        self._timer = consumer.timer.call_repeatedly(_SYNC_SECONDS, self._sync, (consumer,))
        worker.on_new_queues = lambda: consumer.call_soon(self._sync, consumer)
        worker.consuming = True

    def _sync(self, consumer: Any) -> None:
        # Looked up now, since a call that was queued before the broker was lost may run after it is back.
        worker, now, task_consumer = runtime.current_runtime(), clock.now(), consumer.task_consumer
        if not worker.consuming:
            return
        task_consumer.channel.brpop_timeout = _IDLE_READ_SECONDS if worker.is_idle else _READ_SECONDS
        if worker.queues is not None:
            return
        followed = (names.DOMAIN_QUEUE_PREFIX, names.SPIDER_QUEUE_PREFIX)
        in_use = [name for name in worker.demand.queues if name.startswith(followed)]
        if new := [name for name in in_use if name not in self._used_at]:
            for name in new:
                task_consumer.add_queue(names.queue(name))
            task_consumer.consume()
        self._used_at.update(dict.fromkeys(in_use, now))
        # Each queue makes every read dearer, and a crawl of small sites uses each only once.
        patience = names.QUEUE_IDLE_SECONDS if len(self._used_at) <= _FEW_QUEUES else _BRIEF_IDLE_SECONDS
        # Another worker may now host the spider, and this one would only take its turns and give them back.
        spiders = {name for name in self._used_at if name.startswith(names.SPIDER_QUEUE_PREFIX)}
        lost = spiders - {names.SPIDER_QUEUE_PREFIX + key for key in worker.spider_keys}
        for name in [name for name, used_at in self._used_at.items() if now - used_at > patience or name in lost]:
            del self._used_at[name]
            task_consumer.cancel_by_queue(name)

    def stop(self, consumer: Any) -> None:
        runtime.current_runtime().consuming = False
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    shutdown = stop


class SteadyRoundRobin(round_robin_cycle):
    """kombu's own starts from the top with each new subscription, which starves the queues at the end."""

    items: list[str]

    def update(self, it: Iterable[str]) -> None:
        wanted = dict.fromkeys(it)
        kept = dict.fromkeys(name for name in self.items if name in wanted)
        self.items[:] = kept | wanted
