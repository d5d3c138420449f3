"""The dashboard's files, the routes that fill its lists, and /metrics."""

import contextlib
import math
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic import TypeAdapter

from models.database import Connection, Database, row_dict
from models.errors import PgcrawlError
from models.queries.reporting import browsing
from models.queries.storage.full_text import Place
from pgcrawl import controls, why
from pgcrawl.export.destination import FORMATS, is_installed
from pgcrawl.export.fields import ALL_FIELDS, DEFAULT_FIELDS
from pgcrawl.health.objectives import Objective, objectives
from pgcrawl.search import catch_up_and_search
from pgcrawl.server import dashboard_data, export_routes, metrics, orders, page_routes, replies
from pgcrawl.server.dashboard_data import Text, packed, unpacked
from pgcrawl.server.database_slots import PATIENCE, DatabaseSlots
from pgcrawl.server.policy import Policy
from tasks.system import clock
from tasks.system.subprocesses import ProcessPool

_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".svg": "image/svg+xml"}
_TYPES |= dict.fromkeys((".js", ".mjs"), "text/javascript")
# They hold no data, so they need no key: a browser could not send one for them.
FILES = {
    "/" if file.suffix == ".html" else f"/static/{file.relative_to(_STATIC).as_posix()}": file
    for file in sorted(_STATIC.rglob("*"))
    if file.suffix in _TYPES
}
OPEN_PATHS = {*FILES, export_routes.LINK_PATH}  # a download's link has a ticket instead
# Whatever a site wrote can never become markup, run, or make the browser load anything.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_OBJECTIVES_KEPT_SECONDS = 10.0
_INDEXING_SECONDS = 2.0
_SEARCH_PLACE = TypeAdapter(Place)

Limit = Annotated[int, Query(ge=1, le=200)]
Status = Annotated[str | None, Query(pattern=r"^[1-9]([0-9][0-9]|xx)$", description="Like 404, or 4xx.")]


class _Objectives:
    """They take a sample of the frontier, which is too much to do for every refresh."""

    def __init__(self) -> None:
        self._found: list[Objective] = []
        self._read_at = -math.inf

    def read(self, connection: Connection) -> list[Objective]:
        if clock.now() - self._read_at > _OBJECTIVES_KEPT_SECONDS:
            self._found, self._read_at = objectives(connection), clock.now()
        return self._found


def _statuses(status: str) -> range:
    return range(int(status.replace("x", "0")), int(status.replace("x", "9")) + 1)


def _search(database: Database, words: str, crawl: str, after: str, limit: int) -> dict[str, Any]:
    if crawl:
        with database.transaction() as connection:
            dashboard_data.crawl_named(connection, crawl)
    place, indexing = unpacked(after, _SEARCH_PLACE), 0 if after else _INDEXING_SECONDS
    hits, waiting = catch_up_and_search(
        database, words, crawl or None, limit + 1, indexing, patience=PATIENCE, after=place
    )
    onward = packed([hits[limit - 1][name] for name in Place._fields]) if len(hits) > limit else None
    return {"hits": hits[:limit], "not_indexed": waiting, "next": onward}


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
    router = APIRouter(responses=replies.REFUSALS)
    for part in (_list_routes(policy), page_routes.routes(parsers), orders.routes(policy), export_routes.routes()):
        router.include_router(part)
    return router


def _list_routes(policy: Policy) -> APIRouter:
    # Neither a busy dashboard nor a slow search may keep Prometheus waiting.
    slots, searching, measuring = DatabaseSlots(2), DatabaseSlots(1), DatabaseSlots(1)
    router, kept = APIRouter(), _Objectives()

    @router.get("/metrics", response_class=Response)
    async def prometheus_metrics() -> Response:
        """The whole fleet's. While the database is away, only `pgcrawl_database_up`."""
        found = None
        with contextlib.suppress(PgcrawlError):
            found = await measuring.ask(lambda connection: metrics.read_metrics(connection, kept.read(connection)))
        return Response(metrics.exposition(found), media_type=metrics.CONTENT_TYPE)

    @router.get("/api/overview", response_model=replies.Overview)
    async def overview(prefix: Text = "") -> Any:
        """Problems, objectives, workers and browsers, and the busiest crawls and domains."""
        return await slots.ask(lambda connection: dashboard_data.overview(connection, prefix, kept.read(connection)))

    @router.get("/api/charts", response_model=replies.Charts)
    async def charts(window: Literal["15m", "1h", "1d", "30d"] = "15m") -> Any:
        """Rate, latency and errors over time."""
        return await slots.ask(lambda connection: dashboard_data.charts(connection, dashboard_data.WINDOWS[window]))

    @router.get("/api/choices", response_model=replies.Choices)
    async def choices() -> Any:
        """A new crawl's settings on this server, and what can be exported."""
        return {
            "defaults": dashboard_data.settings_of(policy.defaults),
            "formats": {name: is_installed(name) for name in FORMATS},
            "fields": ALL_FIELDS,
            "default_fields": DEFAULT_FIELDS,
        }

    @router.get("/api/crawls", response_model=replies.Crawls)
    async def crawl_list(
        contains: Text = "",
        state: Literal["running", "paused", "finished", "cancelled"] | None = None,
        after: Text = "",
        limit: Limit = 25,
    ) -> Any:
        """The newest first."""
        return await slots.ask(lambda connection: dashboard_data.crawl_list(connection, contains, state, after, limit))

    @router.get("/api/crawl", response_model=replies.CrawlDetails)
    async def crawl_details(name: Text) -> Any:
        return await slots.ask(lambda connection: dashboard_data.crawl_details(connection, name))

    @router.get("/api/urls", response_model=replies.Urls)
    async def url_list(
        crawl: Text,
        state: Literal["pending", "leased", "done", "failed", "skipped"] | None = None,
        status: Status = None,
        reason: Text = "",
        contains: Text = "",
        after: Text = "",
        limit: Limit = 50,
    ) -> Any:
        """A crawl's URLs. The status is that of the last request."""
        wanted = browsing.UrlFilter(crawl, state, reason or None, _statuses(status) if status else None, contains)
        return await slots.ask(lambda connection: dashboard_data.url_list(connection, wanted, after, limit))

    @router.get("/api/domains", response_model=replies.SavedDomains)
    async def saved_domains(prefix: Text = "", after: Text = "", limit: Limit = 50) -> Any:
        """Those that have a limit of their own or are paused, by name."""
        start = controls.domain_named(prefix) if "/" in prefix or not prefix.isascii() else prefix.lower()
        rows = await slots.ask(lambda c: browsing.saved_domains(c, start or prefix, after, limit + 1))
        return {"domains": list(map(row_dict, rows[:limit])), "next": rows[limit - 1].name if rows[limit:] else None}

    @router.get("/api/why", response_model=replies.History)
    async def history(url: Text, crawl: Text = "") -> Any:
        """What became of a URL in each crawl, or in one."""
        found = await slots.ask(lambda connection: why.stories(connection, url, crawl or None))
        missing = f"{url} is not in {crawl}: it is not a seed, and no fetched page links to it"
        message = None if found else missing if crawl else why.in_no_crawl(url)
        return {"stories": [story._asdict() for story in found], "message": message}

    @router.get("/api/search", response_model=replies.Hits)
    async def search(words: Text, crawl: Text = "", after: Text = "", limit: Limit = 20) -> Any:
        """Stored pages by their text, best first."""
        return await searching.run(lambda database: _search(database, words, crawl, after, limit))

    return router
