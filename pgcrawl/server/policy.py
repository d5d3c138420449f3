"""What the operator's flags mean for the scrapes and crawls that clients ask for."""

import dataclasses
from typing import Any

from models.options import CrawlOptions, request_interval

SERVED_BYTES = 5_000_000  # less than for a crawl, since the server holds each page in memory several times
_OPERATORS_OWN = ("allow_networks", "proxies")


class Policy:
    """A limit that the operator gave is a ceiling: a client may ask for less, but never for more."""

    def __init__(self, given: dict[str, Any]) -> None:
        self._given = given
        self.defaults = CrawlOptions(**{"render": "auto", **given})
        self.for_scrapes = dataclasses.replace(self.defaults, max_bytes=given.get("max_bytes", SERVED_BYTES))

    def options(self, **asked: Any) -> CrawlOptions:
        """`asked` has fields of CrawlOptions."""
        given = self._given
        asked = {name: value for name, value in asked.items() if name not in _OPERATORS_OWN}
        if "rate_limit" in given and "rate_limit" in asked:
            asked["rate_limit"] = max(given["rate_limit"], asked["rate_limit"], key=request_interval)
        for name in {"concurrency", "max_bytes"} & given.keys() & asked.keys():
            asked[name] = min(given[name], asked[name])
        return dataclasses.replace(self.defaults, **asked)
