"""What a client is told of a job."""

from datetime import UTC, datetime, timedelta
from typing import Any, Literal

import orjson
from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from models.database import AnyRow, Connection
from models.queries.jobs import job_results, job_rows
from models.queries.jobs.job_rows import SCRAPING
from pgcrawl.server.firecrawl import Document
from pgcrawl.server.jobs import lifetime
from pgcrawl.server.jobs.job_limits import KEEP_SECONDS, MOST_DOCUMENTS, MOST_ERRORS, MOST_REPLY_BYTES
from tasks.system.compression import decompress

_SECRET_OPTIONS = ("headers", "actions")


class _Reply(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class JobStarted(_Reply):
    success: Literal[True]
    id: str = Field(description="It is also the name of the job's crawl.")
    url: str = Field(description="Of the job's status.")
    invalid_urls: list[str] | None = Field(default=None, alias="invalidURLs")


class JobStatus(_Reply):
    success: Literal[True]
    status: Literal["scraping", "completed", "cancelled", "failed"]
    completed: int = Field(description="The documents that can be read.")
    total: int = Field(description="The documents that are expected, as far as is known.")
    credits_used: int = Field(description="The same as `completed`.")
    expires_at: datetime
    data: list[Document]
    next: str | None = Field(default=None, description="Left out while no further document is ready.")
    warning: str | None = None


class PageError(_Reply):
    id: str
    timestamp: datetime
    url: str
    code: str
    error: str


class JobErrors(_Reply):
    errors: list[PageError]
    robots_blocked: list[str]
    next: str | None = Field(default=None, description="Only if one of the two lists is full.")


class JobCancelled(_Reply):
    success: Literal[True]
    status: Literal["cancelled"]


class ActiveCrawl(_Reply):
    id: str
    team_id: str
    url: str
    created_at: datetime = Field(alias="created_at")
    options: dict[str, Any] = Field(description="As they were given, less the webhook, the headers and the actions.")


class ActiveCrawls(_Reply):
    success: Literal[True]
    crawls: list[ActiveCrawl]


def _timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _total(job: AnyRow) -> int:
    if lifetime.status_of(job) != SCRAPING:
        return int(job.documents)
    to_come = job.open + max(0, job.done + job.failed - job.settled)
    return int(max(job.documents, min(job.documents + to_come, job.page_limit - job.errors)))


def _warning(job: AnyRow) -> str:
    remarks = {
        f"The operator has paused the job{f' ({job.detail})' if job.detail else ''}.": job.state == "paused",
        f"It failed, since {lifetime.STALLED}.": job.status == "failed",
        f"URLs that failed: {job.errors:,}. The job's errors list them.": job.errors,
        f"URLs that wait to be tried again: {job.postponed:,}.": job.postponed,
        "Some URLs are forbidden by robots.txt.": job.forbidden,
        f"Events that the webhook did not take: {job.undelivered:,}.": job.undelivered,
    }
    return " ".join(remark for remark, holds in remarks.items() if holds)


def status(connection: Connection, name: str, skip: int, limit: int | None = None) -> dict[str, Any]:
    """Without `next`. The documents are read up to the count that came with the status, so the two agree."""
    job = lifetime.find(connection, name)
    end = min(job.documents, skip + min(limit or MOST_DOCUMENTS, MOST_DOCUMENTS))
    documents = job_results.documents(connection, name, skip, end, MOST_REPLY_BYTES) if skip < end else []
    reply = {
        "success": True,
        "status": lifetime.status_of(job),
        "completed": job.documents,
        "total": _total(job),
        "creditsUsed": job.documents,
        "expiresAt": _timestamp(job.changed_at + timedelta(seconds=KEEP_SECONDS)),
        "data": [orjson.Fragment(decompress(document)) for document in documents],
    }
    return reply | ({"warning": warning} if (warning := _warning(job)) else {})


def errors(connection: Connection, name: str, skip: int) -> dict[str, Any]:
    job = lifetime.find(connection, name)
    failures = [
        {"id": str(one.url_id), "timestamp": _timestamp(one.settled_at), "url": one.url, "code": one.code}
        | {"error": one.error}
        for one in job_results.errors(connection, name, skip, MOST_ERRORS)
    ]
    forbidden = job_results.forbidden(connection, name, skip, MOST_ERRORS) if job.forbidden else []
    return {"errors": failures, "robotsBlocked": forbidden}


def active(connection: Connection) -> dict[str, Any]:
    def described(job: AnyRow) -> dict[str, Any]:
        shown = {name: own for name, own in job.request.get("scrapeOptions", {}).items() if name not in _SECRET_OPTIONS}
        about = {"id": job.crawl, "teamId": "pgcrawl", "url": next(iter(job.urls.values()))}
        return about | {"created_at": _timestamp(job.started_at), "options": job.request | {"scrapeOptions": shown}}

    return {"success": True, "crawls": list(map(described, job_rows.active_crawls(connection)))}
