"""The private tables that hold what the fleet has counted."""

from datetime import datetime

from sqlalchemy import Identity, PrimaryKeyConstraint
from sqlalchemy.orm import Mapped, mapped_column

from models.schema import PRIVATE_SCHEMA
from models.tables import Base, Big, Json, Name

_PRIVATE = {"schema": PRIVATE_SCHEMA}


class Sample(Base):
    """What one process counted in a few seconds. It is appended, so that no worker waits for another's counter."""

    __tablename__ = "samples"
    __table_args__ = _PRIVATE

    id: Mapped[Big] = mapped_column(Identity(always=True), primary_key=True)
    at: Mapped[datetime]
    version: Mapped[Name]
    counts: Mapped[Json] = mapped_column(nullable=False)


class Series(Base):
    """The samples of `step` seconds from `at`, added up. With a step of 0, all that there ever were."""

    __tablename__ = "series"
    __table_args__ = _PRIVATE

    step: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime] = mapped_column(primary_key=True)
    version: Mapped[Name] = mapped_column(primary_key=True)
    name: Mapped[Name] = mapped_column(primary_key=True)
    value: Mapped[float]


class SiteSample(Base):
    """A worker's attempts, errors and seconds on some of its domains, for comparing versions."""

    __tablename__ = "site_samples"
    __table_args__ = (PrimaryKeyConstraint("at", "id"), _PRIVATE)

    at: Mapped[datetime]
    id: Mapped[Big] = mapped_column(Identity(always=True))
    version: Mapped[Name]
    sites: Mapped[Json] = mapped_column(nullable=False)
