"""What differs between the brokers: Redis or Valkey, and RabbitMQ."""

import re
import ssl
from typing import Any
from urllib.parse import urlencode, urlsplit

from cachetools import TTLCache
from requests.utils import DEFAULT_CA_BUNDLE_PATH

from models.settings import get_settings
from tasks import names

LONGEST_QUEUE_NAME = 255  # in bytes, in AMQP

_CONNECT_SECONDS, _ANSWER_SECONDS = 5, 10
_DECLARE_EVERY = 30.0
# Leases send a turn again, so a message that waits for long is of no use. A retired queue goes by itself.
_QUEUE_ARGUMENTS = {"x-message-ttl": 60_000, "x-expires": 300_000}
_REDIS_LOAD = {
    "memory_bytes": "used_memory",
    "memory_limit_bytes": "maxmemory",
    "clients": "connected_clients",
    "clients_limit": "maxclients",
}


def with_private_ca(url: str) -> str:
    """Any `ssl_` parameter in a Redis URL makes kombu drop all other TLS settings, so the authority joins them."""
    private_ca = get_settings().ca_bundle
    if private_ca and url.startswith("rediss://") and re.search("[?&]ssl_", url) and "ssl_ca_certs=" not in url:
        return f"{url}&{urlencode({'ssl_ca_certs': private_ca})}"
    return url


def celery_settings(url: str) -> dict[str, Any]:
    """kombu checks no certificate unless it is told to."""
    scheme, private_ca = url.partition("://")[0], get_settings().ca_bundle
    options: dict[str, Any]
    tls: dict[str, Any]
    if "amqp" in scheme:
        options = {"read_timeout": _ANSWER_SECONDS, "write_timeout": _ANSWER_SECONDS}
        authorities = {
            "cafile": DEFAULT_CA_BUNDLE_PATH,
            "capath": ssl.get_default_verify_paths().capath,
            "cadata": private_ca and private_ca.read_text("ascii", "ignore"),
        }
        # Among several URLs, kombu fills in the host that it has chosen. It would turn `localhost` into an address.
        host = None if ";" in url else urlsplit(url).hostname
        tls = {"context": {"check_hostname": True, **authorities}, "server_hostname": host}
    else:
        options = {
            # Leases recover work. Celery's own redelivery would only make a worker die with its broker.
            "ack_emulation": False,
            "priority_steps": [0],
            "queue_order_strategy": "tasks.worker.queues:SteadyRoundRobin",
            "polling_interval": 0.1,  # until `RedisReader` sets it
            "socket_connect_timeout": _CONNECT_SECONDS,
            "socket_timeout": _ANSWER_SECONDS,
        }
        tls = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True, "ssl_ca_certs": private_ca}
    return {"broker_transport_options": options, "broker_use_ssl": scheme in ("rediss", "amqps") and tls}


def is_amqp(connection: Any) -> bool:
    return bool(connection.transport.driver_type == "amqp")


class QueueDeclarer:
    """For one connection. RabbitMQ drops a message for a queue that does not exist, and Redis needs nothing."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._declared: TTLCache[str, bool] = TTLCache(1000, _DECLARE_EVERY)

    def declare(self, name: str) -> None:
        if is_amqp(self._connection) and name not in self._declared:
            # RabbitMQ 4 deprecates shared queues that are not durable. The messages stay transient.
            channel = self._connection.default_channel
            # Celery declares the queues of `-Q` itself, and the arguments have to agree.
            arguments = _QUEUE_ARGUMENTS if name.startswith(names.FOLLOWED) or name in names.SHARED_QUEUES else None
            channel.queue_declare(name, durable=True, auto_delete=False, arguments=arguments)
            self._declared[name] = True


def load(connection: Any) -> dict[str, float]:
    """Raises if the broker does not answer. AMQP has no way to ask for its memory and clients."""
    channel = connection.default_channel
    if is_amqp(connection):
        channel.exchange_declare("amq.direct", "direct", passive=True)
        return {}
    channel.client.ping()
    try:
        info = channel.client.info()
    except connection.channel_errors:  # some hosted brokers forbid it
        return {}
    return {ours: info[theirs] for ours, theirs in _REDIS_LOAD.items() if theirs in info}
