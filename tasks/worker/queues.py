"""Follows the queues that beat uses, and takes a message only when its turn can start."""

from collections import deque
from collections.abc import Iterable
from typing import Any

from celery import bootsteps
from kombu.utils.scheduling import round_robin_cycle

from tasks import broker, names
from tasks.system import clock
from tasks.worker.runtime import current_runtime

_SYNC_SECONDS = 0.5
_READ_SECONDS, _IDLE_READ_SECONDS = 0.1, 0.25  # a new subscription takes effect only with the next blocking read
_FEW_QUEUES, _BRIEF_IDLE_SECONDS = 16, 1.0


class RedisReader:
    """kombu reads all the queues in one blocking call, and only has to be told when not to."""

    def __init__(self, consumer: Any) -> None:
        self._channel = channel = consumer.task_consumer.channel
        worker = current_runtime()
        # A read that is under way has to finish, or the message that it popped would be stranded.
        channel.qos.can_consume = lambda: bool(channel._in_poll) or worker.wants_turn()

    def sync(self) -> None:
        self._channel.brpop_timeout = _IDLE_READ_SECONDS if current_runtime().is_idle else _READ_SECONDS

    def stop(self) -> None:
        pass


class AmqpReader:
    """Asks RabbitMQ for one message at a time, from the queues in which Postgres says that turns wait.

    A subscriber would be pushed a message from each of its queues, also while it is full and others are free.
    """

    def __init__(self, consumer: Any) -> None:
        self._hub, self._tasks = consumer.hub, consumer.task_consumer
        self._declarer = broker.QueueDeclarer(consumer.connection)
        self._waiting: deque[str] = deque()
        self._demand: object = None
        self._tasks.consume = lambda *_, **__: None  # it still lists the queues, for Flower
        self._hub.on_tick.add(self._take)

    def _take(self) -> None:
        worker = current_runtime()
        if worker.demand is not self._demand:
            self._demand = worker.demand
            # Those that were known stay ahead, so that no queue starves.
            waiting = dict.fromkeys(worker.demand.waiting_queues)
            self._waiting = deque(dict.fromkeys(name for name in self._waiting if name in waiting) | waiting)
        while self._waiting and worker.wants_turn():
            self._declarer.declare(name := self._waiting.popleft())
            if message := self._tasks.channel.basic_get(name):
                self._waiting.append(name)
                self._tasks._receive_callback(message)

    def sync(self) -> None:
        pass

    def stop(self) -> None:
        self._hub.on_tick.discard(self._take)


class Subscriptions(bootsteps.StartStopStep):
    requires = ("celery.worker.consumer.tasks:Tasks",)

    def __init__(self, consumer: Any, **kwargs: Any) -> None:
        super().__init__(consumer, **kwargs)
        self._timer: Any = None
        self._used_at: dict[str, float] = {}

    def start(self, consumer: Any) -> None:
        worker = current_runtime()
        self._reader = AmqpReader(consumer) if broker.is_amqp(consumer.connection) else RedisReader(consumer)
        self._used_at = {}
        self._timer = consumer.timer.call_repeatedly(_SYNC_SECONDS, self._sync, (consumer,))
        worker.on_new_queues = lambda: consumer.call_soon(self._sync, consumer)
        worker.consuming = True

    def _sync(self, consumer: Any) -> None:
        # Looked up now, since a call that was queued before the broker was lost may run after it is back.
        worker, now, task_consumer = current_runtime(), clock.now(), consumer.task_consumer
        if not worker.consuming:
            return
        self._reader.sync()
        if worker.queues is not None:
            return
        in_use = [name for name in worker.demand.queues if name.startswith(names.FOLLOWED)]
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
        current_runtime().consuming = False
        if self._timer is not None:
            self._reader.stop()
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
