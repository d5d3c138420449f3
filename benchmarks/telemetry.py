"""What metrics, logs and traces cost on the `wide` workload: `python -m benchmarks.telemetry [ROUNDS]`."""

import functools
import math
import statistics
import sys
from typing import Any

from benchmarks.race import measure, run_pgcrawl
from benchmarks.workloads import WORKLOADS
from tests.support.web import Reply, Web

ROUNDS = 18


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
                seconds[name].append(measure(functools.partial(run_pgcrawl, **modes[name]), WORKLOADS["wide"])[1])
    if not collector.requests:
        sys.exit("no trace arrived")
    for name in names[1:]:
        logs = [math.log(on / off) for on, off in zip(seconds[name], seconds["nothing"], strict=True)]
        ratio, error = math.exp(statistics.mean(logs)), statistics.stdev(logs) / math.sqrt(rounds)
        print(f"{name}: {ratio:.3f} times as long as with nothing, with a standard error of {error:.3f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else ROUNDS)
