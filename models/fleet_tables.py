"""The private tables in which processes say that they are running."""

import uuid
from datetime import datetime

from sqlalchemy import Identity, text
from sqlalchemy.orm import Mapped, mapped_column

from models.schema import PRIVATE_SCHEMA
from models.tables import Base, Big, Json, Name

_PRIVATE = {"schema": PRIVATE_SCHEMA}


class Beat(Base):
    __tablename__ = "beats"
    __table_args__ = _PRIVATE

    name: Mapped[Name] = mapped_column(primary_key=True)
    pooled: Mapped[bool]
    started_at: Mapped[datetime]
    seen_at: Mapped[datetime]
    broker: Mapped[Json | None]


class Worker(Base):
    __tablename__ = "workers"
    __table_args__ = _PRIVATE

    name: Mapped[Name] = mapped_column(primary_key=True)
    version: Mapped[str]
    queues: Mapped[list[str] | None]
    slots: Mapped[int]
    max_slots: Mapped[int]
    pressure: Mapped[str | None]
    seen_at: Mapped[datetime]
    spiders: Mapped[list[str]] = mapped_column(server_default="{}")
    cpu: Mapped[float | None]
    memory: Mapped[float | None]


class Browser(Base):
    """Without `endpoint`, it is starting or recovering. With `machine`, it cannot be reached from any other."""

    __tablename__ = "browsers"
    __table_args__ = _PRIVATE

    name: Mapped[Name] = mapped_column(primary_key=True)
    kind: Mapped[str]
    machine: Mapped[str | None]
    protocol: Mapped[str]
    endpoint: Mapped[str | None]
    tabs: Mapped[int]
    pages: Mapped[Big] = mapped_column(server_default=text("0"))
    expires_at: Mapped[datetime]


class Seat(Base):
    """The right to one tab in a browser. Without `browser`, it is a place in line for any of those `wanted`."""

    __tablename__ = "seats"
    __table_args__ = _PRIVATE

    id: Mapped[Big] = mapped_column(Identity(always=True), primary_key=True)
    holder: Mapped[uuid.UUID]
    wanted: Mapped[list[str]]
    browser: Mapped[Name | None]
    endpoint: Mapped[str | None]
    expires_at: Mapped[datetime]
