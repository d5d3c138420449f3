"""Finding the rows that a commit would have to wait for, because another transaction holds them."""

from sqlalchemy import text

from models.database import WAIT_FOR_LOCKS, patience_ms, to_json
from models.pipeline import Executor
from models.queries.frontier.commit import IS_REACHED
from models.records import Link

_IS_GIVEN = "(crawl, domain, digest) = (l.crawl, l.domain, l.digest::uuid)"
_HELD_BY_OTHERS = f"""
    SELECT l.crawl, l.digest FROM json_to_recordset(:urls) AS l(
        crawl text, domain text, digest text, parent text, reason text, callback text, errback text, meta text)
    WHERE CASE WHEN (SELECT {{is_needed}} FROM frontier WHERE {_IS_GIVEN})
               THEN (SELECT 1 FROM frontier WHERE {_IS_GIVEN} FOR UPDATE SKIP LOCKED) IS NULL END
"""
_OF_RESULTS = text(_HELD_BY_OTHERS.format(is_needed="true"))
_OF_REQUESTS = text(_HELD_BY_OTHERS.format(is_needed=f"coalesce(l.reason, 'deferred') = 'deferred' AND {IS_REACHED}"))


def lock_or_list(connection: Executor, results: list[dict[str, str]], requests: list[Link]) -> set[tuple[str, str]]:
    """Locks the rows that results and spiders' requests will change, and returns the crawl and digest of the others.

    Whatever the transaction waits for after that is our own, so it may wait for as long as any other.
    """
    connection.execute(WAIT_FOR_LOCKS, {"milliseconds": patience_ms()})
    asked = [(_OF_RESULTS, results), (_OF_REQUESTS, requests)]
    answers = [connection.execute(statement, {"urls": to_json(urls)}) for statement, urls in asked if urls]
    return {(crawl, digest) for answer in answers for crawl, digest in answer.all()}
