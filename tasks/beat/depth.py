"""Passes a shorter path on, from a page that was fetched to the URLs that it points to."""

from models.database import Connection
from models.queries import results, shortcuts
from models.records import Link
from tasks.policy.urls import request_digest, split


def follow_shortcuts(connection: Connection) -> None:
    links = []
    for page in shortcuts.apply(connection):
        targets = (
            [(page.location, page.depth)] if page.location else [(href, page.depth + 1) for href in page.links or ()]
        )
        for href, depth in targets:
            if url := split(href):
                links.append(Link(page.crawl, url.domain, request_digest("GET", href), href, depth, None, page.url))
    results.log_shortcuts(connection, links)
