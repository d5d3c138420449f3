"""What a person means by what they type into the dashboard's forms."""

import re

from models.errors import UsageError
from models.options import is_rate
from pgcrawl.seeds.cells import seed_or_none, shown, tidy

_RATE = re.compile(
    r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+) ?(?:(?:requests?|req|pages?) ?)?"
    r"(?:(?:/|per |an? ) ?(s|sec|second|m|min|minute|h|hr|hour))?"
)
_SCHEME = re.compile("[\"'<]?https?://", re.IGNORECASE)
_LIST_MARKER = re.compile(r"^(?:[-*+\u2022\u2013]|[0-9]+[.)])\s+")
_MARKDOWN_LINK = re.compile(r"\[[^\]]*\]\((\S+)\)")
_HEADING = re.compile(r"\b(url|link|site|website|domain|address|seed)s?\b", re.IGNORECASE)
_BLANK = " \t\xa0\u200b\ufeff"


def rate(text: str) -> str:
    """In Celery's syntax. It also understands the likes of `30 per minute`."""
    if is_rate(text):
        return text
    found = _RATE.fullmatch(" ".join(text.lower().split()))
    written = found and ("0" * found[1].startswith(".") + found[1] + (f"/{found[2][0]}" if found[2] else ""))
    if not (written and is_rate(written)):
        raise UsageError(f"{text!r:.100} is not a rate: write it like 5/s, 30/m or 100/h, or 0 for no limit")
    return written


def _in_cell(cell: str) -> list[str]:
    """A URL may have a space in its path or a comma in its query, so a cell is split only in front of another URL."""
    gap = r"[,;]?\s[\s,;]*" if "?" in cell else r"[\s,;]+"
    parts = [tidy(part) for part in re.split(gap, cell) if part]
    if len(parts) < 2:
        return [tidy(cell)]
    if all(map(seed_or_none, parts)):
        return parts
    marked = re.sub(gap, lambda found: "\n" if _SCHEME.match(cell, found.end()) else found[0], cell)
    return list(map(tidy, marked.split("\n")))


def _on_line(line: str) -> list[str]:
    """Of a row from a spreadsheet, only the cells that hold URLs."""
    bare = _LIST_MARKER.sub("", line).rstrip(",;")
    if link := _MARKDOWN_LINK.fullmatch(bare):
        bare = link[1]
    elif bare.startswith('["') and bare.endswith('"]'):
        bare = bare[1:-1].replace('","', '" "')
    urls = []
    for cell in bare.split("\t"):
        parts = _in_cell(cell.strip().rstrip(",;"))
        if all(map(seed_or_none, parts)):
            urls += parts
        elif "://" in cell:
            urls = []
            break
    if not urls:
        raise UsageError(f"{shown(line)} is not an http or https URL: write it like https://example.com/")
    return urls


def seeds(texts: list[str]) -> list[str]:
    """It leaves out comments, and a first line that only names the columns."""
    lines = [line.strip(_BLANK) for text in texts for line in text.splitlines()]
    lines = [line for line in lines if line not in ("", "[", "]") and not line.startswith("#")]
    has_heading = len(lines) > 1 and _HEADING.search(lines[0]) and not re.search(r"[./]|:\d", lines[0])
    return [url for line in lines[bool(has_heading) :] for url in _on_line(line)]
