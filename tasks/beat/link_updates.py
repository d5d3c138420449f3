"""What a new path to a known URL changes: it may bring it nearer, reopen or skip it, or close a loop of redirects."""

from typing import Any

from models.database import Connection
from models.options import CrawlOptions
from models.queries.frontier import updates
from models.queries.scheduling import crawl_settings, roots
from models.reasons import SCRIPTED_LINK, Reason
from models.records import Kind
from tasks.fetch.exchange import with_referrer
from tasks.policy.identity import digest_of
from tasks.policy.referrers import referrer
from tasks.policy.scope import MAX_HOPS, root_of
from tasks.policy.urls import split, split_routed

MAX_LAPS = 3
_COLUMNS = ("crawl", "domain", "digest", "url", "state", "reason", "kind", "depth", "hops", "parent")
_REOPENED = {"state": "pending", "reason": None}
_NOT_FOR_SEEDS = (Reason.OUT_OF_SCOPE, Reason.NOT_INCLUDED, Reason.TRAP)
_NOT_FOR_ASSETS = (*_NOT_FOR_SEEDS, Reason.MAX_DEPTH)


def apply_link_updates(connection: Connection) -> None:
    seen = updates.take(connection)
    options = crawl_settings.crawl_options(connection, {row.crawl for row in seen})
    seen = [row for row in seen if row.crawl in options]
    _apply(connection, [(row, _changes(row) | _first_referrer(row, options[row.crawl])) for row in seen])
    # After the reopening, since a loop with a URL that is to be asked for again may yet open up.
    loop = {"state": "failed", "reason": Reason.REDIRECT_LOOP}
    _apply(connection, [(row, _changes(row) | loop) for row in seen if _loops(connection, row, options[row.crawl])])
    updates.log_if_nearer(connection, [link for row in seen for link in _now_nearer(row, options[row.crawl])])
    seed_redirects = [(row.crawl, split(row.location)) for row in seen if row.seen_depth == 0 and row.location]
    new_roots = [(crawl, root_of(url, options[crawl].scope, trusted=False)) for crawl, url in seed_redirects if url]
    roots.add(connection, new_roots)


def _apply(connection: Connection, changes: list[tuple[Any, dict[str, Any]]]) -> None:
    rows = [{name: getattr(row, name) for name in _COLUMNS} | change for row, change in changes if change]
    updates.change(connection, rows)


def _changes(row: Any) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    if row.seen_depth < row.depth:
        changes |= {"depth": row.seen_depth, "parent": row.seen_on}
        if row.seen_depth == 0 and row.seen_on:
            changes["hops"] = max(row.hops, 1)  # only the operator's own seeds have no depth and no hops
        if row.reason == Reason.MAX_DEPTH or (row.seen_depth == 0 and row.reason in _NOT_FOR_SEEDS):
            changes |= _REOPENED
    if row.unsafe and row.state != "done" and (row.depth or row.hops) and not row.callback:
        return changes | {"state": "skipped", "reason": Reason.UNSAFE, "detail": row.unsafe}
    if (row.reason == Reason.NOFOLLOW or row.detail == SCRIPTED_LINK) and row.followed:
        changes |= _REOPENED
    if row.is_asset and row.kind is None:
        is_cut = row.state == "done" and row.sha256 is None  # it was only checked
        changes |= {"kind": Kind.ASSET} | (_REOPENED if is_cut or row.reason in _NOT_FOR_ASSETS else {})
    if row.redirected_to and row.reason == Reason.NO_HTTPS:
        changes |= _REOPENED | {"kind": None}
    # Sites send a visitor away and back to hand out a cookie, or a session parameter that the crawl ignores.
    if (
        row.redirected_to
        and row.location
        and row.laps < MAX_LAPS
        and (row.has_new_cookie or row.redirected_to != row.url)
    ):
        changes |= _REOPENED | {"url": row.redirected_to}
    return changes


def _first_referrer(row: Any, options: CrawlOptions) -> dict[str, Any]:
    """A Referer follows from the parent, and the new parent's policy, which may forbid it, is not known here."""
    if (
        0 < row.seen_depth < row.depth
        and not row.hops
        and (page := split(row.parent or ""))
        and (url := split(row.url))
    ):
        return {"headers": with_referrer(row.headers, referrer(page, url), options)}
    return {}


def _loops(connection: Connection, row: Any, options: CrawlOptions) -> bool:
    if not (row.redirected_to and row.location and row.method == "GET"):
        return False
    domain, digest = row.domain, row.digest.replace("-", "")
    start = digest
    for _ in range(MAX_HOPS):
        target = split_routed(updates.redirect_of(connection, row.crawl, domain, digest) or "")
        if target is None:
            return False
        domain, digest = target.domain, digest_of(target, options.ignore_params, repeat=row.repeat)
        if digest == start:
            return True
    return False


def _now_nearer(row: Any, options: CrawlOptions) -> list[dict[str, Any]]:
    if row.seen_depth >= row.depth:
        return []
    targets = [(href, row.seen_depth + 1) for href in row.links or ()]
    targets += [(row.location, row.seen_depth)] if row.location else []
    shared = {"crawl": row.crawl, "parent": row.url}
    return [
        shared | {"domain": url.domain, "digest": digest_of(url, options.ignore_params), "depth": depth}
        for href, depth in targets
        if (url := split_routed(href))
    ]
