"""The fixtures' spider. Run as a script, it reaches the workers as a pickle."""

import sys
from collections.abc import Iterator
from typing import Any

import pgcrawl
from pgcrawl import Request, Response, SessionHeaders, Spider


class Member(Spider):
    home: str

    def login(self) -> Iterator[Request]:
        yield Request(self.home + "login", self.keep_token, data={"user": "ada"})

    def keep_token(self, response: Response) -> Iterator[SessionHeaders]:
        yield SessionHeaders({"Authorization": f"Bearer {response.text}"})

    def parse(self, response: Response) -> Iterator[Request]:
        for n in range(1, 31):
            yield Request(f"{self.home}{n}", self.product, json={"n": n}, headers={"X-N": str(n)}, meta={"n": n})

    def product(self, response: Response) -> Iterator[dict[str, Any]]:
        yield {"n": response.meta["n"], "sent": response.text}


if __name__ == "__main__":
    pgcrawl.crawl(Member, seeds=sys.argv[1:], name="pickled", arguments={"home": sys.argv[1]}, rate_limit="0").wait()
