"""Which of a crawl's results a person asks for."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, Self

from models.errors import UsageError
from models.options import duration
from pgcrawl.export.fields import ALL_FIELDS, CHUNK_FIELDS, CONTENT_FIELDS, DEFAULT_CHUNK_FIELDS, DEFAULT_FIELDS
from pgcrawl.export.media_types import check_types
from pgcrawl.option_checks import check_count, check_selectors

ITEM_ROWS = ("items", "history")
ROWS = ("pages", *ITEM_ROWS, "seeds", "broken", "chunks")
CHUNK_SIZE, LEAST_CHUNK_SIZE, _MOST_CHUNK_SIZE = 2000, 100, 10**9
_DEFAULTS = {
    "chunks": DEFAULT_CHUNK_FIELDS,
    "seeds": ("seed", "url", "state", "status", "title", "content_type", "fetched_at", "error"),
    "broken": ("url", "status", "error", "location", "parent"),
}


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
    raw: bool = False  # also the request and the body, for an archive or for files
    select: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()
    whole_page: bool = False
    chunk_size: int | None = None
    type: tuple[str, ...] = ()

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
        select: Iterable[str] | str | None = None,
        remove: Iterable[str] | str | None = None,
        whole_page: bool = False,
        chunk_size: int | None = None,
        type: Iterable[str] | str | None = None,
    ) -> Self:
        if rows is not None and rows not in ROWS:
            raise UsageError(f"--rows {rows!r} is unknown: choose from {', '.join(ROWS)}")
        if rows not in (None, "pages", "items", "chunks") and (changed or since is not None or distinct or fresh):
            raise UsageError(
                f"--changed, --since, --distinct and --fresh apply to pages, items and chunks, and not to --rows {rows}"
            )
        if rows == "chunks" and changed + fresh + (since is not None) > 1:
            raise UsageError("--rows chunks takes only one of --changed, --since and --fresh")
        if chunk_size is not None:
            check_count("--chunk-size", chunk_size, LEAST_CHUNK_SIZE, _MOST_CHUNK_SIZE)
            if rows != "chunks":
                raise UsageError("--chunk-size applies to chunks: add --rows chunks")
        if (types := check_types(type)) and rows not in (None, "pages", "chunks"):
            raise UsageError(f"--type applies to pages and chunks, and not to --rows {rows}")
        names = fields.split(",") if isinstance(fields, str) else fields
        named = None if names is None else tuple(dict.fromkeys(name.strip() for name in names))
        return cls(
            rows or ("pages" if types else None),
            named,
            changed,
            None if since is None else _moment(since),
            distinct,
            fresh,
            select=check_selectors("--select", select),
            remove=check_selectors("--remove", remove),
            whole_page=whole_page,
            chunk_size=chunk_size,
            type=types,
        ).checked()

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any]) -> Self:
        """From all that a command was given."""
        return cls.of(**{name: flags[name] for name in cls._fields if name in flags})

    def checked(self) -> Self:
        known = dict.fromkeys((*CHUNK_FIELDS, *ALL_FIELDS) if self.rows == "chunks" else ALL_FIELDS)
        for name in self.fields or ():
            if not name or (self.rows not in (None, *ITEM_ROWS) and name not in known):
                raise UsageError(f"--fields has no field {name!r}: choose from {', '.join(known)}")
        return self

    @property
    def columns(self) -> tuple[str, ...]:
        """Of rows that are not items."""
        defaults = (*DEFAULT_FIELDS, "change") if self.is_about_changes else DEFAULT_FIELDS
        fields = self.fields or _DEFAULTS.get(self.rows or "", defaults)
        if self.rows == "chunks" and self.is_about_changes:  # without these, a removal would say nothing
            return tuple(dict.fromkeys((*fields, "id", "change")))
        return fields

    def idle_flags(self) -> list[str]:
        """A warning for each flag that cannot affect the output."""
        content = set() if self.rows in ITEM_ROWS else set(self.columns) & set(CONTENT_FIELDS)
        content |= {"markdown"} if self.rows == "chunks" else set()
        advice = "ask for --fields url,markdown, --rows chunks or -o FOLDER/"
        given = {"--select": self.select, "--remove": self.remove, "--whole-page": self.whole_page}
        if not content:
            return [
                f"{flag} has no effect, since the output has no text of pages: {advice}"
                for flag in given
                if given[flag]
            ]
        if self.whole_page and self.select:
            return ["--whole-page has no effect beside --select"]
        if self.whole_page and content == {"text"}:
            return ["--whole-page has no effect, since the field `text` always holds the whole page"]
        return []

    @property
    def is_about_changes(self) -> bool:
        return self.changed or self.since is not None
