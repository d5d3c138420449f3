"""The browser that a process starts when no node is registered. It ends when idle, or with that process."""

import select
import sys
import time

from models.errors import PgcrawlError
from pgcrawl.browser.node import Address, Limits, Node
from tasks.render.roster import local_node

MOST_TABS = 4
IDLE_SECONDS = 60.0


def main() -> None:
    limits = Limits.here(min(Limits.here().tabs, MOST_TABS))
    try:
        node = Node(local_node()._replace(tabs=limits.tabs), Address(), limits, lambda _: None)

        def is_wanted() -> bool:
            has_lost_parent = select.select([sys.stdin], [], [], 0)[0]
            return not has_lost_parent and time.monotonic() - node.used_at < IDLE_SECONDS

        node.run(is_wanted, drain=False)
    except PgcrawlError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
