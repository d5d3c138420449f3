"""The public tables. docs/sql.md describes their columns; a test holds them equal to the migrations."""

import uuid
from datetime import datetime
from typing import Annotated, Any, ClassVar

from sqlalchemy import (
    BigInteger,
    CheckConstraint,
    DateTime,
    Double,
    Identity,
    Index,
    PrimaryKeyConstraint,
    Text,
    func,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, CIDR, JSONB
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from models.options import RATE_PATTERN
from models.queries.roots import URL_TARGET

Name = Annotated[str, Text(collation="C")]
Big = Annotated[int, BigInteger]
Json = Annotated[Any, JSONB]


class Base(DeclarativeBase):
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: Text,
        Name: Text(collation="C"),
        Big: BigInteger,
        float: Double,
        datetime: DateTime(timezone=True),
        list[str]: ARRAY(Text),
        Json: JSONB(none_as_null=True),
    }


def limit_checks() -> tuple[CheckConstraint, ...]:
    return (
        CheckConstraint(f"rate_limit ~ '{RATE_PATTERN}'", "rate_limit_is_like_5_per_s_m_or_h"),
        CheckConstraint("concurrency BETWEEN 1 AND 256", "concurrency_is_1_to_256"),
    )


class Crawl(Base):
    __tablename__ = "crawls"
    __table_args__ = (
        *limit_checks(),
        CheckConstraint("length(name) BETWEEN 1 AND 100", "crawl_name_has_1_to_100_characters"),
        CheckConstraint("state IN ('running', 'paused', 'cancelled', 'finished')", "crawl_state_is_known"),
        CheckConstraint("scope IN ('prefix', 'host', 'subdomains', 'any')", "scope_is_prefix_host_subdomains_or_any"),
        CheckConstraint("max_depth >= 0", "max_depth_is_not_negative"),
        CheckConstraint("max_pages > 0", "max_pages_is_positive"),
        CheckConstraint("max_pages_per_domain > 0", "max_pages_per_domain_is_positive"),
        CheckConstraint("max_seconds_per_domain > 0", "max_seconds_per_domain_is_positive"),
        CheckConstraint(f"total_rate_limit ~ '{RATE_PATTERN}'", "total_rate_limit_is_like_5_per_s_m_or_h"),
        CheckConstraint("total_concurrency > 0", "total_concurrency_is_positive"),
        CheckConstraint("retries BETWEEN 0 AND 100", "retries_is_0_to_100"),
        CheckConstraint("timeout > 0 AND timeout <= 3600", "timeout_is_up_to_an_hour"),
        CheckConstraint("max_bytes BETWEEN 1 AND 500000000", "max_bytes_is_up_to_500_million"),
        CheckConstraint("user_agent ~ '^[ -~]+$'", "user_agent_is_printable_ascii"),
        CheckConstraint(
            "array_position(include || exclude || headers || proxies || ignore_params, NULL) IS NULL "
            "AND array_position(allow_networks, NULL) IS NULL",
            "lists_hold_no_null",
        ),
        CheckConstraint(
            r"array_to_string(headers, chr(10)) ~ '^([A-Za-z0-9_-]+:[ -~]*(\n|$))*$'",
            "headers_are_like_name_colon_value",
        ),
        CheckConstraint(
            "array_to_string(proxies, ' ') ~ '^((http|socks5h?)://[!-~]+( |$))*$'", "proxies_are_http_or_socks5_urls"
        ),
        CheckConstraint("jsonb_typeof(arguments) = 'object'", "arguments_are_a_json_object"),
        CheckConstraint("recrawl_seconds BETWEEN 1 AND 315360000", "recrawl_is_a_second_to_ten_years"),
        CheckConstraint(
            "array_position(allowed_domains || deferred_callbacks, NULL) IS NULL", "spider_lists_hold_no_null"
        ),
        CheckConstraint("render IN ('never', 'auto', 'always')", "render_is_never_auto_or_always"),
        CheckConstraint("scroll BETWEEN 0 AND 100", "scroll_is_0_to_100"),
    )

    name: Mapped[Name] = mapped_column(primary_key=True)
    state: Mapped[str] = mapped_column(server_default="running")
    detail: Mapped[str | None]
    run: Mapped[int] = mapped_column(server_default="1")
    scope: Mapped[str] = mapped_column(server_default="host")
    include: Mapped[list[str]] = mapped_column(server_default="{}")
    exclude: Mapped[list[str]] = mapped_column(server_default="{}")
    max_depth: Mapped[int | None]
    max_pages: Mapped[Big | None]
    max_pages_per_domain: Mapped[Big | None]
    max_seconds_per_domain: Mapped[float | None]
    rate_limit: Mapped[str] = mapped_column(server_default="5/s")
    concurrency: Mapped[int] = mapped_column(server_default="2")
    total_rate_limit: Mapped[str | None]
    total_concurrency: Mapped[int | None]
    retries: Mapped[int] = mapped_column(server_default="3")
    timeout: Mapped[float] = mapped_column(server_default=text("30"))
    max_bytes: Mapped[Big] = mapped_column(server_default=text("20000000"))
    allow_networks: Mapped[list[str]] = mapped_column(ARRAY(CIDR), server_default="{}")
    user_agent: Mapped[str | None]
    headers: Mapped[list[str]] = mapped_column(server_default="{}")
    proxies: Mapped[list[str]] = mapped_column(server_default="{}")
    sitemaps: Mapped[bool] = mapped_column(server_default="false")
    ignore_params: Mapped[list[str]] = mapped_column(server_default="{}")
    ignore_robots: Mapped[bool] = mapped_column(server_default="false")
    allow_traps: Mapped[bool] = mapped_column(server_default="false")
    started_at: Mapped[datetime] = mapped_column(server_default=func.now())
    finished_at: Mapped[datetime | None]
    spider: Mapped[str | None]
    arguments: Mapped[Json] = mapped_column(server_default="{}", nullable=False)
    allowed_domains: Mapped[list[str]] = mapped_column(server_default="{}")
    deferred_callbacks: Mapped[list[str]] = mapped_column(server_default="{}")
    follow_links: Mapped[bool] = mapped_column(server_default="false")
    check_links: Mapped[bool] = mapped_column(server_default="false")
    assets: Mapped[bool] = mapped_column(server_default="false")
    recrawl_seconds: Mapped[float | None]
    render: Mapped[str] = mapped_column(server_default="never")
    wait_for: Mapped[str | None]
    scroll: Mapped[int] = mapped_column(server_default="0")
    screenshot: Mapped[bool] = mapped_column(server_default="false")
    load_media: Mapped[bool] = mapped_column(server_default="false")


class Domain(Base):
    __tablename__ = "domains"
    __table_args__ = (
        *limit_checks(),
        CheckConstraint(
            r"name ~ '^([a-z0-9_.-]*[a-z0-9_-]|\[[0-9a-f:]+\])$'", "name_is_a_lower_case_host_without_port"
        ),
        CheckConstraint(
            r"queue ~ '^[A-Za-z0-9_.-]+$' AND queue !~ '^(domain|shared)\.'", "queue_is_a_plain_name_of_your_own"
        ),
        Index("domains_pinned", "queue", postgresql_where="queue IS NOT NULL"),
    )

    name: Mapped[Name] = mapped_column(primary_key=True)
    rate_limit: Mapped[str | None]
    concurrency: Mapped[int | None]
    queue: Mapped[str | None]
    paused: Mapped[bool] = mapped_column(server_default="false")


class FrontierUrl(Base):
    """Until beat admits a seed, it has an empty domain and a random digest, so an INSERT can never conflict."""

    __tablename__ = "frontier"
    __table_args__ = (
        PrimaryKeyConstraint("crawl", "domain", "digest"),
        CheckConstraint("length(crawl) BETWEEN 1 AND 100", "crawl_name_has_1_to_100_characters"),
        CheckConstraint("isfinite(due_at)", "due_at_is_finite"),
        CheckConstraint("state IN ('pending', 'leased', 'done', 'failed', 'skipped')", "state_is_known"),
        Index("frontier_unadmitted", "id", postgresql_where="state = 'pending' AND NOT admitted"),
        Index(
            "frontier_ready",
            *("crawl", "domain", text("priority DESC"), "depth", "id"),
            postgresql_where="state = 'pending' AND admitted AND due_at IS NULL",
        ),
        Index(
            "frontier_delayed",
            *("crawl", "domain", "due_at"),
            postgresql_where="state = 'pending' AND admitted AND due_at IS NOT NULL",
        ),
        Index("frontier_revisits", "crawl", "revisit_at", postgresql_where="revisit_at IS NOT NULL"),
        Index("frontier_unreached", "crawl", postgresql_where="reason = 'not_reached' AND change <> 'removed'"),
        Index("frontier_leased", "token", postgresql_where="state = 'leased'"),
        Index(
            "frontier_out_of_scope",
            "crawl",
            text("reverse(domain)"),
            text(URL_TARGET),
            postgresql_where="reason = 'out_of_scope'",
        ),
    )

    url: Mapped[Name]
    crawl: Mapped[Name] = mapped_column(server_default="default")
    priority: Mapped[int] = mapped_column(server_default="0")
    due_at: Mapped[datetime | None]
    callback: Mapped[str | None]
    meta: Mapped[Json | None]
    method: Mapped[str] = mapped_column(server_default="GET")
    headers: Mapped[Json | None]
    body: Mapped[bytes | None]
    state: Mapped[str] = mapped_column(server_default="pending")
    reason: Mapped[str | None]
    detail: Mapped[str | None]
    id: Mapped[Big] = mapped_column(Identity())
    domain: Mapped[Name] = mapped_column(server_default="")
    digest: Mapped[uuid.UUID] = mapped_column(server_default=func.gen_random_uuid())
    admitted: Mapped[bool] = mapped_column(server_default="false")
    depth: Mapped[int] = mapped_column(server_default="0")
    hops: Mapped[int] = mapped_column(server_default="0")
    attempts: Mapped[int] = mapped_column(server_default="0")
    crashes: Mapped[int] = mapped_column(server_default="0")
    trials: Mapped[int] = mapped_column(server_default="0")
    kind: Mapped[str | None]
    seed: Mapped[str | None]
    parent: Mapped[str | None]
    token: Mapped[uuid.UUID | None]
    fetch_id: Mapped[Big | None]
    found_at: Mapped[datetime] = mapped_column(server_default=func.now())
    errback: Mapped[str | None]
    extracted_id: Mapped[Big | None]  # the fetch whose items are current
    items_digest: Mapped[uuid.UUID | None]
    change: Mapped[str | None]
    changed_run: Mapped[int | None]
    changed_at: Mapped[datetime | None]
    failing_since_run: Mapped[int | None]
    revisit_at: Mapped[datetime | None]
    revisit_seconds: Mapped[float | None]
