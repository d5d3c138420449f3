"""The words that commands and the supervisor exchange."""

from enum import StrEnum


class Request(StrEnum):
    DATABASE = "database"  # Postgres alone, so that looking at a crawl does not resume it
    CRAWLERS = "crawlers"
    SERVE = "serve"  # everything, while the command is connected
    KEEP = "keep"  # everything, until DOWN
    LEAVE = "leave"
    DOWN = "down"


class Answer(StrEnum):
    READY = "ready"
    STOPPING = "stopping"  # the connection closes when it has
    ERROR = "error"  # followed by the message
