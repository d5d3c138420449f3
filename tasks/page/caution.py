"""Keeps a crawl that is logged in from requests that may act."""

from models.options import CrawlOptions
from models.reasons import SCRIPTED_LINK
from tasks.extract.link_labels import Labelled
from tasks.fetch.credentials import Credentials
from tasks.page.visit import Visit
from tasks.policy import unsafe
from tasks.policy.identity import digest_of
from tasks.policy.urls import Resolver, Url, split_routed

_REMEMBERED = 20_000


class Caution:
    """One turn's. Each verdict is the detail of a skip, or None."""

    def __init__(self, credentials: Credentials, *, has_login: bool) -> None:
        self._credentials, self._has_login = credentials, has_login
        # By digest. The turn may already hold a URL when a page shows what it does.
        self._told: dict[str, str] = {}

    def is_logged_in(self, options: CrawlOptions) -> bool:
        return self._has_login or self._credentials.are_given(options.headers)

    def of_links(self, visit: Visit, resolver: Resolver, links: list[Labelled], targets: list[Url]) -> dict[str, str]:
        """By URL. One telling link is enough, whatever the others say."""
        if not (targets and visit.is_logged_in) or visit.options.follow_unsafe:
            return {}
        told = {url.href: verdict for url in targets if (verdict := unsafe.by_url(url, visit.url.href))}
        scripted, plain = set[str](), set[str]()
        for link, url in zip(links, resolver.resolve_all(link.reference for link in links), strict=True):
            if url is None or url.href in told or url.href == visit.url.href:
                continue
            (scripted if link.is_scripted else plain).add(url.href)
            is_to_a_place = link.reference.partition("#")[2] and not url.route  # a heading, or a dialog
            if not (link.is_scripted or is_to_a_place) and (verdict := _of_link(url, link)):
                told[url.href] = verdict
                if len(self._told) >= _REMEMBERED:
                    self._told = {}
                self._told[digest_of(url, visit.options.ignore_params)] = verdict
        return dict.fromkeys(scripted - plain, SCRIPTED_LINK) | told

    def of_visit(self, visit: Visit) -> str | None:
        """However the URL was found, and in whichever run."""
        lease = visit.lease
        if visit.options.follow_unsafe or _is_asked_for(visit):
            return None
        is_embedded = not visit.is_page or lease.hops > 0  # the site itself adds a redirect's token
        return unsafe.by_url(visit.url, lease.parent, is_embedded=is_embedded) or self._told.get(lease.digest)

    def of_embedded(self, url: Url, options: CrawlOptions) -> str | None:
        if options.follow_unsafe or not self.is_logged_in(options):
            return None
        return unsafe.by_url(url, is_embedded=True) or self._told.get(digest_of(url, options.ignore_params))


def _is_asked_for(visit: Visit) -> bool:
    """By the user or a spider. A seed that acts may also redirect to where it does so."""
    lease = visit.lease
    if visit.is_page and (visit.options.is_steered or lease.callback):
        return True
    source = split_routed(lease.parent or "")
    return visit.is_seed and (not lease.hops or source is None or unsafe.by_url(source) is not None)


def _of_link(url: Url, link: Labelled) -> str | None:
    verdicts = (unsafe.by_label(url, label, is_button=link.is_button) for label in link.labels)
    return next(filter(None, verdicts), "a link to it asks for confirmation" if link.asks_first else None)
