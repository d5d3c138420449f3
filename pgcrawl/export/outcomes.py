"""Where URLs lead in the end, after their redirects: for a row for each seed, and for broken links."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from models.database import AnyRow
from models.queries.reporting.export import Key
from models.reasons import SPIDER_FAULTS, Reason
from pgcrawl.export.page_records import RecordMaker
from pgcrawl.export.table import Record
from tasks.fetch.adapter import REDIRECT_STATUSES
from tasks.policy.identity import digest_of
from tasks.policy.scope import MAX_HOPS
from tasks.policy.urls import normalise

# The site answered these, and the fault is ours.
_NOT_THE_LINK = (Reason.TOO_LARGE, Reason.CRASHED, Reason.STORE_REFUSED, Reason.INTERNAL_ERROR, *SPIDER_FAULTS)
_REMEMBERED, _AT_ONCE = 50_000, 500


def _onward(row: AnyRow) -> str | None:
    if row.reason == Reason.NO_HTTPS:
        return str(row.url).replace("https:", "http:", 1)
    return row.location if row.state != "failed" else None


def _is_broken(row: AnyRow) -> bool:
    if row.state == "failed":
        return row.reason not in _NOT_THE_LINK
    if row.state != "done":
        return bool(row.reason == Reason.TOO_MANY_REDIRECTS)
    # One with a detail has a Location, but not to a web page.
    return bool(row.status >= 400 or (row.status in REDIRECT_STATUSES and not (row.location or row.detail)))


class Outcomes:
    def __init__(self, maker: RecordMaker, ignored: tuple[str, ...]) -> None:
        self._maker, self._ignored = maker, ignored
        self._faults: dict[str, Record | None] = {}

    def _rows(self, urls: Iterable[str]) -> dict[str, AnyRow]:
        keys = {
            href: Key(url.domain, digest_of(url.with_route_of(href), self._ignored))
            for href in urls
            if (url := normalise(href))
        }
        found = {row.digest.replace("-", ""): row for row in self._maker.rows(list(keys.values()))} if keys else {}
        return {href: found[key.digest] for href, key in keys.items() if key.digest in found}

    def _ends(self, rows: Sequence[AnyRow]) -> list[AnyRow]:
        ends = list(rows)
        for _ in range(MAX_HOPS + 2):
            if not (targets := self._rows(filter(None, map(_onward, ends)))):
                break
            ends = [targets.get(_onward(row) or "", row) for row in ends]
        return ends

    def of_seeds(self, batches: Iterable[Sequence[AnyRow]]) -> Iterator[Record | None]:
        urls = deque[str]()

        def ends() -> Iterator[list[AnyRow]]:
            for seeds in batches:
                urls.extend(seed.url for seed in seeds)
                yield self._ends(seeds)

        for record in self._maker.records(ends()):
            seed = urls.popleft()
            yield record | {"seed": seed} if record and "seed" in record else record

    def _judge(self, urls: list[str]) -> None:
        if len(self._faults) > _REMEMBERED:
            self._faults = {}
        new = [url for url in urls if url not in self._faults]
        rows = self._rows(new)
        broken = {url: end for url, end in zip(rows, self._ends(list(rows.values())), strict=True) if _is_broken(end)}
        self._faults |= dict.fromkeys(new)
        for (url, end), record in zip(broken.items(), self._maker.records([list(broken.values())]), strict=True):
            own = {"url": url, "location": end.url if end is not rows[url] else None}
            self._faults[url] = record and record | {name: value for name, value in own.items() if name in record}

    def broken_links(self, page: AnyRow, links: list[str]) -> Iterator[Record]:
        """A seed that is broken has no referring page."""
        links = links if page.change != "removed" else []
        for urls, parent in (([page.url] if page.depth == 0 and page.parent is None else [], None), (links, page.url)):
            for start in range(0, len(urls), _AT_ONCE):
                self._judge(some := urls[start : start + _AT_ONCE])
                for record in filter(None, map(self._faults.get, some)):
                    yield record | {"parent": parent} if "parent" in record else record
