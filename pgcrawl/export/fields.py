"""The fields of an exported record."""

from models.errors import UsageError

DEFAULT_FIELDS = ("url", "status", "title", "content_type", "depth", "fetched_at", "location", "error")
ALL_FIELDS = (*DEFAULT_FIELDS, "seed", "parent", "headers", "html", "text", "links")


def parse_fields(text: str | None) -> tuple[str, ...]:
    if text is None:
        return DEFAULT_FIELDS
    names = tuple(dict.fromkeys(name.strip() for name in text.split(",")))
    for name in names:
        if name not in ALL_FIELDS:
            raise UsageError(f"--fields has no field {name!r}: choose from {', '.join(ALL_FIELDS)}")
    return names
