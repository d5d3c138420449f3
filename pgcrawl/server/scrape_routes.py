"""The routes that fetch while the client waits."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC
from typing import Any

import orjson
from fastapi import APIRouter, Request, Response

from models.errors import PgcrawlError
from models.reasons import ROBOTS_REFUSALS, Reason
from pgcrawl.scraping import page, scraper
from pgcrawl.scraping.recent import Recent, recent_page
from pgcrawl.server import firecrawl, firecrawl_map
from pgcrawl.server.auth import CLIENT_LEFT, MAP_PATHS, SCRAPE_PATHS, refusal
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


def _answer(work: Callable[[], dict[str, Any]]) -> Response:
    try:
        values = work()
    except page.ScrapeError as error:
        status = next((status for status, reasons in _STATUSES.items() if error.reason in reasons), 500)
        return refusal(status, error.reason, str(error), max(error.retry_after, 1))
    except PgcrawlError:
        return refusal(503, "no_database", "the database does not answer")
    return Response(orjson.dumps({"success": True, **values}), media_type="application/json")


def _document(wanted: firecrawl.ScrapeRequest, scrape: scraper.Scrape, stored: Recent | None) -> dict[str, Any]:
    try:
        document = wanted.document(stored.page if stored else scrape.run(), wanted.url)
    except page.ScrapeError as error:
        if wanted.skip_tls_verification and error.reason == Reason.TLS_ERROR:
            raise page.ScrapeError(error.reason, f"{error.detail}; skipTlsVerification has no effect here") from None
        raise
    metadata = document["metadata"]
    metadata.pop("cachedAt", None)  # a page's own meta tag may have any name
    metadata["cacheState"] = "hit" if stored else "miss"
    if stored:
        metadata["cachedAt"] = stored.fetched_at.astimezone(UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
    return document


def routes(policy: Policy, parsers: ProcessPool, slots: int) -> APIRouter:
    # A scrape that hangs gives up its slot before its thread.
    router, scraping = APIRouter(), ThreadPoolExecutor(2 * slots)

    async def in_time(
        request: Request, own: scraper.Scrape, milliseconds: int, values: Callable[[], dict[str, Any]]
    ) -> Response:
        work, hang_up = asyncio.wrap_future(scraping.submit(_answer, values)), asyncio.ensure_future(request.receive())
        try:
            either: list[asyncio.Future[Any]] = [work, hang_up]
            await asyncio.wait(
                either, timeout=milliseconds / 1000 + _GRACE_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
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
                work.add_done_callback(lambda _: request.scope["hold"].release())

    async def scrape(wanted: firecrawl.ScrapeRequest, request: Request) -> Response:
        """Fetch one page, under its site's robots.txt and limits."""
        own = scraper.Scrape(order := wanted.order(policy.for_scrapes), parsers, hold := request.scope["hold"])

        def values() -> dict[str, Any]:
            return {"data": _document(wanted, own, recent_page(order, wanted.max_age, parsers, hold))}

        return await in_time(request, own, wanted.timeout, values)

    async def map_site(wanted: firecrawl_map.MapRequest, request: Request) -> Response:
        """List a site's URLs, from its sitemaps and the links of a few pages."""
        own, is_v1 = wanted.mapper(policy.for_scrapes, parsers), request.scope["path"].startswith("/v1/")

        def values() -> dict[str, Any]:
            links, warning = own.map()
            listed = [link.url if is_v1 else firecrawl_map.described(link) for link in links]
            return {"links": listed, "warning": warning} if warning else {"links": listed}

        return await in_time(request, own, wanted.timeout, values)

    described: Any = {status: {"model": firecrawl.Refused, "description": text} for status, text in _MEANINGS.items()}
    for path in SCRAPE_PATHS:
        router.post(path, response_model=firecrawl.Scraped, responses=described)(scrape)
    for path, reply in zip(MAP_PATHS, (firecrawl_map.Mapped, firecrawl_map.MappedV1), strict=True):
        router.post(path, response_model=reply, responses=described)(map_site)
    return router
