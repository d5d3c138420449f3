"""The routes that fetch while the client waits."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import orjson
from fastapi import APIRouter, Request, Response

from models.errors import PgcrawlError
from models.reasons import ROBOTS_REFUSALS, Reason
from pgcrawl.scraping import page, scraper
from pgcrawl.server import firecrawl
from pgcrawl.server.auth import CLIENT_LEFT, SCRAPE_PATHS, refusal
from pgcrawl.server.policy import Policy
from tasks.extract.problems import PROBLEMS
from tasks.system.subprocesses import ProcessPool

_GRACE_SECONDS = 2.0  # a scrape ends itself at its timeout, unless it hangs in a call that cannot be broken off
# Any other failure of the site is a 500, as in Firecrawl, whose client would repeat a 502 at once.
_STATUSES = {
    403: (*ROBOTS_REFUSALS, Reason.ADDRESS_REFUSED, page.PAUSED),
    408: (Reason.TIMEOUT, Reason.RENDER_TIMEOUT),
    422: (Reason.TOO_LARGE, *PROBLEMS),
    503: (page.BUSY, Reason.NO_BROWSER),
}
_MEANINGS = {
    400: "An option is wrong or not supported",
    401: "The key is missing or wrong",
    403: "robots.txt, the address guard or a paused domain forbids the URL",
    408: "The page did not arrive within `timeout`",
    413: "The request is too large",
    415: "The request is not JSON",
    422: "The page is too large, or gives no text",
    500: "The site could not be reached, or its page could not be read",
    503: "No slot, browser or database, or no room in the domain's limits. See Retry-After",
}


def _answer(wanted: firecrawl.ScrapeRequest, scrape: scraper.Scrape) -> Response:
    try:
        found = scrape.run()
    except page.ScrapeError as error:
        status = next((status for status, reasons in _STATUSES.items() if error.reason in reasons), 500)
        return refusal(status, error.reason, str(error), max(error.retry_after, 1))
    except PgcrawlError:
        return refusal(503, "no_database", "the database does not answer")
    return Response(
        orjson.dumps({"success": True, "data": wanted.document(found, wanted.url)}), media_type="application/json"
    )


def routes(policy: Policy, parsers: ProcessPool, slots: int) -> APIRouter:
    # A scrape that hangs gives up its slot before its thread.
    router, scraping = APIRouter(), ThreadPoolExecutor(2 * slots)

    async def scrape(wanted: firecrawl.ScrapeRequest, request: Request) -> Response:
        """Fetch one page, under its site's robots.txt and limits."""
        own = scraper.Scrape(wanted.order(policy.for_scrapes), parsers, hold := request.scope["hold"])
        work, hang_up = (
            asyncio.wrap_future(scraping.submit(_answer, wanted, own)),
            asyncio.ensure_future(request.receive()),
        )
        try:
            seconds = wanted.timeout / 1000 + _GRACE_SECONDS
            either: list[asyncio.Future[Any]] = [work, hang_up]
            await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                return work.result()
            own.call_off()
            if not hang_up.done():
                return refusal(408, Reason.TIMEOUT, "the database or the name server did not answer in time")
            await asyncio.wait([work], timeout=_GRACE_SECONDS)  # so that clients who leave cannot pile work up
            return Response(status_code=CLIENT_LEFT)
        finally:
            hang_up.cancel()
            if not work.done():
                work.add_done_callback(lambda _: hold.release())

    described: Any = {status: {"model": firecrawl.Refused, "description": text} for status, text in _MEANINGS.items()}
    for path in SCRAPE_PATHS:
        router.post(path, response_model=firecrawl.Scraped, responses=described)(scrape)
    return router
