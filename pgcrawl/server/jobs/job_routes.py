"""The routes of jobs, which are the same under /v2 and /v1."""

from collections.abc import Callable
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Header, Query, Request, Response

from models.database import Connection, Database
from pgcrawl.server.database_slots import DatabaseSlots
from pgcrawl.server.firecrawl import Refused
from pgcrawl.server.jobs import job_replies, lifetime
from pgcrawl.server.jobs.job_limits import MOST_ACTIVE_JOBS, MOST_ERRORS
from pgcrawl.server.jobs.job_requests import BatchRequest, CrawlRequest
from pgcrawl.server.jobs.keeper import JobKeeper
from pgcrawl.server.policy import Policy

VERSIONS, CRAWLS, BATCHES = ("/v2", "/v1"), "/crawl", "/batch/scrape"
_MEANINGS = {
    400: "An option is wrong or not supported, or passes a limit",
    401: "The key is missing or wrong",
    404: "There is no such job, or it has expired",
    409: "The job has ended, or the idempotency key was used for another request",
    429: f"{MOST_ACTIVE_JOBS} jobs are running. See Retry-After",
    503: "No database, or no browser for options that need one",
}

Key = Annotated[
    str | None,
    Header(alias="x-idempotency-key", max_length=255, description="A request that is repeated gets the same job."),
]
Skip = Annotated[int, Query(ge=0, le=10**9)]
Limit = Annotated[int | None, Query(ge=1)]


def _described(model: type, *statuses: int) -> dict[str, Any]:
    refusals = {status: {"model": Refused, "description": _MEANINGS[status]} for status in (400, 401, *statuses, 503)}
    return {"response_model": model, "responses": refusals}


def _json(reply: dict[str, Any]) -> Response:
    return Response(orjson.dumps(reply), media_type="application/json")


def routes(policy: Policy, keeper: JobKeeper, reading: DatabaseSlots) -> APIRouter:
    """Starts have threads of their own, since a client takes a page of results that fails for the end of them."""
    router, starting = APIRouter(), DatabaseSlots(2)

    async def answer(read: Callable[[Connection], dict[str, Any]]) -> Response:
        return await reading.ask(lambda connection: _json(read(connection)))

    async def start(wanted: CrawlRequest | BatchRequest, request: Request, key: str | None) -> Response:
        def work(database: Database) -> Response:
            if isinstance(wanted, CrawlRequest):
                seeds, more = lifetime.read_seeds([wanted.url], policy), {}
            else:
                ignores = wanted.ignore_invalid_urls
                ignores = request.url.path.startswith("/v2") if ignores is None else ignores
                seeds = lifetime.read_seeds(wanted.urls, policy, ignore_invalid=ignores)
                more = {"invalidURLs": seeds.invalid} if ignores else {}
            with database.transaction() as connection:
                job = lifetime.start(connection, wanted, seeds, policy, key or None)
            keeper.wake()
            return _json({"success": True, "id": job, "url": f"{request.url.replace(query='')}/{job}"} | more)

        return await starting.run(work)

    async def start_crawl(wanted: CrawlRequest, request: Request, key: Key = None) -> Response:
        """Start a job that follows links from a URL."""
        return await start(wanted, request, key)

    async def start_batch(wanted: BatchRequest, request: Request, key: Key = None) -> Response:
        """Start a job that fetches a list of URLs."""
        return await start(wanted, request, key)

    async def active_crawls() -> Response:
        """The crawl jobs that are running."""
        return await answer(job_replies.active)

    async def job_status(id: str, request: Request, skip: Skip = 0, limit: Limit = None) -> Response:
        """A job's progress, and its documents from `skip` on. Their order never changes."""

        def read(connection: Connection) -> dict[str, Any]:
            reply = job_replies.status(connection, id, skip, limit)
            if (onward := skip + len(reply["data"])) < reply["completed"]:
                reply["next"] = str(request.url.include_query_params(skip=onward))
            return reply

        return await answer(read)

    async def job_errors(id: str, request: Request, skip: Skip = 0) -> Response:
        """The URLs that gave no document."""

        def read(connection: Connection) -> dict[str, Any]:
            reply = job_replies.errors(connection, id, skip)
            if MOST_ERRORS in map(len, reply.values()):
                reply["next"] = str(request.url.include_query_params(skip=skip + MOST_ERRORS))
            return reply

        return await answer(read)

    async def cancel_job(id: str) -> Response:
        """Stop a job. The documents that it has stay."""
        await reading.ask(lambda connection: lifetime.cancel(connection, id))
        return _json({"success": True, "status": "cancelled"})

    for version in VERSIONS:
        router.post(version + CRAWLS, **_described(job_replies.JobStarted, 409, 429))(start_crawl)
        router.post(version + BATCHES, **_described(job_replies.JobStarted, 404, 409, 429))(start_batch)
        for name in ("active", "ongoing"):
            router.get(f"{version}{CRAWLS}/{name}", **_described(job_replies.ActiveCrawls))(active_crawls)
        for job in (f"{version}{kind}/{{id}}" for kind in (CRAWLS, BATCHES)):
            router.get(job, **_described(job_replies.JobStatus, 404))(job_status)
            router.get(f"{job}/errors", **_described(job_replies.JobErrors, 404))(job_errors)
            router.delete(job, **_described(job_replies.JobCancelled, 404, 409))(cancel_job)
    return router
