"""The routes."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import orjson
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

from models.database import DATABASE_ERRORS, Database
from models.errors import PgcrawlError, UsageError
from models.options import CrawlOptions
from models.reasons import ROBOTS_REFUSALS, Reason
from models.schema import REVISION, current_revision
from models.version import VERSION
from pgcrawl.scraping import page, scraper
from pgcrawl.server import dashboard, firecrawl
from pgcrawl.server.auth import CLIENT_LEFT, SCRAPE_PATHS, AccessControl, refusal
from tasks.extract.problems import PROBLEMS
from tasks.system.subprocesses import ProcessPool
from tasks.telemetry.saving import Saver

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
    return Response(orjson.dumps({"success": True, "data": wanted.document(found)}), media_type="application/json")


def _is_database_ready(database: Database) -> bool:
    for _ in range(2):  # the connection may have broken while it was idle
        with contextlib.suppress(*DATABASE_ERRORS), database.transaction() as connection:
            return current_revision(connection) >= REVISION
    return False


@contextlib.asynccontextmanager
async def _saving_counts(_: FastAPI) -> AsyncIterator[None]:
    """It folds them too, since a server needs no beat."""
    saver, over = Saver(Database(), folds=True), threading.Event()

    def save() -> None:
        while not over.wait(0.2):
            saver.save_if_due()
        saver.save()

    (saving := threading.Thread(target=save, daemon=True)).start()
    yield
    over.set()
    saving.join(_GRACE_SECONDS)


def create_app(defaults: CrawlOptions, parsers: ProcessPool, key: str | None, slots: int) -> FastAPI:
    # FastAPI's own pages load their scripts from a CDN.
    app = FastAPI(title="pgcrawl", version=VERSION, docs_url=None, redoc_url=None, lifespan=_saving_counts)
    app.add_middleware(
        AccessControl, key=key, slots=slots, open_paths={"/healthz", "/readyz", "/openapi.json", *dashboard.FILES}
    )
    with_key = [Depends(HTTPBearer(auto_error=False))]  # only for the description: `AccessControl` checks it
    app.include_router(dashboard.file_routes())
    app.include_router(dashboard.data_routes(defaults.allow_networks), dependencies=with_key)
    # A scrape that hangs gives up its slot before its thread.
    scraping, probing, database = ThreadPoolExecutor(2 * slots), ThreadPoolExecutor(1), Database()
    probes: list[asyncio.Future[bool]] = []

    async def scrape(wanted: firecrawl.ScrapeRequest, request: Request) -> Response:
        """Fetch one page, under its site's robots.txt and limits."""
        own = scraper.Scrape(wanted.order(defaults), parsers, hold := request.scope["hold"])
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
        app.post(path, response_model=firecrawl.Scraped, responses=described, dependencies=with_key)(scrape)

    @app.get("/healthz")
    async def health() -> dict[str, str]:
        """The server is running."""
        return {"status": "ok"}

    @app.get("/readyz", response_model=dict[str, str], responses={503: {"model": firecrawl.Refused}})
    async def readiness() -> Response | dict[str, str]:
        """The database answers, and its schema is current."""
        if not probes or probes[0].done():  # anyone may ask, so those who ask together share an answer
            probes[:] = [asyncio.wrap_future(probing.submit(_is_database_ready, database))]
        is_ready = await asyncio.shield(probes[0])
        return {"status": "ok"} if is_ready else refusal(503, "no_database", "the database does not answer")

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        return refusal(400, "bad_request", firecrawl.complaints(list(error.errors())))

    @app.exception_handler(PgcrawlError)
    async def refused(_: Request, error: PgcrawlError) -> Response:
        is_wrong = isinstance(error, UsageError)
        return refusal(400 if is_wrong else 503, "bad_request" if is_wrong else "no_database", str(error))

    @app.exception_handler(HTTPException)
    async def unknown(_: Request, error: HTTPException) -> Response:
        advice = "" if error.status_code == 400 else ": pgcrawl serves /, /metrics, and POST /v2/scrape"
        return refusal(error.status_code, "bad_request", error.detail + advice)

    @app.exception_handler(Exception)
    async def broken(_: Request, __: Exception) -> Response:
        return refusal(500, Reason.INTERNAL_ERROR, "pgcrawl raised an error; the server's log has the traceback")

    return app
