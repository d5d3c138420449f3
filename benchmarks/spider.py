"""The rivals' job, as a user would write it for pgcrawl."""

from collections.abc import Iterator
from typing import Any

import pgcrawl


class Everything(pgcrawl.Spider):
    def parse(self, response: pgcrawl.Response) -> Iterator[Any]:
        yield {"url": response.url, "title": response.css("title::text").get()}
        yield from response.follow_all(css="a")
