"""The names that beat and workers agree on."""

import zlib

from kombu import Exchange, Queue

TURN_TASK = "tasks.crawl_domain"
WAKE_COMMAND = "pgcrawl_wake"
MORE_TURNS = "more_turns"  # a header with the domain and the token of each further turn in a message
DOMAIN_QUEUE_PREFIX = "domain."
SPIDER_QUEUE_PREFIX = "spider."  # for a spider that only some workers have
FOLLOWED = (DOMAIN_QUEUE_PREFIX, SPIDER_QUEUE_PREFIX)  # workers find these queues by themselves
SHARED_QUEUES = tuple(f"shared.{n}" for n in range(4))
QUEUE_IDLE_SECONDS = 10.0  # after this long without a turn, a domain's own queue is retired


def shared_queue(domain: str) -> str:
    return SHARED_QUEUES[zlib.crc32(domain.encode()) % len(SHARED_QUEUES)]


def queue(name: str) -> Queue:
    """On the nameless exchange, which needs no binding. `QueueDeclarer` declares it, where the broker needs that."""
    return Queue(name, Exchange(""), routing_key=name, no_declare=True)
