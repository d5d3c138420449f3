"""Which of a crawl's results a person asks for."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Self

from models.errors import UsageError
from models.options import duration
from pgcrawl.export.fields import ALL_FIELDS

ITEM_ROWS = ("items", "history")
ROWS = ("pages", *ITEM_ROWS, "seeds", "broken")


def _moment(since: str | datetime | timedelta) -> datetime:
    try:
        if isinstance(since, str):
            seconds = duration(since)
            since = datetime.fromisoformat(since) if seconds is None else timedelta(seconds=seconds)
        return datetime.now(UTC) - since if isinstance(since, timedelta) else since.astimezone(UTC)
    except (ValueError, OverflowError):
        raise UsageError(f"--since {since!r} is not a time: write it like 24h, 7d or 2030-01-31T06:00") from None


class Selection(NamedTuple):
    rows: str | None = None  # None until it is known whether the crawl has a spider
    fields: tuple[str, ...] | None = None
    changed: bool = False
    since: datetime | None = None
    distinct: bool = False
    fresh: bool = False
    raw: bool = False  # also the request and the body, for an archive

    @classmethod
    def of(
        cls,
        rows: str | None = None,
        fields: str | Sequence[str] | None = None,
        *,
        changed: bool = False,
        since: str | datetime | timedelta | None = None,
        distinct: bool = False,
        fresh: bool = False,
    ) -> Self:
        if rows is not None and rows not in ROWS:
            raise UsageError(f"--rows {rows!r} is unknown: choose from {', '.join(ROWS)}")
        if rows not in (None, "pages", "items") and (changed or since is not None or distinct or fresh):
            raise UsageError(
                f"--changed, --since, --distinct and --fresh apply to pages and items, and not to --rows {rows}"
            )
        names = fields.split(",") if isinstance(fields, str) else fields
        named = None if names is None else tuple(dict.fromkeys(name.strip() for name in names))
        return cls(rows, named, changed, None if since is None else _moment(since), distinct, fresh).checked()

    def checked(self) -> Self:
        for name in self.fields or ():
            if not name or (self.rows not in (None, *ITEM_ROWS) and name not in ALL_FIELDS):
                raise UsageError(f"--fields has no field {name!r}: choose from {', '.join(ALL_FIELDS)}")
        return self

    @property
    def is_about_changes(self) -> bool:
        return self.changed or self.since is not None
