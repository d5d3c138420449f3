"""Leases due domains and their first URLs, as many as the workers can start, and sends a message for each."""

import math
import uuid
from collections.abc import Callable
from typing import Any

from kombu.exceptions import OperationalError

from models.database import Connection, Database
from models.queries.frontier import ending, leasing
from models.queries.frontier.leasing import NewTurn
from models.queries.scheduling import caps, fleet
from models.settings import get_settings
from tasks import broker, names
from tasks.spider import registry
from tasks.system import clock

_MOST_DOMAIN_QUEUES = 100  # every queue makes each of a worker's reads dearer
_MOST_PER_TICK = 256
_UNCLAIMED_SECONDS = 5.0
_FIRST_URLS = 2
_LOCKED_SECONDS = 2.0  # until the next look at a domain whose due URLs are all held by a user's transaction
_WAKE_SECONDS = 2.0
_MOST_PER_MESSAGE = 16
_SMALL_SITE = 20  # pages so far in this run


class Dispatcher:
    def __init__(
        self, database: Database, publish: Callable[[list[NewTurn]], None], wake: Callable[[], None] = lambda: None
    ) -> None:
        self._database, self._publish, self._wake, self._woken_at = database, publish, wake, -math.inf
        self._own_queues: dict[str, float] = {}  # when each domain last used its own queue

    def dispatch(self) -> None:
        with self._database.short_transaction() as connection:
            crawls = fleet.crawls_with_due_domains(connection)
            capacity = fleet.capacity(connection) if crawls else []
        if any(not served.turns for served in capacity):
            self.wake_workers()
        for served in capacity:
            # A few more than can start, so that a free slot finds a message and a full pool sees that work waits.
            room = min(served.slots + max(2, served.slots // 4) - served.turns, _MOST_PER_TICK)
            if room > 0:
                with self._database.short_transaction() as connection:
                    started = self._lease(connection, crawls, room, served.queue, served.turns)
                if started:
                    self._publish(started)  # after the commit, so that no message outruns its turn

    def wake_workers(self) -> None:
        if clock.now() - self._woken_at > _WAKE_SECONDS:
            self._woken_at = clock.now()
            self._wake()

    def _lease(self, connection: Connection, crawls: Any, room: int, queue: str | None, held: int) -> list[NewTurn]:
        able = {crawl.name: _workers_with_spider(crawl, queue) for crawl in crawls}
        crawls = [crawl for crawl in crawls if any(able[crawl.name])]
        rare = {
            c.name: names.SPIDER_QUEUE_PREFIX + _spider_key(c) for c in crawls if c.one_process or not all(able[c.name])
        }
        allowances = caps.lock_allowances(connection, {crawl.name for crawl in crawls if crawl.capped}, clock.now)
        shares = [
            {"name": c.name, "held": c.held, "room": _room_within(allowances.get(c.name), c.unclaimed, room)}
            for c in crawls
        ]
        due = leasing.lock_due_domains(connection, shares, room, queue)
        if not due:
            return []
        self._retire_idle_queues()
        # A message costs more than a small site does. Each carries a small part of all turns, to keep workers even.
        most = 1 if get_settings().turn_rate_limit else max(1, min((held + len(due)) // 32, _MOST_PER_MESSAGE))
        wanted = []
        for crawl, domain, pages in due:
            per_message = most if pages < _SMALL_SITE else 1
            chosen = queue or rare.get(crawl) or self._queue_for(domain, is_shared=per_message > 1)
            wanted.append(NewTurn(crawl, domain, str(uuid.uuid4()), chosen, per_message))
        seconds = min(_UNCLAIMED_SECONDS, get_settings().lease_seconds)
        started = leasing.start_turns(connection, wanted, queue is not None, seconds)
        leasing.release_due_urls(connection, [(turn.crawl, turn.domain) for turn in started])
        wants = [leasing.Want(t.crawl, t.domain, t.token, 1 if t.crawl in allowances else _FIRST_URLS) for t in started]
        leased = leasing.lease_urls(connection, wants)
        # A wake-up can outlive its URLs. Ending the turn here corrects the backlog without a message.
        ending.end(connection, [turn.domain for turn in started if not leased[turn.token]], put_off=_LOCKED_SECONDS)
        return [turn for turn in started if leased[turn.token]]

    def _retire_idle_queues(self) -> None:
        oldest = clock.now() - names.QUEUE_IDLE_SECONDS
        self._own_queues = {domain: used_at for domain, used_at in self._own_queues.items() if used_at > oldest}

    def _queue_for(self, domain: str, *, is_shared: bool) -> str:
        own = names.DOMAIN_QUEUE_PREFIX + domain
        is_shared |= len(self._own_queues) >= _MOST_DOMAIN_QUEUES or len(own.encode()) > broker.LONGEST_QUEUE_NAME
        if is_shared and domain not in self._own_queues:
            return names.shared_queue(domain)
        self._own_queues[domain] = clock.now()
        return own


def _workers_with_spider(crawl: Any, queue: str | None) -> list[bool]:
    """For each worker that serves the queue, whether it can run the crawl."""
    if crawl.spider is None:
        return [True]
    return [bool(has) for queues, has in crawl.workers or () if queue in (queues or [None])]


def _spider_key(crawl: Any) -> str:
    if crawl.one_process:
        return registry.host_key(crawl.name)
    key = registry.crawl_key(crawl.name)
    return key if get_settings().is_local and registry.read(key) else str(crawl.spider)


def _room_within(allowance: caps.Allowance | None, unclaimed: int, room: int) -> int:
    if allowance is None:
        return room
    slots = allowance.time_slots_left()
    # Turns that are about to start will ask for time slots too.
    limits = (room, allowance.pages, allowance.threads, None if slots is None else slots - unclaimed)
    return max(0, min(limit for limit in limits if limit is not None))


def _messages(turns: list[NewTurn]) -> list[list[NewTurn]]:
    messages: list[list[NewTurn]] = []
    filling: dict[tuple[str, int], list[NewTurn]] = {}
    for turn in turns:
        if not 0 < len(filling.get(kind := (turn.queue, turn.per_message), ())) < turn.per_message:
            filling[kind] = []
            messages.append(filling[kind])
        filling[kind].append(turn)
    return messages


class Publisher:
    def __init__(self, app: Any) -> None:
        self._app = app
        self._connect()
        self.errors = (OperationalError, *self._broker.connection_errors, *self._broker.channel_errors)

    def publish(self, started: list[NewTurn]) -> None:
        """A turn whose message is lost expires unclaimed, so nothing is retried here."""
        try:
            self._broker.ensure_connection(max_retries=0)
            producer = self._app.amqp.Producer(self._broker, auto_declare=False)
            with producer.batch():
                for turns in _messages(started):
                    self._send(producer, *turns)
        except self.errors:
            self._reconnect()
            raise

    def wake_workers(self) -> None:
        """Idle ones look at Postgres seldom. Celery's own broadcast would retry for good while the broker is down."""
        try:
            self._broker.ensure_connection(max_retries=0)
            command, exchange = {"method": names.WAKE_COMMAND, "arguments": {}}, self._app.control.mailbox.exchange
            self._app.amqp.Producer(self._broker, exchange).publish(command, serializer="json")
        except self.errors:
            self._reconnect()

    def _send(self, producer: Any, turn: NewTurn, *more: NewTurn) -> None:
        """Celery's own message, without the routing of `send_task`, which would double its cost.

        More turns go in a header, which an older worker ignores. They then expire and are sent again.
        """
        message = self._app.amqp.create_task_message(
            str(uuid.uuid4()),
            names.TURN_TASK,
            (turn.domain, turn.token),
            argsrepr=" ".join(one.domain for one in (turn, *more)),
            kwargsrepr="{}",
            ignore_result=True,
        )
        message.headers[names.MORE_TURNS] = [(one.domain, one.token) for one in more]
        self._declarer.declare(turn.queue)
        producer.publish(
            message.body, turn.queue, "transient", headers=message.headers, serializer="json", **message.properties
        )

    def _connect(self) -> None:
        self._broker = self._app.connection_for_write()
        self._declarer = broker.QueueDeclarer(self._broker)

    def _reconnect(self) -> None:
        self._broker.collect()
        self._connect()

    def broker_load(self) -> dict[str, float]:
        try:
            return {"up": 1, **broker.load(self._broker.ensure_connection(max_retries=0))}
        except self.errors:
            self._reconnect()
            return {"up": 0}
