"""One seed, as it is typed or stands in a cell."""

import re

from models.errors import UsageError
from tasks.policy.seeds import Seed, read_seed

_PADDING = " \t\r\n\xa0\u200b\u200e\u200f\u202f\u2060\u3000\ufeff"
_WRAPPERS = {'"': '"', "'": "'", "<": ">", "\u201c": "\u201d"}
_FORMULA = re.compile(r'=\s*(?:HYPERLINK\(\s*)?"([^"]*)"', re.IGNORECASE)
_LOGIN = re.compile(r"^([a-zA-Z]+://|//)?[^/]*:.*@|(?<=//)[^/]*:.*@")
_SECOND_URL = re.compile(r"\s[\"']?https?://", re.IGNORECASE)


def tidy(cell: str) -> str:
    """Without what editors and spreadsheets put around a value."""
    cell = cell.strip(_PADDING)
    if formula := cell.startswith("=") and _FORMULA.match(cell):
        return formula[1]
    if len(cell) > 1 and _WRAPPERS.get(cell[0]) == cell[-1]:
        return cell[1:-1].strip(_PADDING)
    return cell.removeprefix("'")


def without_login(text: str) -> str:
    return _LOGIN.sub(r"\1...@", text[:1000])


def shown(text: str) -> str:
    text = without_login(text)
    return repr(text if len(text) <= 100 else text[:100] + "...")


def parse_seed(text: str) -> Seed:
    if "\ufffd" in text or "\0" in text:
        raise UsageError(
            f"{shown(text)} has characters that cannot be read: name the file's encoding with --seeds-encoding"
        )
    if text.lstrip().startswith(("{", '["')):
        raise UsageError(f"{shown(text)} is not a line of valid JSON with a URL in it")
    if _SECOND_URL.search(text):
        raise UsageError(f"{shown(text)} has more than a URL: put one, and nothing else, in each line or cell")
    seed = read_seed(text)
    # The URL standard allows a comma in a host, but here it can only be the start of another column.
    if seed is None or not set(seed.url.host).isdisjoint(",;\"'"):
        raise UsageError(f"{shown(text)} is not an http or https URL: write it like https://example.com/")
    return seed


def seed_or_none(cell: str) -> Seed | None:
    try:
        return parse_seed(tidy(cell).replace("\ufffd", "_"))
    except UsageError:
        return None
