"""The private tables of the jobs that Firecrawl's clients start. Each job has a crawl of its own."""

from sqlalchemy import Column, ForeignKey, Identity, Index, func
from sqlalchemy.dialects.postgresql import JSON
from sqlalchemy.types import BigInteger, Integer, LargeBinary, Text

from models.tables import Id, Name, NotNull, Time, private_table
from models.tables.public import crawls

# `request` is the body less its URLs and its webhook. `urls` maps each URL to the client's spelling of it.
# `settled`, `documents` and `errors` count its results. One `server` at a time collects them.
jobs = private_table(
    "jobs",
    Column("crawl", Name, ForeignKey(crawls.c.name, ondelete="CASCADE"), primary_key=True),
    NotNull("kind", Text),
    NotNull("request", JSON),
    NotNull("urls", JSON),
    Column("webhook", JSON(none_as_null=True)),
    NotNull("page_limit", Integer),
    Column("idempotency_key", Name, unique=True),
    NotNull("request_digest", LargeBinary),
    NotNull("status", Text, server_default="scraping"),
    NotNull("settled", Integer, server_default="0"),
    NotNull("documents", Integer, server_default="0"),
    NotNull("errors", Integer, server_default="0"),
    NotNull("undelivered", Integer, server_default="0"),
    NotNull("changed_at", Time, server_default=func.now()),
    Column("server", Id),
    Column("held_until", Time),
    Index("jobs_by_status", "status", "changed_at"),
)

# What a row of the frontier gave: a document with its `position`, an error, or nothing, like a sitemap.
# `page` is the same for the URLs that count as one page.
job_results = private_table(
    "job_results",
    Column("crawl", Name, ForeignKey(jobs.c.crawl, ondelete="CASCADE"), primary_key=True),
    Column("url_id", BigInteger, primary_key=True, autoincrement=False),
    Column("page", Id),
    Column("position", Integer),
    Column("size", Integer),
    Column("document", LargeBinary),
    Column("url", Text),
    Column("code", Text),
    Column("error", Text),
    NotNull("settled_at", Time, server_default=func.now()),
    Index("job_results_in_order", "crawl", "position", unique=True, postgresql_where="position IS NOT NULL"),
)

# An event stays until it is delivered or given up. While it is being sent, `due_at` is the end of the sender's lease.
webhook_events = private_table(
    "webhook_events",
    Column("crawl", Name, ForeignKey(jobs.c.crawl, ondelete="CASCADE"), primary_key=True),
    Column("id", BigInteger, Identity(always=True), primary_key=True),
    NotNull("webhook_id", Id, server_default=func.gen_random_uuid()),
    NotNull("type", Text),
    Column("url_id", BigInteger),
    Column("error", Text),
    NotNull("attempts", Integer, server_default="0"),
    NotNull("due_at", Time, server_default=func.now()),
)
