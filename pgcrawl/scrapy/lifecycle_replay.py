"""Runs a Scrapy spider over a crawl's stored pages: in one process, from `start` to `close_spider`."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from models.action_results import ActionResults
from models.database import AnyRow, Connection
from models.errors import PgcrawlError
from models.queries.frontier import lifecycle_items
from models.reasons import Reason
from models.records import Items, SpiderNews, StoredBody
from pgcrawl.differences import parsed_items
from pgcrawl.reextract import Replay, lease_of
from tasks.page.callbacks import stored_request
from tasks.spider.lasting import LastingPool
from tasks.spider.log_writer import LogWriter
from tasks.spider.messages import Answer, Call, Downloaded, Launch, Output, Prepared, Purpose, RequestGroup, SpiderError
from tasks.spider.runner import SpiderPool
from tasks.system.bodystore import read_body

_NOT_STORED = Downloaded(None, Reason.NOT_SENT.value, "reextract makes no request")
_FRUITLESS_CALLS = 3  # in a row, before a `start` that has more is taken to be past the stored pages


class LifecycleReplay(Replay):
    _follows_redirects = False  # Scrapy's middleware does

    def _open(self, launch: Launch) -> tuple[SpiderPool, int]:
        launch = launch._replace(settings={"STATS_DUMP": False} | (launch.settings or {}))  # of no real request
        self._lasting, self._own_items = LastingPool(launch, LogWriter(), SpiderNews(), set()), list[Items]()
        self._unfollowed = deque[tuple[AnyRow, Iterable[RequestGroup]]]()
        return self._lasting, 1

    def _follow_from_seeds(self, follow: Callable[[], bool]) -> None:
        for purpose in (Purpose.START, Purpose.IDLE):
            fruitless = 0
            for position in itertools.count():
                self._take(output := self._ask_without_page(Call(purpose, position=position)))
                has_followed = follow()
                fruitless = 0 if has_followed or output.items != b"[]" else fruitless + 1
                if fruitless == _FRUITLESS_CALLS or not (output.has_more or (has_followed and purpose is Purpose.IDLE)):
                    break

    def _end(self) -> None:
        self._own_items.append(self._ask_without_page(Call(Purpose.CLOSE, reason="finished")).items)
        with self._database.transaction() as connection:
            if self._is_dry_run:
                new = [item for items in self._own_items for item in parsed_items(items)]
                self.differences.compare(self._spider.name, lifecycle_items.current(connection, self._crawl), new)
                self.tally.items += len(new)
            else:
                self.tally.items += lifecycle_items.replace(connection, self._crawl, self._own_items)

    def _take(self, output: Output) -> None:
        self._own_items.append(output.items)
        with self._database.transaction() as connection:
            self._claim(connection, self._links.without_page(output.request_groups, 0, self._options))

    def _ask_without_page(self, call: Call) -> Output:
        try:
            output, is_whole = self._ask(call)
        except SpiderError as error:
            raise PgcrawlError(f"the spider failed in its {call.purpose} call:\n{error}") from None
        if output.error:
            raise PgcrawlError(f"the spider failed in its {call.purpose} call:\n{output.error}")
        self._has_gaps |= not is_whole
        return output

    def _ask(self, call: Call) -> tuple[Output, bool]:
        """And whether it did without downloads, which a run does not store."""
        missed: list[Prepared] = []

        def download(wanted: tuple[Prepared, ...]) -> tuple[Downloaded, ...]:
            missed.extend(wanted)
            return (_NOT_STORED,) * len(wanted)

        return self._lasting.finish(self._lasting.call(call), download), not missed

    def _call(
        self, page: AnyRow, body: StoredBody | None, screenshot: bytes | None, actions: ActionResults | None
    ) -> Output | SpiderError | None:
        if body is None:
            self._has_gaps = True
            return None
        headers = {name: value for name, value in page.response_headers.items() if name != "content-encoding"}
        answer = Answer(page.status, headers, read_body(*body), screenshot, actions)
        return self._outcome(page, Call(Purpose.CALLBACK, stored_request(lease_of(page)), answer))

    def _outcome(self, page: AnyRow, call: Call) -> Output | SpiderError | None:
        try:
            output, is_whole = self._ask(call)
        except SpiderError as error:
            return error
        if is_whole and not output.prepared:
            if not output.error:
                return output
        else:
            self.tally.incomplete += 1
            self._has_gaps = True
        self._unfollowed.append((page, output.request_groups))
        return SpiderError(output.error) if is_whole and output.error else None

    def _store(self, connection: Connection, page: AnyRow, outcome: Output | SpiderError | None) -> None:
        """As in a run, the requests of a page count even if its items cannot."""
        super()._store(connection, page, outcome)
        while self._unfollowed:
            parent, groups = self._unfollowed.popleft()
            self._claim(connection, self._links.requests(lease_of(parent), groups, self._options))

    def _without_page(self, rows: Sequence[AnyRow]) -> None:
        """A middleware may have answered a request itself, and an errback may have led to further pages."""
        self._has_gaps |= any(row.errback and row.reason != Reason.NOT_SENT for row in rows)
        for row in rows:
            if row.reason == Reason.NOT_SENT:
                outcome = self._outcome(row, Call(Purpose.PREPARE, stored_request(lease_of(row))))
                with self._database.short_transaction() as connection:
                    self._store(connection, row, outcome)
