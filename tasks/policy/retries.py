"""When a failed request is tried again."""

import random
import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

_LONGEST_BACK_OFF = 300.0
_SECONDS = re.compile(r"\+?([0-9]+(?:\.[0-9]*)?|\.[0-9]+)\s*(?:s|secs?|seconds?)?\s*(?:[,;].*)?", re.IGNORECASE)
_EARLIEST_TIMESTAMP = 1e9  # some servers send a Unix time; nobody asks for a wait of thirty years


def is_retryable(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status not in (501, 505))


def back_off(attempts: int) -> float:
    """Seconds before the next attempt: 1 to 1.5 after the first, and twice as long after each later one."""
    return min(2.0 ** (attempts - 1), _LONGEST_BACK_OFF) * random.uniform(1, 1.5)


def _date(text: str | None) -> datetime | None:
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        try:
            moment = parse(text or "")
        except (ValueError, OverflowError):
            continue
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None


def retry_after(value: str | None, server_date: str | None, now: datetime) -> float | None:
    """The seconds that Retry-After asks for. A date is set against the server's own clock, which may be wrong."""
    value = (value or "").strip().strip('"')
    reference = _date(server_date) or now
    if number := _SECONDS.fullmatch(value):
        seconds = float(number[1])
        moment = reference.timestamp()
        return max(0.0, seconds - moment) if _EARLIEST_TIMESTAMP < seconds < 2 * moment else seconds
    until = _date(value)
    return None if until is None else max(0.0, (until - reference).total_seconds())
