"""One worker's group commit. The order of its steps is the lock order, and it is kept only here."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import orjson
from sqlalchemy import text

from models.database import AnyRow, to_json
from models.pipeline import Executor
from models.queries.frontier import NEVER, ending, leasing, same_url
from models.queries.scheduling import addresses, caps, crawl_settings, domain_state, roots, spider_runs
from models.queries.storage import access
from models.reasons import SCRIPTED_LINK, Reason
from models.records import Clock, Kind, Link, ManyItems, Result, as_dict, items_digest
from models.revisits import is_revisited, revisit_seconds
from models.turn_messages import Claim, End, Message, Progress, Reply

Finished = list[tuple[AnyRow, Result]]  # each result with its turn's row
GoingOn = list[tuple[AnyRow, Claim | Progress, Reply]]
_NO_ITEMS = items_digest(b"[]")


def commit(
    connection: Executor,
    worker: str,
    lease_seconds: float,
    messages: Sequence[Message],
    now: Clock,
    *,
    repeated: bool = False,
    skip_locked: bool = False,
) -> dict[str, Reply]:
    """Applies the messages of turns that still hold their lease, and returns the replies by claim.

    Sending the same messages again is harmless, so a commit whose outcome is unknown is simply `repeated`. Each turn
    then gets all its leases again, since it may not have heard of some. `skip_locked` is for the turns that end.
    """
    held = leasing.renew(connection, worker, lease_seconds, messages)
    sent = [(held[message.turn.claim], message) for message in messages if message.turn.claim in held]
    found = [(turn, message.findings) for turn, message in sent if not isinstance(message, Claim)]
    finished = [(turn, result) for turn, findings in found for result in findings.results]

    # Links go before done-marks: the other way round, two pages that link to each other deadlock.
    roots.add(connection, [(turn.crawl, result.root) for turn, result in finished if result.root])
    links = [link for _, findings in found for link in findings.all_links()]
    depth_capped = {turn.crawl for turn in held.values() if turn.max_depth is not None}
    add_links(connection, links, depth_capped, {turn.crawl for turn in held.values() if turn.spider})
    leasing.lease_again(connection, [(turn, digest) for turn, findings in found for digest in findings.leased_ahead])
    store(connection, worker, finished, now())
    domain_state.save_hosts(connection, {turn.domain: each.host for turn, each in found if each.host}, now())
    domain_state.save_robots(connection, [(turn.domain, file) for turn, each in found for file in each.robots])
    access.save_cookies(connection, [(turn.crawl, cookie) for turn, each in found for cookie in each.cookies])

    replies = {claim: Reply(turn.crawl, turn.expires_at) for claim, turn in held.items()}
    going_on = [(turn, message, replies[turn.claim]) for turn, message in sent if not isinstance(message, End)]
    _read_settings(connection, going_on, now, repeated)
    _top_up(connection, going_on, now)
    _read_access(connection, going_on)
    ends = {turn.name: message for turn, message in sent if isinstance(message, End)}
    ending.end(connection, list(ends), ends, skip_locked=skip_locked)
    domain_state.save_sessions(connection, [(turn, each.session) for turn, each in found if each.session])
    spider_runs.save_news(connection, [(turn.crawl, *each.spider_news) for turn, each in found if each.spider_news])
    return replies


# Sorted by key, so that overlapping batches cannot deadlock. Known URLs are left out beforehand, because a
# conflict burns an id and waits for whoever is updating the row. Ids follow the order of the page.
# What a link changes about a known URL is only logged: changing it would lock rows of other turns, out of order.
# A URL that another commit inserts at this very moment could be in any state, so it is logged too.
_ADD_LINKS = text(f"""
    WITH given AS MATERIALIZED (
        SELECT l.*, f.depth AS known_depth, f.reason AS known_reason, f.kind AS known_kind,
               f.reason = 'unsafe' AND f.detail = '{SCRIPTED_LINK}' AS is_known_scripted,
               CASE WHEN l.reason = 'unsafe' AND l.detail <> '{SCRIPTED_LINK}' THEN l.detail END AS unsafe,
               f.state AS known_state
        FROM json_to_recordset(:links) AS l(
            crawl text, domain text, digest uuid, url text, depth int, seed text, parent text, reason text,
            needs_root text[], hops int, priority int, method text, headers jsonb, body text, callback text, meta text,
            kind text, redirected boolean, errback text, repeat text, detail text)
        LEFT JOIN LATERAL (
            SELECT depth, state, reason, detail, kind FROM frontier
            WHERE (crawl, domain, digest) = (l.crawl, l.domain, l.digest) OFFSET 0
        ) f ON true
    ), new AS MATERIALIZED (
        SELECT l.*, nextval('frontier_id_seq') AS id,
               CASE WHEN l.needs_root IS NOT NULL AND (
                        SELECT 1 FROM unnest(l.needs_root) AS wanted(domain)
                        WHERE (SELECT 1 FROM engine.roots r WHERE r.crawl = l.crawl AND r.domain = wanted.domain
                               LIMIT 1) IS NOT NULL LIMIT 1) IS NULL
                    THEN 'out_of_scope' ELSE l.reason END AS verdict
        FROM given l WHERE known_depth IS NULL
    ), inserted AS (
        INSERT INTO frontier (id, crawl, domain, digest, url, depth, seed, parent, hops, priority, method, headers,
                              body, callback, errback, meta, kind, repeat, admitted, state, reason, detail, due_at)
        SELECT id, crawl, domain, digest, url, depth, seed, parent, hops, priority, method, headers,
               decode(body, 'hex'), callback, errback, meta::jsonb, kind, repeat, true,
               CASE WHEN verdict IS NULL OR verdict = 'deferred' THEN 'pending' ELSE 'skipped' END, verdict, detail,
               CASE WHEN verdict = 'deferred' THEN {NEVER} END
        FROM new ORDER BY crawl COLLATE "C", domain COLLATE "C", digest
        ON CONFLICT DO NOTHING
        RETURNING id
    )
    INSERT INTO engine.sightings (crawl, domain, digest, depth, parent, followed, redirected_to, kind, unsafe)
    SELECT crawl, domain, digest, depth, parent, unsafe IS NULL, CASE WHEN redirected THEN url END, kind, unsafe FROM (
        SELECT crawl, domain, digest, depth, parent, redirected, url, reason, kind, unsafe FROM given
        WHERE known_depth IS NOT NULL
          AND (redirected OR known_reason = 'nofollow' OR (depth < known_depth AND crawl = ANY (:depth_capped))
               OR (kind = 'asset' AND known_kind IS NULL AND known_depth > 0 AND reason IS NULL)
               OR is_known_scripted
               OR (unsafe IS NOT NULL AND known_state <> 'done' AND known_reason IS DISTINCT FROM 'unsafe'))
        UNION ALL
        SELECT crawl, domain, digest, depth, parent, redirected, url, reason, kind, unsafe FROM new
        WHERE id NOT IN (TABLE inserted)
    ) seen
    WHERE (unsafe IS NOT NULL OR coalesce(reason NOT IN ('nofollow', 'unsafe'), true))
      AND kind IS DISTINCT FROM 'sitemap'
""")

# Each run of a spider starts from its seeds, so a known request takes the callback and meta that it has this time.
# So it does when the page that first asked for it is revisited, and now passes it something else.
IS_REACHED = """(reason = 'not_reached' OR (revisit_at IS NOT NULL AND state IN ('done', 'failed') AND parent = l.parent
    AND (callback, errback, meta) IS DISTINCT FROM (l.callback, l.errback, l.meta::jsonb)))"""
_REACH = text(f"""
    WITH reached AS MATERIALIZED (
        SELECT l.* FROM (
            SELECT * FROM json_to_recordset(:links) AS l(
                crawl text, domain text, digest uuid, depth int, seed text, parent text, reason text, hops int,
                priority int, headers jsonb, callback text, errback text, meta text, kind text)
            WHERE reason IS NULL OR reason = 'deferred' ORDER BY crawl COLLATE "C", domain COLLATE "C", digest
        ) l CROSS JOIN LATERAL (
            SELECT FROM frontier WHERE (crawl, domain, digest) = (l.crawl, l.domain, l.digest) AND {IS_REACHED}
            FOR UPDATE
        ) f
    )
    UPDATE frontier f
    SET (state, reason, detail, depth, seed, parent, hops, priority, headers, callback, errback, meta, kind)
      = ('pending', r.reason, NULL, r.depth, r.seed, r.parent, r.hops, r.priority, r.headers, r.callback, r.errback,
         r.meta::jsonb, r.kind),
        due_at = CASE WHEN r.reason = 'deferred' THEN {NEVER} END, revisit_at = NULL
    FROM reached r WHERE {same_url("f", "r")}
""")

# A URL without a page can have items too, as from an errback. No lease knows them, so they are compared here.
# A page that is gone stays removed, whatever its errback gives.
_MARK_ITEMS = text(f"""
    UPDATE frontier f
    SET changed_run = r.run, changed_at = now(),
        change = CASE WHEN r.items_digest = r.empty THEN 'removed' WHEN f.change <> 'removed' THEN 'changed'
                      WHEN f.change = 'removed' AND f.extracted_id IS NOT NULL AND f.items_digest <> r.empty
                      THEN 'removed' ELSE 'added' END
    FROM json_to_recordset(:results) AS r(
        crawl text, domain text, digest uuid, token uuid, run int, items_digest uuid, empty uuid)
    WHERE {same_url("f", "r")} AND f.token = ANY (ARRAY[r.token]) AND r.items_digest IS DISTINCT FROM
        CASE WHEN f.change IS NULL OR f.extracted_id IS NULL THEN r.empty ELSE f.items_digest END
""")

# Everything is written from what the UPDATE returned, so a result whose lease has moved on leaves no trace.
# A failure becomes the current fetch only when there is no good page to keep.
# A known body is touched, which keeps retention from deleting it under this fetch. One that was moved
# comes back, in case its store has lost it.
# Crashes count only since the URL last came through. One that fails for them stays a suspect, but gets new trials.
# Beat may have timed the revisit for a newer target than this commit has read.
_STORE = text(f"""
    WITH reported AS MATERIALIZED (
        SELECT r.*, CASE WHEN r.age IS NOT NULL THEN coalesce(r.reserved_id, nextval('engine.fetches_id_seq')) END AS id
        FROM json_to_recordset(:results) AS r(
            crawl text, domain text, digest uuid, token uuid, run int, state text, reason text, detail text,
            charged boolean, retry_in float, age float, seconds float, status smallint, request_headers jsonb,
            headers jsonb, content_type text, charset text, location text, title text, sha256 text, size bigint,
            links text[], body_at int, body_length int, reuses bigint, items json, items_digest uuid, change text,
            is_new_text boolean, is_revisit boolean, revisit_seconds float, rendered boolean, screenshot_length int,
            trace text, reserved_id bigint, turn text, is_revisited boolean, actions_length int)
    ), marked AS (
        UPDATE frontier f
        SET state = r.state, reason = r.reason, detail = r.detail, token = NULL,
            attempts = CASE WHEN r.state = 'done' THEN 0 ELSE f.attempts + r.charged::int END,
            crashes = CASE WHEN r.state = 'pending' OR r.reason = 'crashed' THEN f.crashes ELSE 0 END,
            trials = CASE WHEN r.state = 'pending' THEN f.trials ELSE 0 END,
            due_at = now() + make_interval(secs => r.retry_in),
            fetch_id = CASE WHEN r.state = 'done' THEN r.id
                            WHEN r.state = 'failed' AND r.sha256 IS NOT NULL THEN coalesce(f.fetch_id, r.id)
                            ELSE f.fetch_id END,
            extracted_id = CASE WHEN r.items IS NOT NULL THEN r.id
                                WHEN r.change IS DISTINCT FROM 'removed' THEN f.extracted_id END,
            items_digest = coalesce(r.items_digest, f.items_digest),
            change = coalesce(r.change, f.change),
            changed_run = CASE WHEN r.change IS NULL THEN f.changed_run ELSE r.run END,
            changed_at = CASE WHEN r.change IS NULL THEN f.changed_at ELSE now() END,
            failing_since_run = CASE r.state WHEN 'done' THEN NULL
                                WHEN 'failed' THEN coalesce(f.failing_since_run, r.run) ELSE f.failing_since_run END,
            revisit_seconds = coalesce(r.revisit_seconds, f.revisit_seconds),
            revisit_at = CASE WHEN r.is_revisited
                              THEN least(f.revisit_at, now() + make_interval(secs => r.revisit_seconds)) END
        FROM reported r
        WHERE {same_url("f", "r")} AND f.token = ANY (ARRAY[r.token])
        RETURNING r.*
    ), fetched AS (
        INSERT INTO engine.fetches (crawl, domain, digest, id, run, fetched_at, seconds, worker, status, error,
                                    request_headers, headers, content_type, charset, location, title,
                                    sha256, size, links, reuses, rendered, screenshot, action_results)
        SELECT crawl, domain, digest, id, run, clock_timestamp() - make_interval(secs => age), seconds, :worker, status,
               reason, request_headers, headers, content_type, charset, location, title,
               decode(sha256, 'hex'), size, links, reuses, rendered,
               substring(CAST(:bodies AS bytea) FROM body_at + body_length FOR nullif(screenshot_length, 0)),
               substring(CAST(:bodies AS bytea) FROM body_at + body_length + screenshot_length
                         FOR nullif(actions_length, 0))
        FROM marked WHERE id IS NOT NULL
    ), bodies AS (
        INSERT INTO engine.bodies AS b (crawl, domain, sha256, data)
        SELECT crawl, domain, decode(sha256, 'hex'), substring(CAST(:bodies AS bytea) FROM body_at FOR body_length)
        FROM (SELECT DISTINCT ON (crawl, domain, sha256) crawl, domain, sha256, body_at, body_length
              FROM marked WHERE body_length > 0) distinct_bodies
        ON CONFLICT (crawl, domain, sha256) DO UPDATE SET stored_at = now(), data = coalesce(b.data, excluded.data)
    ), items AS (
        INSERT INTO engine.items (crawl, domain, digest, fetch_id, position, data)
        SELECT crawl, domain, digest, id, position, data
        FROM marked, json_array_elements(items) WITH ORDINALITY AS item(data, position)
    ), unindexed AS (
        INSERT INTO engine.unindexed (crawl, domain, digest, trace)
        SELECT crawl, domain, digest, trace FROM marked WHERE is_new_text
    )
    UPDATE engine.turns t SET pages = t.pages + done.pages
    FROM (SELECT turn, count(*) AS pages FROM marked WHERE state = 'done' AND NOT is_revisit GROUP BY turn) done
    WHERE t.domain = done.turn
""")


def _wants_settings(message: Claim | Progress) -> bool:
    return isinstance(message, Claim) or message.refresh


def _read_settings(connection: Executor, going_on: GoingOn, now: Clock, repeated: bool) -> None:
    claims = {turn.name: message.root_domains for turn, message, _ in going_on if isinstance(message, Claim)}
    refreshed = [turn for turn, message, _ in going_on if _wants_settings(message)]
    settings = crawl_settings.read(connection, [turn.name for turn in refreshed])
    states = domain_state.read(connection, claims, now)
    leases = leasing.held_urls(connection, [turn.token for turn, _, _ in going_on if repeated or turn.name in claims])
    for turn, _, reply in going_on:
        reply.settings, reply.domain_state = settings.get(turn.name), states.get(turn.name)
        reply.leases += leases[turn.token]
    leasing.release_due_urls(connection, [(turn.crawl, turn.domain) for turn in refreshed if turn.name not in claims])


def _top_up(connection: Executor, going_on: GoingOn, now: Clock) -> None:
    allowances = caps.lock_allowances(connection, {turn.crawl for turn, _, _ in going_on if turn.capped}, now)
    uses = [(turn.domain, sent.address) for turn, sent, _ in going_on if isinstance(sent, Progress) and sent.address]
    in_use = addresses.lock(connection, uses, now)
    wants, resized, shares = [], {}, []
    for turn, message, reply in going_on:
        urls, allowance = message.urls_wanted, allowances.get(turn.crawl)
        slots, threads = (0, 1) if isinstance(message, Claim) else (message.time_slots_wanted, message.threads_wanted)
        if isinstance(message, Progress) and (use := message.address):
            reply.address = share = in_use[use.address].share(turn.name, use, threads)
            shares.append((turn, use.address, share))
            if not share.threads:
                urls = slots = 0
            elif share.is_crowded and use.interval:
                reply.time_slots, slots = in_use[use.address].take_time_slots(slots, use.interval, allowance), 0
        if allowance:
            urls = allowance.take_pages(urls)
            reply.time_slots += allowance.take_time_slots(slots)
            reply.threads = allowance.resize_threads(turn.threads, threads)
            if reply.threads is not None and reply.threads != turn.threads:
                resized[turn.name] = reply.threads
        wants.append(leasing.Want(turn.crawl, turn.domain, turn.token, urls))
    addresses.save(connection, in_use, shares)
    for allowance in allowances.values():
        caps.save_time_slots(connection, allowance)
    caps.save_threads(connection, resized)
    leased = leasing.lease_urls(connection, wants)
    for turn, _, reply in going_on:
        reply.leases += leased[turn.token]


def _read_access(connection: Executor, going_on: GoingOn) -> None:
    """After the top-up, so that a seed's login or a redirect's cookie never arrives later than its URL."""
    asking = [
        # On a shared domain, other turns may change the host's own cookies.
        (reply, (turn.crawl, turn.domain, isinstance(message, Claim) or turn.takes_permits))
        for turn, message, reply in going_on
        if _wants_settings(message) or any(turn.takes_permits or one.hops or not one.depth for one in reply.leases)
    ]
    for (reply, _), found in zip(asking, access.read(connection, [wanted for _, wanted in asking]), strict=True):
        reply.access = found


def _rank(link: Link) -> tuple[int, bool, int]:
    """A link that shows its URL to be unsafe wins, and one that is itself not to be followed loses."""
    is_passed_over = link.reason is Reason.NOFOLLOW or link.detail == SCRIPTED_LINK
    return 1 if is_passed_over else -(link.reason is Reason.UNSAFE), link.kind != Kind.ASSET, link.depth


def _merge(first: Link, second: Link) -> Link:
    """A redirect's own address is kept: without its ignored parameters, it would look like a loop."""
    kept = min(first, second, key=_rank)
    if not (first.redirected or second.redirected):
        return kept
    addresses = [link.url for link in (first, second) if link.redirected and link.reason == kept.reason]
    return dataclasses.replace(kept, url=max(addresses, default=kept.url), redirected=True)


def reach(connection: Executor, requests: list[Link] | list[dict[str, Any]]) -> None:
    if requests:
        connection.execute(_REACH, {"links": to_json(requests)})


def add_links(connection: Executor, links: Iterable[Link], depth_capped: set[str], with_spider: set[str]) -> None:
    best: dict[tuple[str, str], Link] = {}
    for link in links:
        if (known := best.setdefault((link.crawl, link.digest), link)) is not link:
            best[link.crawl, link.digest] = _merge(known, link)
    reach(connection, [link for link in best.values() if link.crawl in with_spider])
    if best:
        connection.execute(_ADD_LINKS, {"links": to_json(list(best.values())), "depth_capped": list(depth_capped)})


def _is_new_text(result: Result) -> bool:
    """A page may count as unchanged though its body differs, but the index must follow its text and metadata."""
    fetch, previous = result.fetch, result.lease.previous
    if result.state == "failed" and result.items and fetch and fetch.sha256:
        return True  # its items may mark it as added, and then a later success would change nothing
    if result.change or not (fetch and fetch.sha256 and previous and previous.is_present):
        return result.change is not None
    return result.state == "done" and fetch.sha256 != previous.sha256


def _mark_items(connection: Executor, finished: Finished) -> None:
    rows = []
    for turn, result in finished:
        previous = result.lease.previous
        if result.items and not (result.change or (result.state == "done" and previous and previous.is_present)):
            key = {"crawl": turn.crawl, "domain": turn.domain, "digest": result.lease.digest, "token": turn.token}
            rows.append(key | {"run": turn.run, "items_digest": items_digest(result.items), "empty": _NO_ITEMS})
    if rows:
        connection.execute(_MARK_ITEMS, {"results": to_json(rows)})


def store(connection: Executor, worker: str, finished: Finished, now: float) -> None:
    if not finished:
        return
    _mark_items(connection, finished)
    rows, body_at = [], 1
    for turn, result in finished:
        row = as_dict(result.fetch) | {"age": now - result.fetch.started} if result.fetch else {}
        stored_ahead = result.items if isinstance(result.items, ManyItems) else None
        row.update(
            crawl=turn.crawl,
            domain=turn.domain,
            turn=turn.name,
            token=turn.token,
            run=turn.run,
            digest=result.lease.digest,
            state=result.state,
            reason=result.reason,
            detail=result.detail,
            charged=result.charged,
            retry_in=result.retry_in,
            items=orjson.Fragment(result.items) if isinstance(result.items, bytes) else stored_ahead and [],
            reserved_id=stored_ahead and stored_ahead.fetch_id,
            items_digest=items_digest(result.items),
            change=result.change,
            is_new_text=_is_new_text(result),
            is_revisit=result.is_revisit,
            is_revisited=(is_final := is_revisited(result)),
            trace=result.trace,
            body_at=body_at,
            body_length=len(result.compressed_body),
            screenshot_length=len(result.screenshot),
            actions_length=len(result.action_results),
        )
        if is_final and turn.recrawl_seconds:
            row["revisit_seconds"] = revisit_seconds(turn.recrawl_seconds, result)
        rows.append(row)
        body_at += len(result.compressed_body) + len(result.screenshot) + len(result.action_results)
    bodies = b"".join(data for _, one in finished for data in (one.compressed_body, one.screenshot, one.action_results))
    connection.execute(_STORE, {"results": to_json(rows), "bodies": bodies, "worker": worker})
