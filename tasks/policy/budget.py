"""A crawl's page and time budgets on one domain. One turn at a time has the domain, so counting here is exact."""

import threading

from models.options import CrawlOptions
from models.reasons import Reason
from tasks.system import clock


class DomainBudget:
    def __init__(self, pages: int, seconds: float) -> None:
        self._pages = pages
        self._began = clock.now() - seconds
        self._reserved = 0
        self._changed = threading.Condition()

    def refusal(self, options: CrawlOptions) -> Reason | None:
        if options.max_pages_per_domain is not None and self._pages >= options.max_pages_per_domain:
            return Reason.MAX_PAGES_PER_DOMAIN
        if options.max_seconds_per_domain is not None and clock.now() - self._began >= options.max_seconds_per_domain:
            return Reason.MAX_SECONDS_PER_DOMAIN
        return None

    def reserve(self, options: CrawlOptions) -> Reason | None:
        """Waits while the last pages are in flight, as they may yet fail. Unless it refuses, `settle` must follow."""
        most = options.max_pages_per_domain
        with self._changed:
            self._changed.wait_for(lambda: most is None or not self._reserved or self._pages + self._reserved < most)
            reason = self.refusal(options)
            self._reserved += reason is None
            return reason

    def settle(self, *, stored: bool) -> None:
        with self._changed:
            self._reserved -= 1
            self._pages += stored
            self._changed.notify_all()
