"""The tools that fetch while the assistant waits. Their requests are the HTTP API's, and pass the same checks."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, Literal, TypeVar

import orjson
from cachetools import TTLCache
from pydantic import Field

from models.errors import UsageError
from pgcrawl.mcp import paging
from pgcrawl.mcp.paging import Address, Characters, Format, Offset, Reply, WholePage
from pgcrawl.scraping.map_parsing import MOST_LINKS
from pgcrawl.scraping.mapping import SiteMap
from pgcrawl.scraping.page import Page
from pgcrawl.scraping.recent import recent_page
from pgcrawl.scraping.scraper import Scrape
from pgcrawl.scraping.script import memory
from pgcrawl.server.firecrawl import ScrapeRequest, Selector
from pgcrawl.server.firecrawl_map import MapRequest, described
from pgcrawl.server.policy import Policy
from tasks.fetch.allowance import Hold
from tasks.system.subprocesses import ProcessPool

T = TypeVar("T")

_KEPT, _KEPT_SECONDS = 4, 600
_MAP_LINKS = MOST_LINKS // 5
_LONGEST_RESULTS = 10_000

Seconds = Annotated[float, Field(ge=0.1, le=300, description="The most time for the whole call.")]


def facts_of(page: Page, *, has_selector: bool) -> Reply:
    """Its scripts' results, and a warning about whatever the reply lacks."""
    facts, warnings = {}, [paging.label(page.warning)]
    if has_selector and not page.markdown:
        warnings.append("`select` matched no text. To check it, ask for format html")
    if page.actions and page.actions.javascript_returns:
        results = orjson.dumps(page.actions.javascript_returns).decode()
        facts["script_results"] = results[:_LONGEST_RESULTS]
        if len(results) > _LONGEST_RESULTS:
            warnings.append(f"script_results is cut to {_LONGEST_RESULTS:,} of its {len(results):,} characters")
    if page.actions and (page.actions.screenshots or page.actions.scrapes):
        warnings.append("what `screenshot` and `scrape` actions take is left out: the content is the last page's")
    return paging.present(facts | {"warning": "; ".join(filter(None, warnings)) or None})


class FetchTools:
    def __init__(self, policy: Policy, parsers: ProcessPool, slots: int) -> None:
        self._policy, self._parsers = policy, parsers
        self._slots, self._threads = asyncio.Semaphore(slots), ThreadPoolExecutor(slots)
        self._running: set[Scrape] = set()
        # So that the later parts of a reply come from the same fetch as its first.
        self._pages: TTLCache[str, tuple[Page, Reply]] = TTLCache(_KEPT, _KEPT_SECONDS)
        self._maps: TTLCache[str, SiteMap] = TTLCache(_KEPT, _KEPT_SECONDS)

    def close(self) -> None:
        for scrape in list(self._running):
            scrape.call_off()

    async def _run(self, scrape: Scrape, work: Callable[[], T]) -> T:
        self._running.add(scrape)
        try:
            return await asyncio.wrap_future(self._threads.submit(work))
        finally:
            self._running.discard(scrape)
            scrape.call_off()  # the client may have cancelled the call

    async def scrape(
        self,
        url: Address,
        format: Format = "markdown",
        whole_page: WholePage = False,
        select: Annotated[
            Selector | None, Field(description="A CSS selector: only what it matches is converted.")
        ] = None,
        render: Annotated[
            Literal["never", "auto", "always"] | None,
            Field(description="Whether a browser runs the page's scripts. Try `always` if content is missing."),
        ] = None,
        actions: Annotated[
            list[dict[str, Any] | str] | None,
            Field(
                description="Steps in a browser before the page is read, in Firecrawl's form. Like "
                '{"type": "click", "selector": "#more"}, {"type": "write", "text": "moles"}, '
                '{"type": "press", "key": "Enter"}, {"type": "scroll"}, {"type": "wait", "selector": ".result"} or '
                '{"type": "executeJavascript", "script": "document.title"}, whose value comes in `script_results`.'
            ),
        ] = None,
        max_age_seconds: Annotated[
            int, Field(ge=0, description="A page that a crawl stored this recently will do. 0 always fetches.")
        ] = 0,
        timeout_seconds: Seconds = 30,
        offset: Offset = 0,
        max_characters: Characters = paging.CHARACTERS,
    ) -> Reply:
        """Fetch one web page or document (PDF, Word and the like) now, and return its main content as Markdown.

        Use it for a URL that you know. To find a site's URLs use `map`, and to read many pages use `crawl`.
        A long page comes in parts: repeat the call with `offset` set to `next_offset`, which fetches nothing again.
        Check `status`, since a site's error page is returned like any other.
        """
        if actions and render == "never":
            raise UsageError("actions need a browser: leave `render` out")
        asked = {"url": url, "onlyMainContent": not whole_page, "includeTags": [select] if select else None}
        wanted = ScrapeRequest.model_validate(
            asked | {"render": render, "actions": actions, "timeout": round(timeout_seconds * 1000)}
        )
        key = wanted.model_dump_json(exclude={"timeout"})
        if not offset or (kept := self._pages.get(key)) is None:
            if offset and actions:  # doing them again could send a form twice
                raise UsageError("no page is kept for these arguments: start at offset 0, which does the actions again")
            self._pages[key] = kept = await self._fetch(wanted, max_age_seconds)
        page, source = kept
        return paging.part_of(page, format, offset, max_characters) | source | facts_of(page, has_selector=bool(select))

    async def _fetch(self, wanted: ScrapeRequest, max_age_seconds: int) -> tuple[Page, Reply]:
        def work() -> tuple[Page, Reply]:
            try:
                if stored := recent_page(order, max_age_seconds * 1000, self._parsers, hold):
                    return stored.page, {"stored_at": stored.fetched_at.isoformat()}
                return scrape.run(), {}
            finally:
                hold.release()

        async with self._slots:
            scrape = Scrape(order := wanted.order(self._policy.for_scrapes), self._parsers, hold := Hold(memory))
            return await self._run(scrape, work)

    async def map(
        self,
        url: Address,
        search: Annotated[
            str, Field(description="Only URLs with one of these words in their address, title or link text.")
        ] = "",
        sitemap: Annotated[
            Literal["include", "skip", "only"], Field(description="Whether to read the site's sitemaps.")
        ] = "include",
        include_subdomains: bool = True,
        keep_queries: Annotated[bool, Field(description="List URLs with their query, like ?page=2.")] = False,
        timeout_seconds: Seconds = 30,
        offset: Offset = 0,
        limit: Annotated[int, Field(ge=1, le=1000, description="The most URLs in a reply.")] = 100,
    ) -> Reply:
        """List the URLs of a site, or of the folder that `url` names, from its sitemaps and a few pages' links.

        It stores nothing. Use it to choose pages to `scrape`, or to judge a site's size before a `crawl`.
        For more URLs, repeat the call with `offset` set to `next_offset`. A `warning` says why some may be missing.
        """
        asked = {"url": url, "search": search, "sitemap": sitemap, "includeSubdomains": include_subdomains}
        wanted = MapRequest.model_validate(
            asked
            | {"ignoreQueryParameters": not keep_queries, "limit": _MAP_LINKS, "timeout": round(timeout_seconds * 1000)}
        )
        key = wanted.model_dump_json(exclude={"timeout"})
        if not offset or (found := self._maps.get(key)) is None:
            async with self._slots:
                mapper = wanted.mapper(self._policy.for_scrapes, self._parsers)
                self._maps[key] = found = await self._run(mapper, mapper.map)
        links = paging.fitting(described(link) for link in found.links[offset : offset + limit])
        end, total = offset + len(links), len(found.links)
        about = {"total": total, "next_offset": end if end < total else None, "warning": found.warning}
        return paging.present(paging.from_a_site("the URLs, titles and descriptions") | about | {"links": links})
