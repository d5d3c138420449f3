"""How to ask for a page again."""

from models.records import Lease


def conditions(lease: Lease, header_lines: tuple[str, ...]) -> dict[str, str]:
    """The headers that let a server answer 304. `header_lines` are the crawl's."""
    previous = lease.previous
    if previous is None or previous.status != 200 or not previous.sha256 or lease.method != "GET":
        return {}
    if previous.was_rendered:
        return {}  # what its scripts load may have changed although the page has not
    if any(name.lower().startswith(("if-", "range")) for name in lease.headers or ()):
        return {}
    if "no-cache" in map(_cache_control, header_lines):
        return {}  # as in a browser's forced reload
    validators = {"If-None-Match": previous.etag, "If-Modified-Since": previous.last_modified}
    return {name: value for name, value in validators.items() if value and value.isascii() and value.isprintable()}


def _cache_control(line: str) -> str | None:
    name, _, value = line.lower().partition(":")
    return value.strip() if name == "cache-control" else None
