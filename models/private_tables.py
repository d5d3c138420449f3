"""The tables of the private schema. They may change with any release, under the public views."""

import uuid
from datetime import datetime

from sqlalchemy import BigInteger, CheckConstraint, Identity, Index, PrimaryKeyConstraint, SmallInteger, func, text
from sqlalchemy.dialects.postgresql import ARRAY, JSON, TSVECTOR
from sqlalchemy.orm import Mapped, mapped_column

from models import fleet_tables, metric_tables
from models.schema import PRIVATE_SCHEMA
from models.tables import Base, Big, Json, Name, limit_checks

__all__ = ["Base", "fleet_tables", "metric_tables"]

_PRIVATE = {"schema": PRIVATE_SCHEMA}


class Fetch(Base):
    """Appended for every request. After a 304, `reuses` names the fetch whose response still holds."""

    __tablename__ = "fetches"
    __table_args__ = (PrimaryKeyConstraint("crawl", "domain", "digest", "id"), _PRIVATE)

    crawl: Mapped[Name]
    domain: Mapped[Name]
    digest: Mapped[uuid.UUID]
    id: Mapped[Big] = mapped_column(autoincrement=True)
    run: Mapped[int]
    fetched_at: Mapped[datetime]
    seconds: Mapped[float]
    worker: Mapped[str]
    status: Mapped[int | None] = mapped_column(SmallInteger)
    error: Mapped[str | None]
    request_headers: Mapped[Json | None]
    headers: Mapped[Json | None]
    content_type: Mapped[str | None]
    charset: Mapped[str | None]
    location: Mapped[str | None]
    title: Mapped[str | None]
    sha256: Mapped[bytes | None]
    size: Mapped[Big | None]
    links: Mapped[list[str] | None]
    reuses: Mapped[Big | None]
    rendered: Mapped[bool] = mapped_column(server_default="false")
    screenshot: Mapped[bytes | None]


class Body(Base):
    """Held in `data`, or in object storage at `location`. `stored_at` moves on whenever a fetch brings it again."""

    __tablename__ = "bodies"
    __table_args__ = (CheckConstraint("data IS NOT NULL OR location IS NOT NULL", "body_is_somewhere"), _PRIVATE)

    crawl: Mapped[Name] = mapped_column(primary_key=True)
    domain: Mapped[Name] = mapped_column(primary_key=True)
    sha256: Mapped[bytes] = mapped_column(primary_key=True)
    compression: Mapped[str] = mapped_column(server_default="zstd")
    data: Mapped[bytes | None]
    location: Mapped[str | None]
    stored_at: Mapped[datetime] = mapped_column(server_default=func.now())


class Item(Base):
    """`data` is json and not jsonb, which would lose the order of the fields."""

    __tablename__ = "items"
    __table_args__ = _PRIVATE

    crawl: Mapped[Name] = mapped_column(primary_key=True)
    domain: Mapped[Name] = mapped_column(primary_key=True)
    digest: Mapped[uuid.UUID] = mapped_column(primary_key=True)
    fetch_id: Mapped[Big] = mapped_column(primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    data: Mapped[Json] = mapped_column(JSON, nullable=False)


class Unindexed(Base):
    """A page whose document is out of date."""

    __tablename__ = "unindexed"
    __table_args__ = (PrimaryKeyConstraint("crawl", "id"), _PRIVATE)

    id: Mapped[Big] = mapped_column(Identity(always=True))
    crawl: Mapped[Name]
    domain: Mapped[Name]
    digest: Mapped[uuid.UUID]
    since: Mapped[datetime] = mapped_column(server_default=func.now())
    trace: Mapped[str | None]


class Document(Base):
    """A page's words and likeness. Only an original has `bands`, by which its copies find it."""

    __tablename__ = "documents"
    __table_args__ = (
        Index("documents_words", "words", postgresql_using="gin"),
        Index("documents_bands", "bands", postgresql_using="gin", postgresql_with={"fastupdate": "off"}),
        Index("documents_copies", "crawl", "original_digest", postgresql_where="original_digest IS NOT NULL"),
        _PRIVATE,
    )

    crawl: Mapped[Name] = mapped_column(primary_key=True)
    domain: Mapped[Name] = mapped_column(primary_key=True)
    digest: Mapped[uuid.UUID] = mapped_column(primary_key=True)
    url: Mapped[str]
    words: Mapped[str] = mapped_column(TSVECTOR)
    sketch: Mapped[bytes]
    bands: Mapped[list[int] | None] = mapped_column(ARRAY(BigInteger))
    canonical: Mapped[str | None]
    canonical_domain: Mapped[Name | None]
    canonical_digest: Mapped[uuid.UUID | None]
    original_domain: Mapped[Name | None]
    original_digest: Mapped[uuid.UUID | None]


class Turn(Base):
    """The lease on a domain. `token` comes from beat and marks the leased URLs; `claim` from the worker."""

    __tablename__ = "turns"
    __table_args__ = _PRIVATE

    domain: Mapped[Name] = mapped_column(primary_key=True)
    crawl: Mapped[Name]
    token: Mapped[uuid.UUID]
    queue: Mapped[str]
    pinned: Mapped[bool]
    claim: Mapped[uuid.UUID | None]
    worker: Mapped[str | None]
    suspect: Mapped[uuid.UUID | None]
    lanes: Mapped[int] = mapped_column(server_default="1")
    pages: Mapped[int] = mapped_column(server_default="0")
    dispatched_at: Mapped[datetime] = mapped_column(server_default=func.now())
    claimed_at: Mapped[datetime | None]
    expires_at: Mapped[datetime]
    unshared: Mapped[int | None]  # once it shares its domain: the requests still in flight that have no pass


class Pass(Base):
    """A request to a domain that has guests: in flight, or waiting in line by `id`."""

    __tablename__ = "passes"
    __table_args__ = _PRIVATE

    domain: Mapped[Name] = mapped_column(primary_key=True)
    id: Mapped[Big] = mapped_column(Identity(always=True), primary_key=True)
    expires_at: Mapped[datetime]


class Backlog(Base):
    """When a crawl next needs a turn on a domain, what it has spent there in this run, and its spider's terms."""

    __tablename__ = "backlogs"
    __table_args__ = (
        *limit_checks(),
        Index("backlogs_due", "crawl", "due_at", postgresql_where="due_at IS NOT NULL"),
        _PRIVATE,
    )

    domain: Mapped[Name] = mapped_column(primary_key=True)
    crawl: Mapped[Name] = mapped_column(primary_key=True)
    due_at: Mapped[datetime | None]
    not_before: Mapped[datetime | None]
    pages: Mapped[Big] = mapped_column(server_default=text("0"))
    seconds: Mapped[float] = mapped_column(server_default=text("0"))
    traps: Mapped[bytes | None]
    rate_limit: Mapped[str | None]
    concurrency: Mapped[int | None]
    session: Mapped[Json | None]
    lessons: Mapped[Json | None]


class Wakeup(Base):
    """With `due_at`, URLs became pending. Without, a limit changed on the crawl or the domain that it names."""

    __tablename__ = "wakeups"
    __table_args__ = _PRIVATE

    id: Mapped[Big] = mapped_column(Identity(always=True), primary_key=True)
    crawl: Mapped[Name | None]
    domain: Mapped[Name | None]
    due_at: Mapped[datetime | None]


class Tally(Base):
    """A change in the number of URLs in a state. A crawl's tallies add up to its exact counts."""

    __tablename__ = "tallies"
    __table_args__ = (PrimaryKeyConstraint("crawl", "id"), _PRIVATE)

    id: Mapped[Big] = mapped_column(Identity(always=True))
    crawl: Mapped[Name]
    state: Mapped[str]
    reason: Mapped[str | None]
    urls: Mapped[Big]


class Control(Base):
    """The lock for a crawl's caps. A crawl started in the foreground runs only until `attended_until`."""

    __tablename__ = "controls"
    __table_args__ = _PRIVATE

    crawl: Mapped[Name] = mapped_column(primary_key=True)
    next_ticket_at: Mapped[datetime | None]
    attended_until: Mapped[datetime | None]
    releasing: Mapped[bool] = mapped_column(server_default="false")  # its deferred URLs, batch by batch


class Root(Base):
    __tablename__ = "roots"
    __table_args__ = (Index("roots_to_review", "crawl", "reviews_left", postgresql_where="reviews_left > 0"), _PRIVATE)

    crawl: Mapped[Name] = mapped_column(primary_key=True)
    domain: Mapped[Name] = mapped_column(primary_key=True)
    digest: Mapped[uuid.UUID] = mapped_column(primary_key=True)
    port: Mapped[str]
    prefix: Mapped[str]
    trusted: Mapped[bool]
    secure: Mapped[bool]
    reviews_left: Mapped[int]


class Sighting(Base):
    """A known URL was seen again at `depth`: by a link that may be `followed`, by a redirect, or as an asset."""

    __tablename__ = "sightings"
    __table_args__ = _PRIVATE

    id: Mapped[Big] = mapped_column(Identity(always=True), primary_key=True)
    crawl: Mapped[Name]
    domain: Mapped[Name]
    digest: Mapped[uuid.UUID]
    depth: Mapped[int]
    parent: Mapped[str | None]
    followed: Mapped[bool] = mapped_column(server_default="false")
    redirected_to: Mapped[str | None]
    kind: Mapped[str | None]


class Cookie(Base):
    __tablename__ = "cookies"
    __table_args__ = _PRIVATE

    crawl: Mapped[Name] = mapped_column(primary_key=True)
    domain: Mapped[Name] = mapped_column(primary_key=True)
    digest: Mapped[uuid.UUID] = mapped_column(primary_key=True)
    host_only: Mapped[bool]
    path: Mapped[str]
    name: Mapped[str]
    value: Mapped[str]
    secure: Mapped[bool]
    expires: Mapped[float | None]
    changed_at: Mapped[datetime]
    http_only: Mapped[bool] = mapped_column(server_default="false")


class Login(Base):
    """The user and password of a seed's URL."""

    __tablename__ = "logins"
    __table_args__ = _PRIVATE

    crawl: Mapped[Name] = mapped_column(primary_key=True)
    domain: Mapped[Name] = mapped_column(primary_key=True)
    origin: Mapped[Name] = mapped_column(primary_key=True)
    header: Mapped[str]


class Host(Base):
    __tablename__ = "hosts"
    __table_args__ = (Index("hosts_down", "down_since", postgresql_where="down_since IS NOT NULL"), _PRIVATE)

    domain: Mapped[Name] = mapped_column(primary_key=True)
    last_request_at: Mapped[datetime | None]
    blocked_until: Mapped[datetime | None]
    down_since: Mapped[datetime | None]
    failures: Mapped[int] = mapped_column(server_default="0")
    crawl_delay: Mapped[float] = mapped_column(server_default=text("0"))
    slowdown: Mapped[float] = mapped_column(server_default=text("0"))
    usual_latency: Mapped[float] = mapped_column(server_default=text("0"))
    recent_latency: Mapped[float] = mapped_column(server_default=text("0"))
    probe_url: Mapped[str | None]
    shared_until: Mapped[datetime | None]


class Robots(Base):
    __tablename__ = "robots"
    __table_args__ = _PRIVATE

    domain: Mapped[Name] = mapped_column(primary_key=True)
    origin: Mapped[Name] = mapped_column(primary_key=True)
    status: Mapped[int] = mapped_column(SmallInteger)
    content: Mapped[str]
    fetched_at: Mapped[datetime] = mapped_column(server_default=func.now())
