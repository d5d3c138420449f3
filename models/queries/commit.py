"""One worker's group commit. The order of its steps is the lock order, and it is kept only here."""

from sqlalchemy import Connection

from models.database import AnyRow
from models.queries import access, caps, hosts, lease, results, roots, terms, turns
from models.records import Reply, Update


def commit(connection: Connection, worker: str, lease_seconds: float, updates: list[Update]) -> dict[str, Reply]:
    """Applies the updates of turns that still hold their lease, and returns the replies by claim.

    Sending the same updates again is harmless, so a commit whose outcome is unknown is simply repeated.
    """
    held = turns.renew(connection, worker, lease_seconds, updates)
    updates = [update for update in updates if update.claim in held]
    replies = {claim: Reply(turn.crawl, turn.expires_at) for claim, turn in held.items()}

    # Links go before done-marks: the other way round, two pages that link to each other deadlock.
    finished = [(held[update.claim], result) for update in updates for result in update.results]
    roots.add(connection, [(turn.crawl, result.root) for turn, result in finished if result.root])
    links = [link for update in updates for link in update.all_links()]
    depth_capped = {turn.crawl for turn in held.values() if turn.max_depth is not None}
    results.add_links(connection, links, depth_capped, {turn.crawl for turn in held.values() if turn.spider})
    lease.lease_again(connection, [(held[u.claim], digest) for u in updates for digest in u.leased_ahead])
    results.store(connection, worker, finished)
    hosts.save(connection, updates)
    access.save_cookies(connection, [(held[u.claim].crawl, cookie) for u in updates for cookie in u.cookies])

    going_on = [update for update in updates if not update.ending]
    _brief(connection, going_on, held, replies)
    _top_up(connection, going_on, held, replies)
    _share_access(connection, going_on, replies)
    ending = [update for update in updates if update.ending]
    turns.end(connection, {u.domain: u.rest for u in ending}, ending)
    return replies


def _brief(connection: Connection, updates: list[Update], held: dict[str, AnyRow], replies: dict[str, Reply]) -> None:
    refreshed = [update for update in updates if update.refresh]
    current = terms.read(connection, [update.domain for update in refreshed])
    briefings = hosts.briefings(connection, [update for update in updates if update.root_domains is not None])
    reloaded = lease.held_urls(connection, [held[update.claim].token for update in updates if update.reload])
    for update in updates:
        reply = replies[update.claim]
        reply.terms, reply.briefing = current.get(update.domain), briefings.get(update.domain)
        reply.leases += reloaded[held[update.claim].token]
    running = [update for update in refreshed if update.root_domains is None]
    lease.release_due_urls(connection, [(replies[update.claim].crawl, update.domain) for update in running])


def _share_access(connection: Connection, updates: list[Update], replies: dict[str, Reply]) -> None:
    """After the top-up, so that a seed's login or a redirect's cookie never arrives later than its URL."""
    asking = [
        update
        for update in updates
        if update.refresh or any(held.hops or not held.depth for held in replies[update.claim].leases)
    ]
    found = access.read(connection, [(replies[u.claim].crawl, u.domain, u.root_domains is not None) for u in asking])
    for update in asking:
        replies[update.claim].access = found[update.domain]


def _top_up(connection: Connection, updates: list[Update], held: dict[str, AnyRow], replies: dict[str, Reply]) -> None:
    allowances = caps.lock_allowances(connection, {held[u.claim].crawl for u in updates if held[u.claim].capped})
    wants, resized = [], {}
    for update in updates:
        turn, reply, urls = held[update.claim], replies[update.claim], update.urls_wanted
        if allowance := allowances.get(turn.crawl):
            urls = allowance.take_pages(urls)
            reply.tickets = allowance.take_tickets(update.tickets_wanted)
            reply.lanes = allowance.resize_lanes(turn.lanes, update.lanes_wanted)
            if reply.lanes is not None and reply.lanes != turn.lanes:
                resized[update.domain] = reply.lanes
        wants.append(lease.Want(turn.crawl, update.domain, turn.token, urls))
    for allowance in allowances.values():
        caps.save_tickets(connection, allowance)
    caps.save_lanes(connection, resized)
    leased = lease.lease_urls(connection, wants)
    for update in updates:
        replies[update.claim].leases += leased[held[update.claim].token]
