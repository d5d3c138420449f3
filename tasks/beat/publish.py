"""Sends one message for each new turn, on its domain's queue."""

import uuid
from typing import Any

from kombu.exceptions import OperationalError

from models.queries.frontier.leasing import NewTurn
from tasks import names

_LOAD = {
    "memory_bytes": "used_memory",
    "memory_limit_bytes": "maxmemory",
    "clients": "connected_clients",
    "clients_limit": "maxclients",
}


class Publisher:
    def __init__(self, app: Any) -> None:
        self._app = app
        self._broker = app.connection_for_write()
        self.errors = (OperationalError, *self._broker.connection_errors, *self._broker.channel_errors)

    def publish(self, started: list[NewTurn]) -> None:
        """A turn whose message is lost expires unclaimed, so nothing is retried here."""
        try:
            self._broker.ensure_connection(max_retries=0)
            producer = self._app.amqp.Producer(self._broker, auto_declare=False)
            with producer.batch():
                for turn in started:
                    self._send(producer, turn)
        except self.errors:
            self._reconnect()
            raise

    def _send(self, producer: Any, turn: NewTurn) -> None:
        """Celery's own message, without the routing of `send_task`, which would double its cost."""
        message = self._app.amqp.create_task_message(
            str(uuid.uuid4()),
            names.TURN_TASK,
            (turn.domain, turn.token),
            argsrepr=turn.domain,
            kwargsrepr="{}",
            ignore_result=True,
        )
        producer.publish(message.body, turn.queue, headers=message.headers, serializer="json", **message.properties)

    def _reconnect(self) -> None:
        self._broker.collect()
        self._broker = self._app.connection_for_write()

    def broker_load(self) -> dict[str, float]:
        try:
            client = self._broker.ensure_connection(max_retries=0).default_channel.client
            client.ping()
        except self.errors:
            self._reconnect()
            return {"up": 0}
        try:
            info = client.info()
        except self.errors:  # some hosted brokers forbid it
            info = {}
        return {"up": 1} | {ours: info[theirs] for ours, theirs in _LOAD.items() if theirs in info}
