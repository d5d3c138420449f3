"""The text that `status` and `why` print."""

from typing import TYPE_CHECKING, Any

from models.options import span
from models.queries.storage.index import MOST_COUNTED
from pgcrawl.cli.terminal import by_reason, count, show, show_table

if TYPE_CHECKING:
    from pgcrawl.why import Story


def show_status(snapshot: dict[str, Any]) -> None:
    for crawl in snapshot["crawls"]:
        _show_crawl(crawl)
        show()
    if not snapshot["crawls"]:
        show("No crawls yet. Start one with `pgcrawl crawl URL`.\n")
    show(f"Beat is {'running' if snapshot['beat'] else 'not running'}; {count(len(snapshot['workers']), 'worker')}")
    if snapshot["workers"]:
        columns = ("worker", "version", "turns", "slots", "max", "cpu", "memory", "queues", "short of")
        show_table(columns, [_worker(worker) for worker in snapshot["workers"]], "  ")
    if nodes := snapshot["browsers"]:
        show(count(len(nodes), "browser"))
        header = ("browser", "kind", "open", "tabs", "pages", "serves")
        show_table(
            header, [(b["name"], b["kind"], b["open_tabs"], b["tabs"], b["pages"], _serves(b)) for b in nodes], "  "
        )
    show("Objectives")
    show_table(("objective", "now", "error budget"), [_objective(one) for one in snapshot["objectives"]], "  ")
    for problem in snapshot["problems"]:
        show(f"Needs attention: {problem['explanation']}")


def _worker(worker: dict[str, Any]) -> list[object]:
    loads = ["" if worker[name] is None else f"{worker[name]:.0%}" for name in ("cpu", "memory")]
    sizes = [worker[name] for name in ("name", "version", "turns", "slots", "max_slots")]
    return [*sizes, *loads, ",".join(worker["queues"] or ["all"]), worker["pressure"] or ""]


def _objective(objective: dict[str, Any]) -> tuple[str, str, str]:
    if (left := objective["budget_left"]) is None:
        return objective["goal"], "no data", ""
    now = f"{objective['actual']:.2%}" + (f" ({objective['detail']})" if objective["detail"] else "")
    return objective["goal"], now, f"{left:.0%} left" if left >= 0 else f"spent {1 - left:,.1f} times over"


def _serves(browser: dict[str, Any]) -> str:
    return "nobody yet" if not browser["ready"] else "its machine" if browser["loopback_only"] else "all"


def _show_crawl(crawl: dict[str, Any]) -> None:
    show(
        f"{crawl['name']}: {crawl['state']}, run {crawl['run']}" + (f" ({crawl['detail']})" if crawl["detail"] else "")
    )
    show("  " + ", ".join(f"{number:,} {state}" for state, number in crawl["urls"].items()))
    if crawl["seconds_left"]:
        show(f"  {crawl['urls_per_second']:,.1f} URLs/s, so {span(crawl['seconds_left'])} for those that are known")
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


def show_story(story: "Story") -> None:
    show(story.headline)
    for fact in story.facts:
        show(f"  {fact}")
    for fetch in story.fetches:
        outcome = f"HTTP {fetch['status']}" if fetch["status"] else fetch["error"]
        rendered = ", rendered" if fetch["rendered"] else ""
        target = f" to {fetch['location']}" if fetch["location"] else ""
        show(f"  {fetch['fetched_at'][:19].replace('T', ' ')}  run {fetch['run']}  {outcome}{target}{rendered}")
