"""Learns each site's template from a sample of its stored pages, and keeps it.

A template is learned again once enough of the sample is new. That covers a site that has grown, since the sample is
spread over all its pages, and one that was redesigned, since its bodies have changed.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from cachetools import LRUCache

from models.database import AnyRow, Connection, Database
from models.queries.storage import index, listing, site_templates, stored
from models.queries.storage.site_templates import Site
from tasks.extract.readers import outline_all
from tasks.extract.reading import Source
from tasks.extract.template import LEAST_PAGES, SAMPLE_PAGES, Template, learn
from tasks.system.bodystore import read_body
from tasks.system.service import touch_heartbeat

# The share of the sample that must be new. The first is for a crawl that runs, whose sample will soon change again.
_MUCH_NEW, _SOME_NEW = 0.5, 0.1
_FRESH_SECONDS = 3600  # after this, the second is enough in a crawl that runs, too
_NEARLY_SAME = 0.9
_CACHED_HASHES, _ENTRY_HASHES = 500_000, 10  # about 40 MB; what an entry takes beside its hashes


class Version(NamedTuple):
    template: Template = Template()
    number: int = 0  # 0 if the site has no stored template


_Key = tuple[Site, int | None, datetime | None]


class Templates:
    """Those of one crawl, for one export or one round of indexing. No transaction may be open during a call."""

    def __init__(self, database: Database, crawl: str, processes: int | None = None) -> None:
        self._database, self._crawl, self._processes = database, crawl, processes
        self._cache: LRUCache[_Key, Version] = LRUCache(_CACHED_HASHES, _weight)
        self._small: set[str] = set()

    def expect(self, domains: Iterable[str]) -> None:
        """Given the domains of the next few hundred pages, it saves a query for each that is too small to have one."""
        with self._database.short_transaction() as connection:
            self._small = set(site_templates.small_domains(connection, self._crawl, set(domains), LEAST_PAGES))

    def site(self, domain: str, url: str) -> Site:
        return Site(self._crawl, domain, url.split("/", 3)[2])

    def current(self, domain: str, url: str) -> Template:
        return self.version(self.site(domain, url)).template

    def earlier(self, domain: str, url: str, *, run: int | None = None, moment: datetime | None = None) -> Template:
        """The one in use before that run began, or at that moment. If none is stored, that of the pages of then."""
        return self.version(self.site(domain, url), run, moment).template

    def version(self, site: Site, run: int | None = None, moment: datetime | None = None) -> Version:
        if (key := (site, run, moment)) in self._cache:
            return self._cache[key]
        if site.domain in self._small:
            return Version()
        found = self._current(site) if run is None and moment is None else self._earlier(site, run, moment)
        self._cache[key] = found
        return found

    def _earlier(self, site: Site, run: int | None, moment: datetime | None) -> Version:
        with self._database.short_transaction() as connection:
            if kept := site_templates.earlier(connection, site, run, moment):
                return Version(_template(kept))
            sample = _sample(connection, site, run, moment)
        return Version(self._learn(sample) if len(sample) >= LEAST_PAGES else Template())

    def _current(self, site: Site) -> Version:
        with self._database.short_transaction() as connection:
            kept, sample = site_templates.newest(connection, site), _sample(connection, site)
            crawl = site_templates.crawl_state(connection, site.crawl) if kept or len(sample) >= LEAST_PAGES else None
        if crawl is None:
            return Version()
        old = Version(_template(kept), kept.version) if kept else Version()
        hashes = [int.from_bytes(page.sha256[:8], "big", signed=True) for page in sample]
        new_share = len(set(hashes).difference(kept.sample if kept else ())) / max(len(hashes), 1)
        is_outdated = new_share >= _SOME_NEW and len(sample) >= LEAST_PAGES
        if kept and not (is_outdated and (crawl.is_at_rest or new_share >= _MUCH_NEW or kept.age > _FRESH_SECONDS)):
            if crawl.is_writable and kept.is_provisional != is_outdated:
                with self._database.transaction() as connection:
                    index.lock(connection, site.crawl)
                    site_templates.mark(connection, site, old.number, is_provisional=is_outdated)
            return old
        learned = self._learn(sample)
        new = old if kept and _are_nearly_same(learned, old.template) else Version(learned, old.number + 1)
        return self._store(site, kept, new, hashes) if crawl.is_writable else new

    def _store(self, site: Site, kept: AnyRow | None, new: Version, sample: list[int]) -> Version:
        """Of two processes that learn at once, the first to get here decides for both."""
        with self._database.transaction() as connection:
            index.lock(connection, site.crawl)
            newest = site_templates.newest(connection, site)
            if newest and (not kept or newest.sampled_at != kept.sampled_at):
                return Version(_template(newest), newest.version)
            if kept and new.number == kept.version:
                site_templates.confirm(connection, site, new.number, sample)
            else:
                values = {name: sorted(hashes) for name, hashes in new.template._asdict().items()}
                is_different = kept is not None or new.template != Template()
                site_templates.add(
                    connection, site, values | {"version": new.number, "sample": sample}, is_different=is_different
                )
            site_templates.mark(connection, site, new.number, is_provisional=False)
        return new

    def _learn(self, sample: Sequence[AnyRow]) -> Template:
        return learn(list(outline_all(self._sources(sample), self._processes)))

    def _sources(self, sample: Sequence[AnyRow]) -> Iterator[Source]:
        for group in listing.by_size(sample, lambda page: page.size):
            with self._database.short_transaction() as connection:
                bodies = stored.read_bodies(connection, self._crawl, group)
            for page, body in zip(group, bodies, strict=True):
                touch_heartbeat()  # a sample of slow pages may take minutes
                if body:
                    yield Source(page.url, read_body(*body), page.type_header, page.charset)


def _sample(connection: Connection, site: Site, run: int | None = None, moment: datetime | None = None) -> list[AnyRow]:
    """Pages with distinct bodies. It looks further only on a site with many copies."""
    distinct: dict[bytes, AnyRow] = {}
    for limit in (SAMPLE_PAGES * 5 // 4, SAMPLE_PAGES * 25):
        pages = site_templates.pages(connection, site, limit, run, moment)
        for page in pages:
            distinct.setdefault(page.sha256, page)
        if len(pages) < limit or len(distinct) >= SAMPLE_PAGES:
            break
    return list(distinct.values())[:SAMPLE_PAGES]


def _template(row: AnyRow) -> Template:
    return Template(frozenset(row.repeated), frozenset(row.containers))


def _weight(version: Version) -> int:
    """The cache refuses what is heavier than its limit."""
    return min(_ENTRY_HASHES + sum(map(len, version.template)), _CACHED_HASHES)


def _are_nearly_same(one: Template, other: Template) -> bool:
    return all(len(a & b) >= _NEARLY_SAME * len(a | b) for a, b in zip(one, other, strict=True))
