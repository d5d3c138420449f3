"""The order in which a worker reads its queues."""

from collections.abc import Iterable

from kombu.utils.scheduling import round_robin_cycle


class SteadyRoundRobin(round_robin_cycle):
    """kombu's own starts from the top with each new subscription, which starves the queues at the end."""

    items: list[str]

    def update(self, it: Iterable[str]) -> None:
        wanted = dict.fromkeys(it)
        kept = dict.fromkeys(name for name in self.items if name in wanted)
        self.items[:] = kept | wanted
