"""What a person means by what they type into the dashboard's forms."""

import re

from models.errors import UsageError
from models.options import is_rate
from tasks.policy.seeds import read_seed

_RATE = re.compile(
    r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+) ?(?:(?:requests?|req|pages?) ?)?"
    r"(?:(?:/|per |an? ) ?(s|sec|second|m|min|minute|h|hr|hour))?"
)
_SCHEME = re.compile("https?://", re.IGNORECASE)


def rate(text: str) -> str:
    """In Celery's syntax. It also understands the likes of `30 per minute`."""
    if is_rate(text):
        return text
    found = _RATE.fullmatch(" ".join(text.lower().split()))
    written = found and ("0" * found[1].startswith(".") + found[1] + (f"/{found[2][0]}" if found[2] else ""))
    if not (written and is_rate(written)):
        raise UsageError(f"{text!r:.100} is not a rate: write it like 5/s, 30/m or 100/h, or 0 for no limit")
    return written


def _on_line(line: str) -> list[str]:
    """A URL may have a space in its path or a comma in its query, so a line is split only in front of another URL."""
    gap = r"[,;]?\s[\s,;]*" if "?" in line else r"[\s,;]+"
    parts = [part for part in re.split(gap, line) if part]
    if len(parts) < 2:
        return [line]
    if all(map(read_seed, parts)):
        return parts
    marked = re.sub(gap, lambda found: "\n" if _SCHEME.match(line, found.end()) else found[0], line)
    return marked.split("\n")


def seeds(texts: list[str]) -> list[str]:
    return [url for text in texts for line in re.split(r"[\r\n]+", text) for url in _on_line(line.strip())]
