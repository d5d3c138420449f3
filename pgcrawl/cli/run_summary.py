"""What a run came to, with a command that shows more of each thing that is worth a look."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from models.database import DATABASE_ERRORS, Connection, Database, describe
from models.queries.reporting import gauges, run_counts
from models.reasons import EXPLANATIONS, SPIDER_FAULTS, Reason
from models.records import Change
from pgcrawl import status
from pgcrawl.advice import command
from pgcrawl.cli.terminal import by_reason, count

T = TypeVar("T")

_PATIENCE = 10.0  # for each count, so that a huge crawl's results are not kept waiting
_STATUSES_NAMED, _SEEDS_NAMED = 6, 3
# Nobody asked for these to be left out, and their codes do not say what to do.
_EXPLAINED = (Reason.UNSAFE, Reason.LOGIN_REQUIRED, Reason.TRAP)


class RunSummary:
    def __init__(self, database: Database, crawl: Any) -> None:
        self._database, self._crawl = database, crawl
        self._reasons = {state: status.reason_counts(crawl, state) for state in ("failed", "skipped")}
        self._trouble = ""

    def lines(self, seconds: float) -> Iterator[str]:
        crawl, urls = self._crawl, status.url_counts(self._crawl)
        yield f"{crawl.state.capitalize()} after {seconds:.1f} s: {count(urls['done'], 'page')} stored"
        if crawl.state == "finished" and crawl.detail:
            yield f"  {crawl.detail}"
        yield from self._moved_seeds()
        yield from self._error_statuses()
        for state, reasons in self._reasons.items():
            if urls[state]:
                yield f"  {state}: {by_reason(reasons) or urls[state]}"
                yield from self._explanations(state) if urls["done"] else ()
        if crawl.run > 1:
            yield from self._changes()

    def why_nothing(self) -> str:
        """For a run that stored no page."""
        reason = next(iter(self._reasons["failed"] | self._reasons["skipped"]), None)
        cause = f", because {EXPLANATIONS[Reason(reason)]}" if reason in EXPLANATIONS else ""
        why = reason and self._why(reason)
        return f"nothing could be fetched{cause}" + (f" (see `{why}`)" if why else "")

    def _ask(self, query: Callable[[Connection], T]) -> T | None:
        """None once a query has taken too long or failed. The results are still written then."""
        if not self._trouble:
            try:
                with self._database.transaction() as connection:
                    gauges.limit_time(connection, _PATIENCE)
                    return query(connection)
            except DATABASE_ERRORS as error:
                self._trouble = "it takes too long" if "statement timeout" in describe(error) else describe(error)
        return None

    def _export(self, *flags: str) -> str:
        return command("export", self._crawl.name, *flags)

    def _why(self, reason: str) -> str | None:
        found = self._ask(lambda connection: run_counts.example(connection, self._crawl.name, reason))
        return command("why", found.url) if found else None

    def _moved_seeds(self) -> Iterator[str]:
        name, run = self._crawl.name, self._crawl.run
        seeds = self._ask(lambda connection: run_counts.moved_seeds(connection, name, run, _SEEDS_NAMED))
        if seeds is None:
            yield f"  seeds that redirected: not counted ({self._trouble})"
        elif not seeds:
            return
        else:
            total = seeds[0].total
            yield f"  {count(total, 'seed')} redirected to another host{', such as' * (total > len(seeds))}:"
            yield from (f"    {row.seed} -> {row.location}" for row in seeds)
        yield f"    See where each seed led: {self._export('--rows', 'seeds', '--fields', 'seed,url,status')}"

    def _error_statuses(self) -> Iterator[str]:
        found = self._ask(lambda connection: run_counts.error_statuses(connection, self._crawl.name, self._crawl.run))
        if found is None:
            yield f"  error statuses: not counted ({self._trouble})"
        elif not found:
            return
        else:
            named = list(found.items())[:_STATUSES_NAMED]
            parts = [f"{count(pages, 'page')} with HTTP {code}" for code, pages in named]
            others = sum(list(found.values())[_STATUSES_NAMED:])
            yield f"  error statuses: {', '.join(parts)}" + f", {others:,} with others" * bool(others)
        yield f"    List the links to them: {self._export('--rows', 'broken')}"

    def _explanations(self, state: str) -> Iterator[str]:
        reasons = self._reasons[state]
        explained = [reason for reason in _EXPLAINED if reason in reasons]
        for reason in explained:
            yield f"    {reason}: {EXPLANATIONS[reason]}"
        # A spider's faults are shown with their traceback.
        failures = [reason for reason in reasons if state == "failed" and reason not in SPIDER_FAULTS]
        if (notable := [*explained, *failures]) and (why := self._why(notable[0])):
            yield f"    Look at one: {why}"

    def _changes(self) -> Iterator[str]:
        found = self._ask(lambda connection: run_counts.changes(connection, self._crawl.name, self._crawl.run))
        heading = f"  pages since run {self._crawl.run - 1}"
        if found is None:
            yield f"{heading}: changes not counted ({self._trouble})"
        else:
            yield f"{heading}: {by_reason({change.value: found.get(change, 0) for change in Change})}"
        if found != {}:
            yield f"    List the changes: {self._export('--changed')}"
