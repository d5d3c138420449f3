"""What metrics, logs and traces cost on the `wide` workload: `python -m benchmarks.telemetry [ROUNDS]`."""

import contextlib
import functools
import math
import statistics
import sys
from typing import Any

from benchmarks.fleet import durable_postgres
from benchmarks.race import measure, run_pgcrawl
from benchmarks.workloads import WORKLOADS
from models.database import Database
from models.records import Fetch, Lease, Result
from models.settings import Settings
from tasks.system import clock
from tasks.telemetry.attempts import AttemptRecorder
from tasks.telemetry.saving import SAVE_SECONDS, Saver
from tests.support.web import Reply, Web

ROUNDS = 12
_SAVERS = 3  # beat and two workers


def counting_seconds(pages: int, seconds: float) -> float:
    """All that a crawl of that size and length does for metrics, by itself. Whole runs vary by more than this."""
    with durable_postgres() as (_, postgres), contextlib.closing(Database(postgres.create_database())) as database:
        recorder, saver = AttemptRecorder(Settings(), "worker"), Saver(database, folds=True)
        result = Result(Lease("", ""), "done", fetch=Fetch(clock.now(), 0.05, {}, 200, size=30_000))
        saves, began = _SAVERS * math.ceil(seconds / SAVE_SECONDS), clock.now()
        for _ in range(saves):
            for n in range(pages // saves):
                recorder.committed("crawl", f"host{n % 50}", [result])
            saver.save()
        return clock.now() - began


def main(rounds: int) -> None:
    with Web(lambda _: Reply(headers={"Content-Type": "application/x-protobuf"})) as collector:
        modes: dict[str, dict[str, Any]] = {
            "nothing": {"metrics": False},
            "metrics": {},
            "metrics, logs and traces": {"event_log": "events.jsonl", "otlp_endpoint": collector.url("")},
        }
        names = list(modes)
        seconds: dict[str, list[float]] = {name: [] for name in names}
        for n in range(rounds):
            for name in names[n % 3 :] + names[: n % 3]:  # no mode always follows the same one
                pages, taken = measure(functools.partial(run_pgcrawl, **modes[name]), WORKLOADS["wide"])
                seconds[name].append(taken)
    if not collector.requests:
        sys.exit("no trace arrived")
    for name in names[1:]:
        logs = [math.log(on / off) for on, off in zip(seconds[name], seconds["nothing"], strict=True)]
        ratio, error = math.exp(statistics.mean(logs)), statistics.stdev(logs) / math.sqrt(rounds)
        print(f"{name}: {ratio:.3f} times as long as with nothing, with a standard error of {error:.3f}")
    usual = statistics.median(seconds["nothing"])
    alone = counting_seconds(pages, usual)
    print(f"Counting, saving and adding up alone: {1000 * alone:.0f} ms, or {alone / usual:.1%} of {usual:.1f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else ROUNDS)
