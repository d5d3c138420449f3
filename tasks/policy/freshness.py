"""When to ask for a page again, and how."""

import random

from models.records import Change, Lease

_LONGEST_SHARE, _FIRST_SHARE, _SHORTEST_SHARE = 0.9, 0.5, 1 / 16  # of the target
_BACK_OFF = 1.5


def conditions(lease: Lease) -> dict[str, str]:
    """The headers that let a server answer 304."""
    previous = lease.previous
    if previous is None or previous.status != 200 or not previous.sha256 or lease.method != "GET":
        return {}
    if previous.was_rendered:
        return {}  # what its scripts load may have changed although the page has not
    if any(name.lower().startswith(("if-", "range")) for name in lease.headers or ()):
        return {}
    validators = {"If-None-Match": previous.etag, "If-Modified-Since": previous.last_modified}
    return {name: value for name, value in validators.items() if value and value.isascii() and value.isprintable()}


def revisit_seconds(target: float, last: float | None, change: Change | None, *, failed: bool) -> float:
    """Sooner after a change or a failure, and later without. The jitter spreads pages that were fetched together."""
    if last is None:
        wait = target * _FIRST_SHARE
    else:
        wait = last / 2 if change else min(last, target / 4) if failed else last * _BACK_OFF
    return min(max(wait, target * _SHORTEST_SHARE), target * _LONGEST_SHARE) * random.uniform(0.9, 1)
