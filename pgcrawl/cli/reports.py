"""The text that `status` and `why` print."""

from typing import TYPE_CHECKING, Any

from models.options import span
from models.queries.storage.index import MOST_COUNTED
from pgcrawl.advice import command, crawl_again
from pgcrawl.cli.progress import time_left
from pgcrawl.cli.terminal import by_reason, count, show, show_table
from pgcrawl.status import urls_to_go

if TYPE_CHECKING:
    from pgcrawl.why import Story

_MOST_DOMAINS, _LEAST_DOMAINS = 20, 2  # of all crawls together, and of each
_MOST_PROCESSES = 20
_SEE_ALL = "Show all with: pgcrawl status --all"


def show_status(snapshot: dict[str, Any], others: dict[str, int], *, everything: bool) -> None:
    """`others` counts the crawls that the snapshot leaves out, by their state."""
    crawls, workers, nodes = snapshot["crawls"], snapshot["workers"], snapshot["browsers"]
    domains_each = max(_LEAST_DOMAINS, _MOST_DOMAINS // max(1, sum(bool(crawl["domains"]) for crawl in crawls)))
    for crawl in crawls:
        _show_crawl(crawl)
        _show_domains(crawl, None if everything else domains_each)
        show()
    if others:
        show(f"{count(sum(others.values()), 'more crawl')}: {by_reason(others)}\n{_SEE_ALL}\n")
    if not crawls:
        show("No crawls yet. Start one with `pgcrawl crawl URL`.\n")
    most = None if everything else _MOST_PROCESSES
    show(f"Beat is {'running' if snapshot['beat'] else 'not running'}; {count(len(workers), 'worker')}")
    if workers:
        columns = ("worker", "version", "turns", "slots", "max", "cpu", "memory", "queues", "short of")
        _show_processes(columns, [_worker(worker) for worker in workers], most)
    if nodes:
        show(count(len(nodes), "browser"))
        rows = [[b["name"], b["kind"], b["open_tabs"], b["tabs"], b["pages"], _serves(b)] for b in nodes]
        _show_processes(("browser", "kind", "open", "tabs", "pages", "serves"), rows, most)
    show("Objectives")
    show_table(("objective", "now", "error budget"), [_objective(one) for one in snapshot["objectives"]], "  ")
    for problem in snapshot["problems"]:
        show(f"Needs attention: {problem['explanation']}")


def _show_processes(columns: tuple[str, ...], rows: list[list[object]], most: int | None) -> None:
    show_table(columns, shown := rows[:most], "  ")
    if more := len(rows) - len(shown):
        show(f"  {count(more, f'more {columns[0]}')}. {_SEE_ALL}")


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
        left = urls_to_go(crawl["urls"], crawl["max_pages"])
        is_capped = left < urls_to_go(crawl["urls"], None)
        what = f"the {left:,} that --max-pages still allows" if is_capped else "those that are known"
        show(f"  {crawl['urls_per_second']:,.1f} URLs/s, so {time_left(crawl['seconds_left'])} for {what}")
    for state, reasons in crawl["reasons"].items():
        if reasons:
            show(f"  {'waiting' if state == 'pending' else state}: {by_reason(reasons)}")
    if (fresh := crawl["freshness"]) and fresh["share"] is not None:
        show(f"  {fresh['share']:.1%} of its pages are fresher than {span(fresh['target_seconds'])}")
    if (lag := crawl["index_lag"])["pages"]:
        more = " or more" if lag["pages"] == MOST_COUNTED else ""
        show(f"  not yet indexed for search: {count(lag['pages'], 'page')}{more}, for up to {span(lag['seconds'])}")
    if crawl["state"] == "interrupted":
        show(f"  go on with: {crawl_again(crawl['name'])}")
    if crawl["bottleneck"]:
        show(f"  held back: {crawl['bottleneck']['explanation']}")


def _show_domains(crawl: dict[str, Any], most: int | None) -> None:
    rows = [
        (
            domain["name"],
            f"{domain['rate_limit'] if domain['rate_limit'] != '0' else 'none'} ({domain['rate_source']})",
            f"{domain['concurrency']} ({domain['concurrency_source']})",
            domain["activity"],
        )
        for domain in crawl["domains"][:most]
    ]
    if rows:
        show_table(("domain", "rate limit", "at once", "now"), rows, "  ")
    if more := len(crawl["domains"]) - len(rows) + crawl["more_domains"]:
        show(f"  {count(more, 'more domain')}. Show all with: {command('status', crawl['name'], '--all')}")


def show_story(story: "Story") -> None:
    show(story.headline)
    for fact in story.facts:
        show(f"  {fact}")
    for fetch in story.fetches:
        outcome = f"HTTP {fetch['status']}" if fetch["status"] else fetch["error"]
        rendered = ", rendered" if fetch["rendered"] else ""
        target = f" to {fetch['location']}" if fetch["location"] else ""
        show(f"  {fetch['fetched_at'][:19].replace('T', ' ')}  run {fetch['run']}  {outcome}{target}{rendered}")
