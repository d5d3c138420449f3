"""What a URL's last page was: for a 304, and for judging whether the new one differs."""

import logging

from requests import Response

from models.database import DATABASE_ERRORS, Lender, shared_transaction
from models.per_process import per_process
from models.queries.storage import stored
from models.reasons import Reason
from models.records import Change, Lease, Result, items_digest
from tasks.extract.changes import gist
from tasks.fetch.adapter import whole_response
from tasks.fetch.allowance import Hold
from tasks.page.parse import Watchdog
from tasks.page.visit import LastPage
from tasks.politeness.limiter import TurnOver
from tasks.system.bodystore import BodyStoreError, read_body

logger = logging.getLogger(__name__)

_RULED_OUT = (Reason.ROBOTS_DISALLOWED, Reason.EXCLUDED, Reason.NOT_INCLUDED, Reason.OUT_OF_SCOPE, Reason.MAX_DEPTH)
READERS = 3  # connections of their own, so that neither other pages nor permits wait behind a body that is slow to read
_readers = per_process(lambda: Lender(READERS))


class History:
    def __init__(self, crawl: str, domain: str, watchdog: Watchdog) -> None:
        self._crawl, self._domain, self._watchdog = crawl, domain, watchdog

    def last_page(self, lease: Lease, hold: Hold) -> LastPage | None:
        """None if it cannot be had."""
        if lease.previous is None:
            return None
        try:
            with shared_transaction(_readers()) as connection:
                found = stored.response(connection, self._crawl, self._domain, lease.digest, lease.previous.content_id)
            if found is None:
                return None
            body = read_body(found.data, found.location)
        except DATABASE_ERRORS:
            raise TurnOver from None
        except BodyStoreError as error:
            logger.warning("%s, so %s counts as new", error, lease.url)
            return None
        hold.take(len(body))
        return LastPage(whole_response(found.status, found.headers, body), found.links)

    def change(self, result: Result, response: Response, hold: Hold) -> Change | None:
        """For a page that is done. A spider's page has changed if its items have, and any other if its content has."""
        previous, fetch = result.lease.previous, result.fetch
        was_present = previous is not None and previous.is_present
        if fetch is None or not 200 <= response.status_code < 300 or fetch.location:
            return Change.REMOVED if was_present else None
        if previous is None or not was_present:
            return Change.ADDED if fetch.sha256 else None
        if result.items is not None and previous.items_digest is not None:
            return Change.CHANGED if items_digest(result.items) != previous.items_digest else None
        if fetch.sha256 is None:
            return Change.REMOVED  # it is now outside the scope, and only checked
        if fetch.sha256 == previous.sha256:
            return None
        if (last := self.last_page(result.lease, hold)) is None:
            return Change.CHANGED
        with self._watchdog.watching(max(len(response.content), len(last.response.content))):
            old, new = (gist(page.content, page.headers.get("content-type")) for page in (last.response, response))
        return Change.CHANGED if old != new else None


def note_outcome(result: Result) -> None:
    """A failure is no removal, but a page that the crawl's rules now leave out is."""
    previous = result.lease.previous
    if previous and previous.is_present and result.reason in _RULED_OUT:
        result.change = Change.REMOVED
