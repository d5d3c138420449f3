"""The tools that start and follow crawls, and read what they stored."""

import asyncio
import secrets
from typing import Annotated, Any, Literal

from pydantic import Field

from models.database import Connection, Database
from models.errors import UsageError
from models.queries.reporting import browsing, report
from models.reasons import EXPLANATIONS, Reason
from pgcrawl import controls, search, status, why
from pgcrawl.mcp import paging
from pgcrawl.mcp.paging import Address, Characters, Format, Offset, Reply, WholePage, label
from pgcrawl.option_checks import given_options
from pgcrawl.scraping.stored_page import convert_stored, find_stored
from pgcrawl.server.database_slots import DatabaseSlots
from pgcrawl.server.policy import Policy
from pgcrawl.server.seeding import start_crawl
from tasks.extract.content import Choice
from tasks.policy.seeds import read_seed
from tasks.system import clock
from tasks.system.subprocesses import ProcessPool

PAGES, MOST_PAGES = 100, 100_000
_PATIENCE, _INDEXING_SECONDS, _POLL_SECONDS = 30.0, 10.0, 0.25
_MOST_HITS, _MOST_STORIES, _LONGEST_FACT = 200, 10, 1000

_NAME = Field(min_length=1, max_length=100, pattern=r"^[^\x00]*$", description="The name that `crawl` returned.")
Crawl = Annotated[str, _NAME]
AnyCrawl = Annotated[Crawl | None, Field(description="A crawl's name. Without it, all crawls.")]
Globs = Annotated[list[Annotated[str, Field(max_length=1000)]] | None, Field(max_length=50)]
Words = Annotated[str, Field(max_length=1000, pattern=r"^[^\x00]*$")]


def _find(connection: Connection, name: str) -> Any:
    if not (found := report.list_crawls(connection, name)):
        raise UsageError(f"there is no crawl named {name!r}: `list_crawls` gives their names")
    return found[0]


def _summary(crawl: Any) -> Reply:
    about = {"crawl": crawl.name, "state": crawl.state, "started_at": crawl.started_at.isoformat(timespec="seconds")}
    return about | {"urls": status.url_counts(crawl)}


def _progress(connection: Connection, name: str) -> Reply:
    crawl = _find(connection, name)
    described = status.describe_progress(connection, crawl, report.list_workers(connection), {})
    reasons = [
        {"state": state, "reason": reason, "urls": urls, "meaning": EXPLANATIONS.get(reason)}
        for state, counts in described["reasons"].items()
        for reason, urls in counts.items()
    ]
    held_by = described["bottleneck"] and described["bottleneck"]["explanation"]
    more = {"is_over": status.is_over(crawl), "detail": label(crawl.detail), "limited_by": held_by, "reasons": reasons}
    if status.has_reason(crawl, Reason.MAX_PAGES):
        more["warning"] = "It reached max_pages, so pages are missing. Start a narrower crawl, or a larger one."
    elif more["is_over"] and browsing.got_no_page(connection, name):
        more["warning"] = "It got no page. `list_urls` shows what became of its URLs."
    return paging.present(_summary(crawl) | more)


class CrawlTools:
    def __init__(self, policy: Policy, parsers: ProcessPool) -> None:
        self._policy, self._parsers = policy, parsers
        # Apart, so that a crawl can be stopped while searches and documents take their time.
        self._quick, self._slow = DatabaseSlots(2), DatabaseSlots(2, _PATIENCE)

    async def crawl(
        self,
        url: Address,
        max_pages: Annotated[int, Field(ge=1, le=MOST_PAGES, description="It stops after this many pages.")] = PAGES,
        scope: Annotated[
            Literal["prefix", "host", "subdomains"],
            Field(description="`prefix` keeps to the folder of `url`: /docs and /docs/index.html both mean /docs/."),
        ] = "prefix",
        max_depth: Annotated[int | None, Field(ge=0, le=10**6, description="The most links away from `url`.")] = None,
        include: Annotated[Globs, Field(description="Follow only paths like these, such as /blog/*.")] = None,
        exclude: Annotated[Globs, Field(description="Follow no paths like these, such as */tag/*.")] = None,
        sitemaps: Annotated[bool, Field(description="Also take URLs from the site's sitemaps.")] = False,
        render: Annotated[
            Literal["never", "auto", "always"] | None, Field(description="Whether a browser runs pages' scripts.")
        ] = None,
        name: Annotated[
            str | None, Field(description="A name that no other crawl has. By default, one is made.")
        ] = None,
    ) -> Reply:
        """Start a crawl that follows links from `url`, and stores and indexes each page. It returns at once.

        Then call `crawl_status` with `wait_seconds` until `is_over` is true, and use `search`, `list_urls` and
        `read_page`. It obeys robots.txt and the site's rate limit, which is usually 5 pages a second.
        """
        asked = {"max_pages": max_pages, "scope": scope, "max_depth": max_depth, "sitemaps": sitemaps, "render": render}
        options = self._policy.options(**given_options(asked | {"include": include, "exclude": exclude}))
        own = name or f"{seed.url.domain[:90] if (seed := read_seed(url)) else 'crawl'}-{secrets.token_hex(3)}"
        await self._quick.ask(lambda connection: start_crawl(connection, own, [url], options))
        return {"crawl": own, "state": "running", "max_pages": max_pages, "next": "Follow it with `crawl_status`."}

    async def crawl_status(
        self,
        crawl: Crawl,
        wait_seconds: Annotated[float, Field(ge=0, le=50, description="Wait this long for the crawl to end.")] = 0,
    ) -> Reply:
        """Show a crawl's state, its URLs counted by state, and the reasons why some failed or were skipped.

        `done` URLs are stored, and `pending` and `leased` ones are still to come. Prefer `wait_seconds` to many calls.
        """
        deadline = clock.now() + wait_seconds
        while clock.now() < deadline:
            found = await self._quick.ask(lambda connection: _find(connection, crawl))
            if status.is_over(found) or found.state in ("paused", "interrupted"):
                break
            await asyncio.sleep(_POLL_SECONDS)
        return await self._quick.ask(lambda connection: _progress(connection, crawl))

    async def stop_crawl(self, crawl: Crawl) -> Reply:
        """Cancel a crawl. The pages that it has stored can still be searched and read."""
        message = await self._quick.ask(lambda connection: controls.cancel(connection, _find(connection, crawl)))
        return {"crawl": crawl, "message": message}

    async def list_crawls(
        self,
        contains: Annotated[Words, Field(description="Only those with this text in their name.")] = "",
        offset: Annotated[Offset, Field(le=10**6)] = 0,
        limit: Annotated[int, Field(ge=1, le=50)] = 20,
    ) -> Reply:
        """List the crawls, the newest first, with those of earlier conversations. One may have the pages you need."""

        def read(connection: Connection) -> Reply:
            keys = browsing.crawl_keys(connection, contains, None, None, offset + limit + 1)[offset:]
            found = [_summary(one) for key in keys[:limit] for one in report.list_crawls(connection, key.name)]
            return paging.present({"next_offset": offset + limit if len(keys) > limit else None, "crawls": found})

        return await self._quick.ask(read)

    async def list_urls(
        self,
        crawl: Crawl,
        state: Annotated[
            Literal["done", "failed", "skipped", "pending", "leased"] | None,
            Field(description="`done` lists those that were fetched."),
        ] = None,
        contains: Annotated[Words, Field(description="Only URLs with this text in them.")] = "",
        offset: Offset = 0,
        limit: Annotated[int, Field(ge=1, le=500, description="The most URLs in a reply.")] = 50,
    ) -> Reply:
        """List a crawl's URLs in the order in which they were found, each with its state, status, title or reason."""

        def read(connection: Connection) -> Reply:
            wanted = browsing.UrlFilter(_find(connection, crawl).name, state, contains=contains)
            rows = browsing.urls_as_found(connection, wanted, offset, limit + 1)
            urls = paging.fitting(
                {"url": row.url, "state": row.state, "status": row.status, "title": label(row.title)}
                | {"reason": row.reason, "redirects_to": label(row.location)}
                for row in rows[:limit]
            )
            place = {"next_offset": rows[len(urls) - 1].id if len(rows) > len(urls) else None}
            return paging.present(paging.from_a_site("the URLs and titles") | place | {"urls": urls})

        return await self._slow.ask(read)

    async def read_page(
        self,
        crawl: Crawl,
        url: Address,
        format: Format = "markdown",
        whole_page: WholePage = False,
        offset: Offset = 0,
        max_characters: Characters = paging.CHARACTERS,
    ) -> Reply:
        """Read a page that a crawl has stored, as Markdown, without asking the site again.

        Take `crawl` and `url` from `search` or `list_urls`. A long page comes in parts: go on at `next_offset`.
        """

        def read(database: Database) -> Reply:
            with database.transaction() as connection:
                _find(connection, crawl)
            if read_seed(url) is None:
                raise UsageError("url: it must be an http or https URL")
            if (row := find_stored(database, crawl, url)) is None:
                raise UsageError(f"{crawl} has no page for this URL: `why` says why not, and `scrape` fetches it now")
            deadline = clock.now() + _PATIENCE
            page = convert_stored(database, self._parsers, crawl, row, Choice(not whole_page), deadline)
            return paging.part_of(page, format, offset, max_characters) | {"stored_at": row.fetched_at.isoformat()}

        return await self._slow.run(read)

    async def search(
        self,
        query: Annotated[
            Words, Field(description='A page must have all its words. It may use "a phrase", or and -not.')
        ],
        crawl: AnyCrawl = None,
        offset: Annotated[Offset, Field(lt=_MOST_HITS)] = 0,
        limit: Annotated[int, Field(ge=1, le=50, description="The most results in a reply.")] = 10,
    ) -> Reply:
        """Search the text of the pages that crawls have stored, the best match first. This is not a web search.

        It matches words and not meanings, so give a few keywords rather than a question. If the site has not been
        crawled, use `crawl` first. Open a result with `read_page`.
        """

        def read(database: Database) -> Reply:
            if crawl is not None:
                with database.transaction() as connection:
                    _find(connection, crawl)
            found = search.catch_up_and_search(
                database, query, crawl, offset + limit + 1, _INDEXING_SECONDS, patience=_PATIENCE / 2
            )
            results = paging.fitting(
                {"crawl": hit["crawl"], "url": hit["url"], "title": label(hit["title"])}
                | {"snippet": "".join(hit["snippet_parts"])[:_LONGEST_FACT]}
                for hit in found.hits[offset : offset + limit]
            )
            end = offset + len(results)
            about: Reply = {"next_offset": end if end < min(len(found.hits), _MOST_HITS) else None}
            if found.not_indexed:
                about["warning"] = f"{found.not_indexed:,} pages are not indexed yet. Search again in a moment."
            elif not found.hits:
                about["warning"] = "No stored page has all these words. Try fewer, or see `list_crawls`."
            return paging.present(paging.from_a_site("the URLs, titles and snippets") | about | {"results": results})

        return await self._slow.run(read)

    async def why(self, url: Annotated[Address, Field(pattern=r"^[^\x00]*$")], crawl: AnyCrawl = None) -> Reply:
        """Explain what became of a URL in a crawl: why it is missing, failed, was skipped or is still waiting."""

        def read(connection: Connection) -> Reply:
            stories = why.stories(connection, url, crawl and _find(connection, crawl).name)
            if not stories:
                where = f"{crawl} never found this URL: it is not its seed, and no page that it fetched links to it"
                return {"found": [], "explanation": f"{where if crawl else why.in_no_crawl(url)}. `scrape` fetches it."}
            found = paging.fitting(
                {"crawl": story.crawl, "url": story.url, "state": story.state}
                | {"facts": [fact[:_LONGEST_FACT] for fact in story.facts]}
                | {"fetches": [_fetch(fetch) for fetch in story.fetches[-3:]]}
                for story in stories[:_MOST_STORIES]
            )
            left = len(stories) - len(found)
            more = {"warning": f"{left:,} more are left out. Name one `crawl`." if left else None}
            return paging.present(paging.from_a_site("the URLs and errors' details") | more | {"found": found})

        return await self._slow.ask(read)


def _fetch(fetch: dict[str, Any]) -> Reply:
    shown = {"at": fetch["fetched_at"], "status": fetch["status"], "error": fetch["error"]}
    return paging.present(shown | {"redirects_to": label(fetch["location"])})
