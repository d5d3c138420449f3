"""A command's seeds, kept in a temporary file so that a long list takes no memory."""

import itertools
import json
import tempfile
from collections.abc import Iterator

from models.records import storable
from pgcrawl.seeds.cells import without_login
from tasks.policy.seeds import Seed
from tasks.policy.urls import request_digest, split_routed
from tasks.spider.messages import SpiderRequest

_BATCH = 5000


class Seeds:
    def __init__(self) -> None:
        self.count = 0
        self._spool = tempfile.TemporaryFile("w+", encoding="utf-8")  # noqa: SIM115
        self._invalid = tempfile.TemporaryFile("w+", encoding="utf-8")  # noqa: SIM115
        self._first_domain = ""
        self._checksum = self._route_checksum = 0

    def add(self, seed: Seed) -> None:
        url = seed.url
        self.count += 1
        request = json.dumps(seed.request) if seed.request else ""
        self._spool.write(f"{url.href}\t{seed.is_bare or ''}\t{seed.authorization or ''}\t{request}\n")
        self._first_domain = min(self._first_domain or url.domain, url.domain)
        # Sums, so that the order does not matter.
        self._checksum += int(request_digest("GET", url.without_route.href), 16)
        self._route_checksum += int(request_digest("GET", url.href), 16) if url.route else 0

    def add_invalid(self, text: str, why: str) -> None:
        """It is never requested, but has a row that says why."""
        self._invalid.write(json.dumps({"url": storable(without_login(text)), "detail": storable(why)}) + "\n")

    def add_request(self, request: SpiderRequest) -> None:
        url = split_routed(request.url)
        assert url is not None
        self.add(Seed(url, request=request._asdict() | {"body": request.body.hex() if request.body else None}))

    def crawl_name(self, scope: str, *, routes: bool) -> str:
        """The same seeds and scope always give the same name: that is how a command resumes."""
        checksum = self._checksum + routes * self._route_checksum
        return f"{self._first_domain.strip('[]')[:60]}-{request_digest(scope, str(checksum))[:8]}"

    def batches(self) -> Iterator[list[Seed]]:
        self._spool.seek(0)
        while lines := list(itertools.islice(self._spool, _BATCH)):
            rows = (line.rstrip("\n").split("\t") for line in lines)
            yield [
                Seed(url, bool(bare), login or None, json.loads(request) if request else None)
                for href, bare, login, request in rows
                if (url := split_routed(href))
            ]

    def invalid_batches(self) -> Iterator[list[dict[str, str]]]:
        self._invalid.seek(0)
        while lines := list(itertools.islice(self._invalid, _BATCH)):
            yield list(map(json.loads, lines))

    def close(self) -> None:
        self._invalid.close()
        self._spool.close()
