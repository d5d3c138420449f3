"""The dashboard's routes that change something."""

import itertools
from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from models.database import Connection
from models.errors import UsageError
from models.queries.admin import crawls
from models.queries.reporting import browsing
from pgcrawl import controls
from pgcrawl.option_checks import RANGES, given_options
from pgcrawl.server import typed_in
from pgcrawl.server.dashboard_data import crawl_named
from pgcrawl.server.database_slots import DatabaseSlots
from pgcrawl.server.policy import Policy
from pgcrawl.server.replies import Done, Started
from pgcrawl.server.seeding import add_seeds, start_crawl
from tasks.policy.seeds import read_seed

_LONG_PATIENCE = 1800.0  # for what writes each row of a crawl

Storable = Annotated[str, Field(pattern=r"^[^\x00]*$")]  # a pattern also refuses half a surrogate pair


def _count(option: str) -> Any:
    return Field(default=None, ge=RANGES[option][0], le=RANGES[option][1])


class Order(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Named(Order):
    name: Storable


class Seeds(Order):
    crawl: Storable = "default"
    urls: list[Storable]


class _Limits(Order):
    max_pages: int | None = _count("max_pages")
    max_depth: int | None = _count("max_depth")
    rate_limit: Storable | None = None
    concurrency: int | None = _count("concurrency")


class NewCrawl(_Limits):
    """What is left out is as the server's flags have it. Without a name, it is named after its first URL."""

    urls: list[Storable]
    name: Storable | None = None
    scope: Literal["prefix", "host", "subdomains", "any"] | None = None
    render: Literal["never", "auto", "always"] | None = None
    include: list[Storable] = Field(default=[], max_length=100)
    exclude: list[Storable] = Field(default=[], max_length=100)
    sitemaps: bool = False


class NextRun(_Limits, Named):
    """What is left out stays. A max_pages or max_depth of null lifts that limit."""


class DomainChange(Named):
    """What is left out stays, and a limit of null returns to that of the crawls."""

    rate_limit: Storable | None = None
    concurrency: int | None = _count("concurrency")
    paused: bool = False


def _given(order: BaseModel, *others: str) -> dict[str, Any]:
    given = order.model_dump(exclude=set(others), exclude_unset=True)
    if given.get("rate_limit") is not None:
        given["rate_limit"] = typed_in.rate(given["rate_limit"])
    return given


def _free_name(connection: Connection, urls: list[str]) -> str:
    stem = next((seed.url.domain[:90] for seed in map(read_seed, urls) if seed), "crawl")
    taken = set(browsing.names_starting(connection, stem))
    return next(name for n in itertools.count(1) if (name := f"{stem}-{n}" if n > 1 else stem) not in taken)


def _start(connection: Connection, new: NewCrawl, policy: Policy) -> Started:
    options, urls = policy.options(**given_options(_given(new, "name", "urls"))), typed_in.seeds(new.urls)
    name = new.name or _free_name(connection, urls)
    seeds = start_crawl(connection, name, urls, options)
    return Started(name=name, message=f"Started {name} with {seeds:,} seed{'s' * (seeds != 1)}")


def _run_again(connection: Connection, run: NextRun, policy: Policy) -> str:
    asked = {name: value for name, value in _given(run, "name").items() if value is not None or name.startswith("max_")}
    allowed = policy.options(**asked)
    changes = {name: getattr(allowed, name) for name in asked}
    return controls.run_again(connection, crawl_named(connection, run.name), changes)


def _change_domain(connection: Connection, change: DomainChange) -> str:
    if (domain := controls.domain_named(change.name)) is None:
        raise UsageError(f"{change.name!r} is not a host name: write it like example.com")
    crawls.change_domain(connection, domain, _given(change, "name"))
    return f"Changed {domain}"


def routes(policy: Policy) -> APIRouter:
    # A crawl can be paused while another is being deleted.
    router, quick, slow = APIRouter(), DatabaseSlots(1), DatabaseSlots(2, _LONG_PATIENCE)

    async def control(slots: DatabaseSlots, act: Callable[[Connection, Any], str], crawl: Named) -> Done:
        return Done(message=await slots.ask(lambda connection: act(connection, crawl_named(connection, crawl.name))))

    @router.post("/api/crawls")
    async def start(new: NewCrawl) -> Started:
        """Start a crawl. The server's limits are ceilings."""
        return await slow.ask(lambda connection: _start(connection, new, policy))

    @router.post("/api/crawls/pause")
    async def pause(crawl: Named) -> Done:
        return await control(quick, controls.pause, crawl)

    @router.post("/api/crawls/resume")
    async def resume(crawl: Named) -> Done:
        return await control(slow, controls.resume, crawl)

    @router.post("/api/crawls/cancel")
    async def cancel(crawl: Named) -> Done:
        """Its results stay, and the URLs that are left are skipped."""
        return await control(quick, controls.cancel, crawl)

    @router.post("/api/crawls/retry")
    async def retry(crawl: Named) -> Done:
        """Give its failed URLs their attempts back."""
        return await control(slow, controls.retry, crawl)

    @router.post("/api/crawls/rerun")
    async def run_again(run: NextRun) -> Done:
        """Start the next run of a crawl that has finished or was cancelled."""
        return Done(message=await slow.ask(lambda connection: _run_again(connection, run, policy)))

    @router.post("/api/crawls/delete")
    async def delete(crawl: Named) -> Done:
        """With all that it stored, and for good."""
        return Done(message=await slow.run(lambda database: controls.delete(database, crawl.name)))

    @router.post("/api/seeds")
    async def seeds(given: Seeds) -> Done:
        """A URL that the crawl has already is merged with it."""
        added = await slow.ask(
            lambda connection: add_seeds(connection, given.crawl, typed_in.seeds(given.urls), policy)
        )
        return Done(message=f"Added {added:,} seed{'s' * (added != 1)} to {given.crawl}")

    @router.post("/api/domains")
    async def change_domain(change: DomainChange) -> Done:
        """For every crawl, and at once."""
        return Done(message=await quick.ask(lambda connection: _change_domain(connection, change)))

    return router
