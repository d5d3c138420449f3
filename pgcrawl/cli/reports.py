"""The text that `status` and `why` print."""

import textwrap
from typing import Any

from models.queries.index import MOST_COUNTED
from models.reasons import EXPLANATIONS
from pgcrawl.cli.terminal import by_reason, count, show, show_table, span


def show_status(snapshot: dict[str, Any]) -> None:
    for crawl in snapshot["crawls"]:
        _show_crawl(crawl)
        show()
    if not snapshot["crawls"]:
        show("No crawls yet. Start one with `pgcrawl crawl URL`.\n")
    show(f"Beat is {'running' if snapshot['beat'] else 'not running'}; {count(len(snapshot['workers']), 'worker')}")
    rows = [
        (w["name"], w["turns"], w["slots"], w["max_slots"], ",".join(w["queues"] or ["all"]), w["pressure"] or "")
        for w in snapshot["workers"]
    ]
    if rows:
        show_table(("worker", "turns", "slots", "max", "queues", "short of"), rows, "  ")
    if nodes := snapshot["browsers"]:
        show(count(len(nodes), "browser"))
        header = ("browser", "kind", "open", "tabs", "pages", "serves")
        show_table(
            header, [(b["name"], b["kind"], b["open_tabs"], b["tabs"], b["pages"], _serves(b)) for b in nodes], "  "
        )


def _serves(browser: dict[str, Any]) -> str:
    return "nobody yet" if not browser["ready"] else "its machine" if browser["loopback_only"] else "all"


def _show_crawl(crawl: dict[str, Any]) -> None:
    show(
        f"{crawl['name']}: {crawl['state']}, run {crawl['run']}" + (f" ({crawl['detail']})" if crawl["detail"] else "")
    )
    show("  " + ", ".join(f"{number:,} {state}" for state, number in crawl["urls"].items()))
    for state, reasons in crawl["reasons"].items():
        if reasons:
            show(f"  {'waiting' if state == 'pending' else state}: {by_reason(reasons)}")
    if (fresh := crawl["freshness"]) and fresh["share"] is not None:
        show(f"  {fresh['share']:.1%} of its pages are fresher than {span(fresh['target_seconds'])}")
    if (lag := crawl["index_lag"])["pages"]:
        more = " or more" if lag["pages"] == MOST_COUNTED else ""
        show(f"  not yet indexed for search: {count(lag['pages'], 'page')}{more}, for up to {span(lag['seconds'])}")
    if crawl["state"] == "interrupted":
        show(f"  go on with: pgcrawl crawl --name {crawl['name']}")
    if crawl["bottleneck"]:
        show(f"  held back: {crawl['bottleneck']['explanation']}")
    rows = [
        (
            domain["name"],
            f"{domain['rate_limit'] if domain['rate_limit'] != '0' else 'none'} ({domain['rate_source']})",
            f"{domain['concurrency']} ({domain['concurrency_source']})",
            domain["activity"],
        )
        for domain in crawl["domains"]
    ]
    if rows:
        show_table(("domain", "rate limit", "at once", "now"), rows, "  ")


def show_url(row: Any, crawl_state: str | None) -> None:
    show(f"{'' if row.method == 'GET' else row.method + ' '}{row.url} in {row.crawl}: {row.state}")
    if row.reason:
        meaning = f": {EXPLANATIONS[row.reason]}" if row.reason in EXPLANATIONS else ""
        is_long = "\n" in (row.detail or "")
        detail = f"\n{textwrap.indent(row.detail, '    ')}" if is_long else f" ({row.detail})" if row.detail else ""
        show(f"  {row.reason}{meaning}{detail}")
    elif row.detail:
        show(f"  {row.detail}")
    if row.state == "pending" and row.reason != "deferred":
        show(f"  {_waiting_for(row, crawl_state)}")
    elif row.state == "leased":
        show(f"  held by {row.worker or 'a turn that is about to start'}")
    show(f"  found on {row.parent}, at depth {row.depth}" if row.parent else "  a seed")
    if row.callback:
        show(f"  for the callback {row.callback}")
    if row.change:
        show(f"  {row.change} in run {row.changed_run}")
    if row.duplicate_of:
        show(f"  a duplicate of {row.duplicate_of}")
    if row.revisit_at:
        show(f"  to be visited again at {row.revisit_at:%Y-%m-%d %H:%M:%S %Z}")
    if row.crashes:
        show(f"  {count(row.crashes, 'worker')} died or froze while holding it")
    for fetch in row.fetches:
        outcome = f"HTTP {fetch['status']}" if fetch["status"] else fetch["error"]
        rendered = ", rendered" if fetch["rendered"] else ""
        target = f" to {fetch['location']}" if fetch["location"] else ""
        show(f"  {fetch['fetched_at'][:19].replace('T', ' ')}  run {fetch['run']}  {outcome}{target}{rendered}")


def _waiting_for(row: Any, crawl_state: str | None) -> str:
    if not row.domain:
        return "beat has yet to admit it"
    if crawl_state in ("paused", "interrupted", "cancelled"):
        return f"the crawl is {crawl_state}"
    if row.domain_paused:
        return f"the domain {row.domain} is paused"
    return f"due at {row.due_at:%Y-%m-%d %H:%M:%S %Z}" if row.due_at else "it waits for its domain's next turn"
