"""Whether a URL belongs to a crawl."""

import functools
import re
from collections.abc import Iterable

from models.options import CrawlOptions
from models.reasons import Reason
from models.records import Root
from tasks.policy.domains import with_parents
from tasks.policy.path_rules import path_refusal
from tasks.policy.urls import MAX_URL_LENGTH, Url, literal_address

MAX_HOPS = 20
LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")


def root_of(seed: Url, scope: str, *, trusted: bool) -> Root:
    """Under `prefix`, a last segment with a dot is taken for a file, and one without for a folder."""
    folder, _, last = seed.path.rpartition("/")
    prefix = f"{folder}/{last}/" if last and "." not in last else f"{folder}/"
    return Root(seed.domain, seed.port, prefix if scope == "prefix" else "/", trusted, seed.scheme == "https")


def covering_domains(domain: str, scope: str) -> list[str]:
    """The domains on which a root can put this one in scope."""
    if scope != "subdomains" or literal_address(domain):
        return [domain]
    parents = with_parents(domain)
    return parents + [f"www.{parent}" for parent in parents]


def relevant_domains(domain: str) -> list[str]:
    """The domains whose roots a turn on this one needs, for its scope and its address guard."""
    aliases = LOOPBACK_NAMES if domain in LOOPBACK_NAMES else ()
    return list({*covering_domains(domain, "subdomains"), *aliases})


@functools.lru_cache(maxsize=256)
def _compile(globs: tuple[str, ...]) -> tuple[tuple[bool, re.Pattern[str]], ...]:
    def pattern(glob: str) -> re.Pattern[str]:
        first, *rest = map(re.escape, glob.split("*"))
        # Atomic groups keep a glob with many stars from backtracking on a long URL.
        middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
        return re.compile(first + middle + (f".*{rest[-1]}" if rest else ""))

    return tuple((glob.startswith("/"), pattern(glob)) for glob in globs)


def matches(globs: tuple[str, ...], url: Url) -> bool:
    """`*` is the only wildcard. A glob that starts with / is for the path and query, any other for the whole URL.

    A hash route may be matched too, and a glob for its page holds for it.
    """
    if url.route and matches(globs, url.without_route):
        return True
    target = url.target + url.route
    return any(pattern.fullmatch(target if on_path else url.href) for on_path, pattern in _compile(globs))


class Scope:
    """The roots that bear on one domain."""

    def __init__(self, domain: str, roots: Iterable[Root]) -> None:
        self._domain = domain
        self._parents = set(covering_domains(domain, "subdomains"))
        self._prefixes: set[tuple[str, str]] = set()
        self._own_ports: set[str] = set()
        self._family_ports: set[str] = set()
        for root in roots:
            self.add(root)

    def add(self, root: Root) -> None:
        if root.domain == self._domain:
            self._prefixes.add((root.port, root.prefix))
            self._own_ports.add(root.port)
        if root.domain in self._parents:
            self._family_ports.add(root.port)

    def _covers(self, url: Url, scope: str) -> bool:
        if scope == "host":
            return url.port in self._own_ports
        if scope == "subdomains":
            return url.port in self._family_ports
        if scope == "prefix":
            path = url.path + "/"
            return any((url.port, path[: slash.end()]) in self._prefixes for slash in re.finditer("/", path))
        return True

    def is_external(self, url: Url, options: CrawlOptions) -> bool:
        """Whether a URL of this domain is on none of the crawl's sites, and is fetched only for `external_links`."""
        ports = self._family_ports if options.scope == "subdomains" else self._own_ports
        return options.external_links and options.scope != "any" and url.port not in ports

    def _is_within(self, url: Url, options: CrawlOptions) -> bool:
        if options.path_prefix and self._own_ports and not f"{url.path}/".startswith(options.path_prefix):
            return False
        return self._covers(url, options.scope)

    def refusal(
        self, url: Url, depth: int, hops: int, options: CrawlOptions, is_asset: bool = False, *, as_leaf: bool = False
    ) -> Reason | None:
        """Why the URL is not to be fetched. One on another domain is not judged against roots here.

        `as_leaf`: it is enough to fetch it without following its links, as for an asset or a link that is checked.
        """
        may_be_outside = depth == 0 or (as_leaf and (is_asset or options.check_links))
        if len(url.href) > MAX_URL_LENGTH:
            return Reason.URL_TOO_LONG
        if depth == hops == 0:
            return None
        if hops > MAX_HOPS:
            return Reason.TOO_MANY_REDIRECTS
        # For a link to another domain, only that domain's turn can tell.
        is_external = options.external_links and (url.domain != self._domain or self.is_external(url, options))
        if not (may_be_outside or is_external):
            if url.domain == self._domain and not self._is_within(url, options):
                return Reason.OUT_OF_SCOPE
            if options.allowed_domains and set(options.allowed_domains).isdisjoint(with_parents(url.domain)):
                return Reason.OUT_OF_SCOPE
        if options.exclude and matches(options.exclude, url):
            return Reason.EXCLUDED
        if not may_be_outside and options.include and not matches(options.include, url):
            return Reason.NOT_INCLUDED
        if options.max_depth is not None and depth > options.max_depth and not (as_leaf and is_asset):
            return Reason.MAX_DEPTH
        return path_refusal(url, options, is_external=is_external) if depth else None
