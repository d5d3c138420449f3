"""The routes."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

from models.database import DATABASE_ERRORS, Database
from models.errors import PgcrawlError, UsageError
from models.reasons import Reason
from models.schema import REVISION, current_revision
from models.version import VERSION
from pgcrawl.server import dashboard, firecrawl, scrape_routes
from pgcrawl.server.auth import AccessControl, refusal
from pgcrawl.server.database_slots import DatabaseSlots
from pgcrawl.server.jobs import job_routes, watching
from pgcrawl.server.jobs.keeper import JobKeeper
from pgcrawl.server.jobs.lifetime import JobRefused
from pgcrawl.server.policy import Policy
from tasks.system.subprocesses import ProcessPool
from tasks.telemetry.saving import Saver

_SAVING_SECONDS = 2.0


def _is_database_ready(database: Database) -> bool:
    for _ in range(2):  # the connection may have broken while it was idle
        with contextlib.suppress(*DATABASE_ERRORS), database.transaction() as connection:
            return current_revision(connection) >= REVISION
    return False


@contextlib.contextmanager
def _saving_counts() -> Iterator[None]:
    """It folds them too, since a server needs no beat."""
    saver, over = Saver(Database(), folds=True), threading.Event()

    def save() -> None:
        while not over.wait(0.2):
            saver.save_if_due()
        saver.save()

    (saving := threading.Thread(target=save, daemon=True)).start()
    yield
    over.set()
    saving.join(_SAVING_SECONDS)


def create_app(policy: Policy, parsers: ProcessPool, key: str | None, slots: int) -> FastAPI:
    keeper, for_jobs = JobKeeper(policy), DatabaseSlots(4)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with _saving_counts(), keeper.running():
            yield

    # FastAPI's own pages load their scripts from a CDN.
    app = FastAPI(title="pgcrawl", version=VERSION, docs_url=None, redoc_url=None, lifespan=lifespan)
    app.add_middleware(
        AccessControl, key=key, slots=slots, open_paths={"/healthz", "/readyz", "/openapi.json", *dashboard.OPEN_PATHS}
    )
    with_key = [Depends(HTTPBearer(auto_error=False))]  # only for the description: `AccessControl` checks it
    app.include_router(dashboard.file_routes())
    app.include_router(dashboard.data_routes(policy, parsers), dependencies=with_key)
    app.include_router(scrape_routes.routes(policy, parsers, slots), dependencies=with_key)
    app.include_router(job_routes.routes(policy, keeper, for_jobs), dependencies=with_key)
    app.include_router(watching.routes(for_jobs, key))
    probing, database = ThreadPoolExecutor(1), Database()
    probes: list[asyncio.Future[bool]] = []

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

    @app.exception_handler(JobRefused)
    async def not_for_this_job(_: Request, error: JobRefused) -> Response:
        answer = refusal(error.status, error.code, str(error))
        answer.headers.update({"Retry-After": "10"} if error.status == 429 else {})
        return answer

    @app.exception_handler(HTTPException)
    async def unknown(_: Request, error: HTTPException) -> Response:
        advice = "" if error.status_code == 400 else ": /openapi.json lists what pgcrawl serves"
        return refusal(error.status_code, "bad_request", error.detail + advice)

    @app.exception_handler(Exception)
    async def broken(_: Request, __: Exception) -> Response:
        return refusal(500, Reason.INTERNAL_ERROR, "pgcrawl raised an error; the server's log has the traceback")

    return app
