"""Which URLs belong in a map, and reading them from a page or a sitemap. The reading runs in a parser's process."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote

from tasks.extract import decoding, sitemap
from tasks.extract.document import read_document
from tasks.extract.markup import parse_shallow
from tasks.extract.readers import limit_memory
from tasks.extract.relations import Target
from tasks.fetch import codings
from tasks.fetch.allowance import Allowance
from tasks.policy.urls import MAX_URL_LENGTH, Resolver, Url, resolver_for
from tasks.system import clock

MOST_LINKS, MOST_CHARACTERS = 100_000, 8 * 10**6
MOST_SITEMAPS = 100
_LONGEST_TEXT = 300


class Section(NamedTuple):
    host: str  # without www
    port: str
    folder: str  # with a slash at its end


def bare_host(url: Url) -> str:
    return url.domain.removeprefix("www.")


class MapOptions(NamedTuple):
    limit: int = 5000
    sitemap: str = "include"  # or skip, or only
    subdomains: bool = True
    drops_queries: bool = True
    keeps_to_path: bool = True
    words: tuple[str, ...] = ()  # case-folded. A URL needs one of them
    sections: tuple[Section, ...] = ()  # the map fills these in

    def covers(self, url: Url) -> bool:
        host, path = bare_host(url), url.path + "/"
        return len(url.href) <= MAX_URL_LENGTH and any(
            (host == own.host or (self.subdomains and host.endswith(f".{own.host}")))
            and url.port == own.port
            and path.startswith(own.folder)
            for own in self.sections
        )

    def listed_as(self, url: Url) -> Url:
        if not (self.drops_queries and "?" in url.target):
            return url
        return url._replace(href=url.origin + url.path + url.route, target=url.path)

    def score(self, url: Url, text: str = "") -> float:
        """How many of the words it has, beyond the host name that all share. One in its address counts a bit more."""
        if not self.words:
            return 0
        subdomain = min((bare_host(url).removesuffix(own.host) for own in self.sections), key=len)
        address, text = f"{subdomain} {unquote(url.target + url.route)}".casefold(), text.casefold()
        return sum(1.01 if word in address else word in text for word in self.words)


class Listing(NamedTuple):
    urls: list[Url]
    sitemaps: list[Url]
    has_pages: bool  # in the map's sections, whether or not they have its words
    is_cut: bool  # by the number or the length of its URLs
    is_late: bool


class PageLinks(NamedTuple):
    links: list[tuple[Url, str]]  # each with its text
    title: str | None
    description: str | None
    nofollow: bool
    refreshes: list[tuple[str, bool]]
    base: Url


def _bounded(found: Iterable[Url], most: int) -> Iterator[Url]:
    size = 0
    for url in itertools.islice(found, most):
        yield url
        if (size := size + len(url.href)) > MOST_CHARACTERS:
            return


def read_listing(url: Url, body: bytes, options: MapOptions, deadline: float) -> Listing | str:
    """Or what is wrong with the sitemap. It gives one URL more than the map can take, if there is one."""
    try:
        for _ in range(sitemap.MAX_GZIP_LAYERS):
            if body.startswith(sitemap.GZIP_MAGIC):
                body = codings.decode(body, "gzip", Allowance(0, sitemap.MAX_SITEMAP_BYTES).collect)
    except OSError as error:
        return str(error)
    resolver, sitemaps, seen, has_pages = Resolver(url), dict[Url, None](), set[str](), False

    def pages() -> Iterator[Url]:
        nonlocal has_pages
        for entry in sitemap.read_sitemap(body, url):
            if clock.now() > deadline:
                return
            if entry.target is Target.ASSET or not (target := resolver.resolve(entry.reference)):
                continue
            if entry.target is Target.SITEMAP:
                if len(sitemaps) <= MOST_SITEMAPS and len(target.href) <= MAX_URL_LENGTH:
                    sitemaps[target] = None
            elif options.covers(target):
                has_pages, target = True, options.listed_as(target)
                if target.href not in seen and (not options.words or options.score(target)):
                    seen.add(target.href)
                    yield target

    found = pages()
    urls = list(_bounded(found, (MOST_LINKS if options.words else options.limit) + 1))
    is_cut = next(found, None) is not None
    return Listing(urls, list(sitemaps), has_pages, is_cut, clock.now() > deadline)


def _short(text: str | None) -> str:
    return " ".join((text or "").split())[:_LONGEST_TEXT]


def read_links(url: Url, body: bytes, content_type: str | None, options: MapOptions, routes: bool) -> PageLinks:
    limit_memory(len(body))
    document = read_document(body, content_type)
    base = (document.base and Resolver(url).resolve(document.base)) or url
    resolver = resolver_for(base, encoding=decoding.query_encoding(document.charset), routes=routes)
    tree, texts = parse_shallow(decoding.decode(body, document.charset)), dict[Url, str]()
    for node in tree.css("a[href]") if options.words else ():
        if target := resolver.resolve(node.attrs.get("href") or ""):
            texts[target] = _short(f"{texts.get(target, '')} {node.text(separator=' ')}")
    targets = (target for target in map(resolver.resolve, document.references) if target and options.covers(target))
    links = [(target, texts.get(target, "")) for target in _bounded(targets, MOST_LINKS + 1)]
    stated = tree.css_first('meta[name="description" i]')
    description = _short(stated.attrs.get("content") if stated else None)
    title = _short(document.title)
    return PageLinks(links, title or None, description or None, document.nofollow, document.refreshes, base)
