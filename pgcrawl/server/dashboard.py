"""The routes of the dashboard and of /metrics."""

import contextlib
import math
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from models.database import Connection
from models.errors import PgcrawlError, UsageError
from models.options import is_rate
from models.queries.admin import crawls
from pgcrawl import controls, why
from pgcrawl.health.objectives import Objective, objectives
from pgcrawl.search import catch_up_and_search
from pgcrawl.server import dashboard_data, metrics
from pgcrawl.server.database_slots import PATIENCE, DatabaseSlots
from pgcrawl.server.policy import Policy
from pgcrawl.server.seeding import add_seeds
from pgcrawl.status import find_crawl
from tasks.system import clock
from tasks.system.subprocesses import ProcessPool

_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
# They hold no data, so they need no key: a browser could not send one for them.
FILES = {"/" if file.suffix == ".html" else f"/static/{file.name}": file for file in sorted(_STATIC.iterdir())}
OPEN_PATHS = set(FILES)
# Whatever a site wrote can never become markup, run, or make the browser load anything.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_OBJECTIVES_KEPT_SECONDS = 10.0
_INDEXING_SECONDS = 2.0
_HITS = 20

Text = Annotated[str, Query(max_length=8192, pattern=r"^[^\x00]*$")]
Storable = Annotated[str, Field(pattern=r"^[^\x00]*$")]  # a pattern also refuses half a surrogate pair


class _Order(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Named(_Order):
    name: Storable


class Seeds(_Order):
    crawl: Storable = "default"
    urls: list[Storable]


class DomainChange(Named):
    """What is left out stays, and a limit of null returns to that of the crawls."""

    rate_limit: Storable | None = None
    concurrency: int | None = Field(default=None, ge=1, le=256)
    paused: bool = False


class _Objectives:
    """They take a sample of the frontier, which is too much to do for every refresh."""

    def __init__(self) -> None:
        self._found: list[Objective] = []
        self._read_at = -math.inf

    def read(self, connection: Connection) -> list[Objective]:
        if clock.now() - self._read_at > _OBJECTIVES_KEPT_SECONDS:
            self._found, self._read_at = objectives(connection), clock.now()
        return self._found


def _change_domain(connection: Connection, change: DomainChange) -> str:
    if (domain := controls.domain_named(change.name)) is None:
        raise UsageError(f"{change.name!r} is not a host name: write it like example.com")
    if change.rate_limit is not None and not is_rate(change.rate_limit):
        raise UsageError(f"{change.rate_limit!r} is not a rate: write it like 5/s, 30/m or 100/h, or 0 for no limit")
    crawls.change_domain(connection, domain, change.model_dump(exclude={"name"}, exclude_unset=True))
    return f"Changed {domain}"


def file_routes() -> APIRouter:
    router = APIRouter(include_in_schema=False)
    headers = {"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-cache"}

    def add(path: str, content: bytes, media_type: str) -> None:
        async def send() -> Response:
            return Response(content, headers=headers, media_type=media_type)

        router.add_api_route(path, send)

    for path, file in FILES.items():
        add(path, file.read_bytes(), _TYPES[file.suffix])
    return router


def data_routes(policy: Policy, parsers: ProcessPool) -> APIRouter:
    # Neither a busy dashboard nor a slow search may keep Prometheus waiting.
    router, slots, searching, measuring, kept = (
        APIRouter(),
        DatabaseSlots(2),
        DatabaseSlots(1),
        DatabaseSlots(1),
        _Objectives(),
    )

    @router.get("/metrics", response_class=Response)
    async def prometheus_metrics() -> Response:
        """The whole fleet's. While the database is away, only `pgcrawl_database_up`."""
        found = None
        with contextlib.suppress(PgcrawlError):
            found = await measuring.ask(lambda connection: metrics.read_metrics(connection, kept.read(connection)))
        return Response(metrics.exposition(found), media_type=metrics.CONTENT_TYPE)

    @router.get("/api/overview")
    async def overview(prefix: Text = "") -> dict[str, Any]:
        """Problems, objectives, crawls, domains, workers and browsers."""
        return await slots.ask(
            lambda c: dashboard_data.overview(c, prefix) | {"objectives": [one._asdict() for one in kept.read(c)]}
        )

    @router.get("/api/charts")
    async def charts(window: Literal["15m", "1h", "1d", "30d"] = "15m") -> dict[str, Any]:
        """Rate, latency and errors over time."""
        return await slots.ask(lambda connection: dashboard_data.charts(connection, dashboard_data.WINDOWS[window]))

    @router.get("/api/why")
    async def history(url: Text) -> dict[str, Any]:
        """What became of a URL in each crawl."""
        found = await slots.ask(lambda connection: why.stories(connection, url))
        return {"stories": [story._asdict() for story in found], "message": None if found else why.in_no_crawl(url)}

    @router.get("/api/search")
    async def search(words: Text) -> dict[str, Any]:
        """Stored pages by their text, best first."""
        found = await searching.run(
            lambda database: catch_up_and_search(database, words, None, _HITS, _INDEXING_SECONDS, patience=PATIENCE)
        )
        return found._asdict()

    @router.post("/api/crawls/pause")
    async def pause(crawl: Named) -> dict[str, str]:
        return {"message": await slots.ask(lambda c: controls.pause(c, find_crawl(c, crawl.name)))}

    @router.post("/api/crawls/resume")
    async def resume(crawl: Named) -> dict[str, str]:
        return {"message": await slots.ask(lambda c: controls.resume(c, find_crawl(c, crawl.name)))}

    @router.post("/api/seeds")
    async def seeds(given: Seeds) -> dict[str, str]:
        """A URL that the crawl has already is merged with it."""
        added = await slots.ask(lambda connection: add_seeds(connection, given.crawl, given.urls, policy))
        return {"message": f"Added {added:,} seed{'' if added == 1 else 's'} to {given.crawl}"}

    @router.post("/api/domains")
    async def change_domain(change: DomainChange) -> dict[str, str]:
        """For every crawl, and at once."""
        return {"message": await slots.ask(lambda connection: _change_domain(connection, change))}

    return router
