"""One stored page, for the dashboard. Its HTML leaves only inside JSON, so no browser can be made to run it."""

from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Depends, Query, Response

from models.database import AnyRow, Database
from models.errors import UsageError
from models.queries.reporting import browsing, export
from models.queries.storage import stored
from pgcrawl.scraping.page import Page, ScrapeError
from pgcrawl.scraping.stored_page import convert_stored, find_stored
from pgcrawl.server import replies
from pgcrawl.server.dashboard_data import URL_KEY, Text, unpacked
from pgcrawl.server.database_slots import DatabaseSlots
from tasks.extract.content import Choice
from tasks.policy.seeds import read_seed
from tasks.system import clock
from tasks.system.subprocesses import ProcessPool

_LONGEST_TEXT, _LONGEST_ITEM = 300_000, 20_000
_LINKS_SHOWN, _ITEMS_SHOWN = 200, 50
_PATIENCE = 60.0  # a long document takes a while to convert

After = Annotated[int, Query(ge=0, le=10**9)]


class _Wanted(NamedTuple):
    crawl: str
    url: str
    key: str

    def row(self, database: Database) -> AnyRow:
        key = unpacked(self.key, URL_KEY)
        if key is None and (found := find_stored(database, self.crawl, self.url)):
            return found
        if key is None and (seed := read_seed(self.url)):
            with database.transaction() as connection:
                digest = browsing.digest_by_spelling(connection, self.crawl, seed.url.domain, seed.url.href)
            key = (seed.url.domain, digest) if digest else None
        rows = export.read_pages(database, self.crawl, [export.Key(*key)]) if key else []
        if not rows or rows[0].status is None:
            raise UsageError(f"{self.crawl} has stored no page for this URL")
        return (rows[0].location and find_stored(database, self.crawl, rows[0].location)) or rows[0]


async def _wanted(crawl: Text, url: Text, key: Text = "") -> _Wanted:
    return _Wanted(crawl, url, key)


Wanted = Annotated[_Wanted, Depends(_wanted)]


def _cut(text: str, longest: int = _LONGEST_TEXT) -> dict[str, Any]:
    return {"text": text[:longest], "is_cut": len(text) > longest}


def _page(database: Database, parsers: ProcessPool, wanted: _Wanted, choice: Choice) -> dict[str, Any]:
    row = wanted.row(database)
    try:
        page = convert_stored(database, parsers, wanted.crawl, row, choice, clock.now() + _PATIENCE)
    except ScrapeError as error:
        page = Page(row.url, row.status, row.content_type, row.rendered, "", "", "", [], {}, warning=str(error))
    return {
        **{name: getattr(page, name) for name in ("url", "status", "content_type", "rendered", "metadata", "warning")},
        "fetched_at": row.fetched_at,
        "size": row.size,
        "markdown": _cut(page.markdown),
        "html": _cut(page.html),
        "has_screenshot": bool(row.screenshot_size),
    }


def _links(database: Database, wanted: _Wanted, after: int) -> dict[str, Any]:
    row, end = wanted.row(database), after + _LINKS_SHOWN
    with database.transaction() as connection:
        links, total = browsing.links_of(connection, wanted.crawl, (row.domain, row.digest), after, _LINKS_SHOWN)
    return {"links": links, "total": total, "next": str(end) if end < total else None}


def _items(database: Database, wanted: _Wanted, after: int) -> dict[str, Any]:
    row = wanted.row(database)
    with database.transaction() as connection:
        key = (row.domain, row.digest)
        rows = browsing.items_of(connection, wanted.crawl, key, after, _ITEMS_SHOWN + 1, _LONGEST_ITEM + 1)
    return {
        "items": [_cut(item.data, _LONGEST_ITEM) for item in rows[:_ITEMS_SHOWN]],
        "next": str(rows[-1].position) if rows[_ITEMS_SHOWN:] else None,
    }


def _screenshot(database: Database, wanted: _Wanted) -> bytes:
    row = wanted.row(database)
    with database.transaction() as connection:
        if (image := stored.screenshot(connection, wanted.crawl, row)) is None:
            raise UsageError("this page has no screenshot")
    return image


def routes(parsers: ProcessPool) -> APIRouter:
    router, slots = APIRouter(), DatabaseSlots(2, _PATIENCE)

    @router.get("/api/page", response_model=replies.StoredPage)
    async def page(wanted: Wanted, whole_page: bool = False) -> Any:
        """The page that a URL leads to in a crawl. Its Markdown has the main content, unless `whole_page` is set."""
        return await slots.run(lambda database: _page(database, parsers, wanted, Choice(not whole_page)))

    @router.get("/api/page/links", response_model=replies.Links)
    async def links(wanted: Wanted, after: After = 0) -> Any:
        return await slots.run(lambda database: _links(database, wanted, after))

    @router.get("/api/page/items", response_model=replies.Items)
    async def items(wanted: Wanted, after: After = 0) -> Any:
        """What the crawl's spider took from the page."""
        return await slots.run(lambda database: _items(database, wanted, after))

    @router.get(
        "/api/page/screenshot",
        response_class=Response,
        responses={200: {"content": {"image/png": {"schema": {"type": "string", "format": "binary"}}}}},
    )
    async def screenshot(wanted: Wanted) -> Response:
        image = await slots.run(lambda database: _screenshot(database, wanted))
        return Response(image, media_type="image/png", headers={"X-Content-Type-Options": "nosniff"})

    return router
