"""A crawl's state as plain values, and what holds it back."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from models.database import DISK_FULL, Connection, row_dict
from models.errors import UsageError
from models.options import domain_limits, request_interval
from models.queries.reporting import browsing, gauges, report, run_counts, series
from models.queries.scheduling import browsers, fleet
from models.queries.storage import index
from models.reasons import Reason
from pgcrawl.advice import crawl_again
from pgcrawl.health.objectives import objectives
from pgcrawl.health.vitals import problems, read_vitals

STATES = ("pending", "leased", "done", "failed", "skipped")
_DOMAINS_SHOWN, _PAUSED_NAMED = 10, 3
_ACTIVE_SHOWN, _RECENT_SHOWN = 10, 5
_ANOTHER_WORKER_HELPS = ("workers", "no_worker", "no_spider")
_ONE_PROCESS_ELSEWHERE = (
    "the spider's one process runs on another; pin all of its domains to one queue and give only that queue's workers "
    "the spider, or set PGCRAWL_ONE_PROCESS = False"
)
_NEVER = 1000 * 365 * 86400


class Bottleneck(NamedTuple):
    code: str
    explanation: str


class Outage(NamedTuple):
    age: int  # seconds since a worker saw it
    fault: str
    worker: str


def find_crawl(connection: Connection, name: str) -> Any:
    found = report.list_crawls(connection, name)
    if not found:
        raise UsageError(f"there is no crawl named {name!r}: `pgcrawl status --all` lists them")
    return found[0]


def url_counts(crawl: Any) -> dict[str, int]:
    return {state: sum(urls for own, _, urls in crawl.tallies if own == state) for state in STATES}


def urls_to_go(urls: dict[str, int], max_pages: int | None) -> int:
    """Of those that are known. The limit is on the pages that a run stores, so a failure uses none of it."""
    waiting = urls["pending"] + urls["leased"]
    return waiting if max_pages is None else max(0, min(waiting, max_pages - urls["done"]))


def is_over(crawl: Any) -> bool:
    urls = url_counts(crawl)
    return bool(crawl.state == "finished" or (crawl.state == "cancelled" and not urls["pending"] + urls["leased"]))


def reason_counts(crawl: Any, state: str) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for own, reason, urls in crawl.tallies:
        if own == state and reason:
            counts[reason] += urls
    return dict(counts.most_common())


def lost_session(connection: Connection, crawl: Any) -> str | None:
    """What to tell the user, if a site has stopped accepting the crawl's credentials."""
    urls = sum(urls for _, reason, urls in crawl.tallies if reason == Reason.SESSION_ENDED)
    if not urls:
        return None
    example = run_counts.example(connection, crawl.name, Reason.SESSION_ENDED.value)
    is_certain = Reason.SESSION_ENDED in reason_counts(crawl, "failed")
    verdict = "the session has ended" if is_certain else "the session has ended, or this account may not see some pages"
    return (
        f"{verdict}: {example and example.detail}.\n"
        f"{urls:,} URL{' is' if urls == 1 else 's are'} left, and no stored page was replaced. "
        "Log in again, and go on with the new --cookies, --auth or --header, like this:\n"
        f"  {crawl_again(crawl.name)} --cookies cookies.txt"
    )


def has_reason(crawl: Any, reason: Reason) -> bool:
    return any(own == reason and urls > 0 for _, own, urls in crawl.tallies)


def local_outage(crawl: Any, workers: Sequence[Any]) -> Outage | None:
    """The latest fault on a worker's own side, while URLs wait because of one."""
    reports = ((worker.name, (worker.outages or {}).get(crawl.name)) for worker in workers)
    outages = [Outage(own["age"], own["fault"], name) for name, own in reports if own]
    return min(outages) if outages and has_reason(crawl, Reason.LOCAL_OUTAGE) else None


def describe_domain(row: Any) -> dict[str, Any]:
    limits = domain_limits(row.rate_limit, row.concurrency, row.crawls)
    rate, source = limits.rate_limit, limits.rate_source
    for gap, cause in ((row.crawl_delay, "Crawl-delay"), (row.slowdown, "slowed by errors or latency")):
        if gap > request_interval(rate):
            rate, source = f"{1 / gap:.3f}".rstrip("0").rstrip(".") + "/s", cause
    breaker = "closed" if row.down_for is None else "open"
    if row.paused:
        activity = "paused"
    elif breaker == "open":
        activity = f"not answering for {row.down_for:.0f} s"
    elif (row.blocked_for or 0) > 0:
        activity = f"asking us to wait {row.blocked_for:.0f} s more"
    elif row.full_address:
        activity = f"sharing the limits of {row.full_address}"
    elif row.worker:
        activity = "fetching" if row.turn_crawl == row.crawl else f"busy with {row.turn_crawl}"
    elif row.due_in > _NEVER:
        activity = "waiting for the second phase"
    else:
        activity = f"due in {row.due_in:.0f} s" if row.due_in > 0 else "waiting for a turn"
    return {
        "name": row.domain,
        **limits._replace(rate_limit=rate, rate_source=source)._asdict(),
        "breaker": breaker,
        "queue": row.queue,
        "activity": activity,
        "full_address": row.full_address,
    }


def _are_paused(domains: list[str]) -> str:
    *first, last = [*domains[:_PAUSED_NAMED], "more"] if len(domains) > _PAUSED_NAMED else domains
    return f"{', '.join(first)} and {last} are paused" if first else f"{last} is paused"


def bottleneck(
    connection: Connection, crawl: Any, workers: Sequence[Any], domains: list[dict[str, Any]]
) -> Bottleneck | None:
    if crawl.state != "running":
        return None
    if not workers:
        return Bottleneck("no_worker", "no worker is running; start one with `pgcrawl up` or `pgcrawl worker`")
    if not fleet.any_beat_leads(connection):
        return Bottleneck("no_beat", "beat is not running; start it with `celery -A tasks beat`")
    paused = browsing.paused_domains(connection, crawl.name, _PAUSED_NAMED + 1)
    if paused and not browsing.has_unpaused_domain(connection, crawl.name):
        return Bottleneck("sites", _are_paused(paused))
    if crawl.spider and not report.any_worker_has_spider(connection, crawl.name):
        advice = "start one with `pgcrawl worker --spider FILE`, or see the workers' logs"
        return Bottleneck("no_spider", f"no worker has the spider {crawl.spider}; {advice}")
    if Reason.NO_BROWSER in reason_counts(crawl, "pending") and (
        problem := report.why_no_browser(connection, crawl.name)
    ):
        return Bottleneck("no_browser", problem)
    if outage := local_outage(crawl, workers):
        return Bottleneck("local_outage", f"{outage.fault} (seen by {outage.worker})")
    pressures = {worker.pressure for worker in workers if worker.turns}
    # A worker that cannot commit cannot claim a turn either.
    if any(worker.pressure == "disk" for worker in workers):
        return Bottleneck("disk", DISK_FULL)
    if any(worker.pressure == "database" for worker in workers):
        return Bottleneck("database", "the database commits too slowly; another worker would not help")
    if report.at_total_cap(connection, crawl.name):
        return Bottleneck("total_limits", "the crawl's total limits; another worker would not help")
    if full := next(filter(None, (domain["full_address"] for domain in domains)), None):
        advice = "see --address-rate-limit and --address-concurrency"
        return Bottleneck("address_limits", f"many domains share the address {full} and its limits; {advice}")
    served = {queue for worker in workers for queue in worker.queues or [None]}
    with_spider = report.queues_with_spider(connection, crawl.name) if crawl.spider else served
    for domain in domains:
        if domain["activity"] != "waiting for a turn":
            continue
        own = {domain["queue"], f"domain.{domain['name']}"}
        flag = f"with -Q {domain['queue']}" if domain["queue"] else "without -Q"
        if not served & own:
            return Bottleneck("no_worker", f"no worker serves {domain['name']}; start one {flag}")
        if with_spider and not with_spider & own:
            problem = _ONE_PROCESS_ELSEWHERE if crawl.one_process else f"none has the spider {crawl.spider}"
            return Bottleneck("no_spider", f"{domain['name']} needs a worker {flag}, but {problem}")
    if report.waits_for_worker(connection, crawl.name):
        if not any(worker.turns for worker in workers):
            return Bottleneck("broker", "domains are due but reach no worker; check the broker")
        short_of = " or ".join(sorted(pressures - {None})) or "slots"
        return Bottleneck("workers", f"the workers are out of {short_of}; another worker would help")
    nodes = browsers.alive(connection) if crawl.render != "never" else []
    if nodes and all(node.open_tabs >= node.tabs for node in nodes):
        return Bottleneck("browsers", "every browser's tabs are in use; another `pgcrawl browser` would help")
    if "cpu" in pressures and len(domains) > len(workers):
        return Bottleneck("workers", "the workers are out of cpu; another worker, on another machine, would help")
    if len(domains) == 1 and domains[0]["activity"] not in ("fetching", "waiting for a turn"):
        return Bottleneck("sites", f"{domains[0]['name']} is {domains[0]['activity']}")
    if paused:
        return Bottleneck("sites", f"{_are_paused(paused)}; the other domains go on")
    return Bottleneck("sites", "the sites' limits and response times; another worker would not help")


def _freshness(connection: Connection, crawl: Any) -> dict[str, float | None] | None:
    if not (target := crawl.recrawl_seconds):
        return None
    urls = url_counts(crawl)
    pages = urls["done"] + urls["failed"] + urls["pending"]
    return {"target_seconds": target, "share": gauges.fresh_share_of_crawl(connection, crawl.name, target, pages)}


def describe_progress(
    connection: Connection, crawl: Any, workers: Sequence[Any], rates: dict[str, float]
) -> dict[str, Any]:
    """The time left is for the URLs that are known so far, up to `max_pages`."""
    is_open, urls = crawl.state not in ("finished", "cancelled"), url_counts(crawl)
    rows = report.open_domains(connection, crawl.name, _DOMAINS_SHOWN) if is_open else []
    domains = [describe_domain(row) for row in rows]
    held_by = bottleneck(connection, crawl, workers, domains)
    rate = rates.get(crawl.name, 0.0) if crawl.state == "running" else 0.0
    return {
        "name": crawl.name,
        "state": crawl.state,
        "detail": crawl.detail,
        "run": crawl.run,
        "spider": crawl.spider,
        "started_at": crawl.started_at,
        "finished_at": crawl.finished_at,
        "urls": urls,
        "reasons": {state: reason_counts(crawl, state) for state in ("pending", "failed", "skipped")},
        "bottleneck": held_by and held_by._asdict() | {"another_worker_helps": held_by.code in _ANOTHER_WORKER_HELPS},
        "domains": domains,
        "urls_per_second": rate,
        "seconds_left": urls_to_go(urls, crawl.max_pages) / rate if rate else None,
        "max_pages": crawl.max_pages,
    }


def describe_crawl(
    connection: Connection, crawl: Any, workers: Sequence[Any], rates: dict[str, float] | None = None
) -> dict[str, Any]:
    upkeep = {"freshness": _freshness(connection, crawl), "index_lag": index.lag(connection, crawl.name)._asdict()}
    rates = series.crawl_rates(connection) if rates is None else rates
    described = describe_progress(connection, crawl, workers, rates)
    shown = len(described["domains"])
    total = report.count_open_domains(connection, crawl.name) if shown == _DOMAINS_SHOWN else shown
    return described | upkeep | {"more_domains": max(0, total - shown)}


def _list_every_domain(connection: Connection, described: dict[str, Any]) -> None:
    if described["more_domains"]:
        rows = report.open_domains(connection, described["name"], None)
        described |= {"domains": [describe_domain(row) for row in rows], "more_domains": 0}


def is_used(crawl: Any) -> bool:
    return bool(crawl.name != "default" or crawl.tallies)


def describe_browser(row: Any) -> dict[str, Any]:
    """Without its endpoint, which holds a secret."""
    shown = {name: getattr(row, name) for name in ("name", "kind", "open_tabs", "tabs", "pages")}
    return shown | {"ready": row.endpoint is not None, "loopback_only": row.machine is not None}


def active_and_recent(connection: Connection) -> tuple[list[str], dict[str, int]]:
    """A few crawls of each kind, and how many others there are in each state."""
    active, recent, others = list[str](), list[str](), Counter[str]()
    for crawl in browsing.crawls_by_activity(connection):
        names, most = (active, _ACTIVE_SHOWN) if crawl.is_active else (recent, _RECENT_SHOWN)
        if len(names) < most:
            names.append(crawl.name)
        else:
            others[crawl.state] += 1
    return active + recent, dict(others)


def snapshot(connection: Connection, chosen: str | list[str] | None, *, every_domain: bool = False) -> dict[str, Any]:
    """What `status --json` prints: of one crawl, of some in the given order, or of all."""
    if isinstance(chosen, str):
        crawls = [find_crawl(connection, chosen)]
    else:
        crawls = list(filter(is_used, report.list_crawls(connection, chosen)))
        if chosen:
            crawls.sort(key=lambda crawl: chosen.index(crawl.name))
    vitals, rates = read_vitals(connection), series.crawl_rates(connection)
    described = [describe_crawl(connection, crawl, vitals.workers, rates) for crawl in crawls]
    for crawl in described if every_domain else ():
        _list_every_domain(connection, crawl)
    return {
        "crawls": described,
        "workers": [row_dict(worker) for worker in vitals.workers],
        "browsers": [describe_browser(row) for row in vitals.browsers],
        "beat": vitals.beat_leads,
        "objectives": [objective._asdict() for objective in objectives(connection)],
        "problems": [problem._asdict() for problem in problems(vitals, described)],
    }
