"""`canary`."""

import math
from typing import Annotated

from typer import Argument, Option

from models.errors import UsageError
from models.options import duration, span
from pgcrawl.cli.terminal import show, show_table
from pgcrawl.session import open_session

ROLL_BACK, UNDECIDED = 3, 4


def canary(
    version: Annotated[str, Argument(metavar="VERSION", help="The new workers', as `status` shows it.")],
    against: Annotated[
        str | None, Option(metavar="VERSION", help="The version to compare with. Default: all the others.")
    ] = None,
    window: Annotated[str, Option(metavar="AGE", help="How far to look back, up to 1h.")] = "15m",
    min_attempts: Annotated[
        int, Option(metavar="N", min=1, help="The fewest attempts that each side must have made.")
    ] = 200,
    more_errors: Annotated[
        float, Option(metavar="POINTS", min=0, help="The percentage points by which its error rate may be higher.")
    ] = 2,
    slowdown: Annotated[float, Option(metavar="RATIO", min=1, help="How much longer a URL may take.")] = 1.5,
) -> int:
    """Compare a version's workers with the rest. It exits with 0 only if they are as good."""
    from models.queries.reporting import report, series
    from pgcrawl.health.comparison import judge

    seconds = duration(window)
    if seconds is None or not 10 <= seconds <= series.SITES_KEPT_SECONDS:
        raise UsageError(f"--window {window!r} is wrong: it must be from 10s to 1h, like 15m")
    if not math.isfinite(more_errors + slowdown):
        raise UsageError("--more-errors and --slowdown must be numbers")
    with open_session() as session, session.database.transaction() as connection:
        rows, running = (
            series.sites(connection, seconds),
            {worker.version for worker in report.list_workers(connection)},
        )
    known = running | {row.version for row in rows}
    for named in {version, against or version} - known:
        seen = ", ".join(sorted(known)) or "none"
        raise UsageError(f"no worker of {named} has run in the last {span(seconds)}; the versions are: {seen}")
    rows = [row for row in rows if against is None or row.version in (version, against)]

    verdict = judge(rows, version, more_errors / 100, slowdown)
    errors, latency = verdict.errors, verdict.latency
    table = [
        ("attempts", f"{verdict.attempts:,}", f"{verdict.other_attempts:,}"),
        ("errors", f"{errors.canary:.1%}", f"{errors.expected:.1%}"),
        ("mean latency", f"{1000 * latency.canary:,.0f} ms", f"{1000 * latency.expected:,.0f} ms"),
    ]
    show_table((f"last {span(seconds)}", version, f"{against or 'the rest'}, on such sites"), table)
    has_baseline = verdict.other_attempts >= min_attempts
    is_decided = has_baseline and verdict.attempts >= min_attempts
    # A canary that is too broken to make its attempts is not given the benefit of the doubt.
    faults = ["fails more often"] * (has_baseline and errors.is_worse) + ["is slower"] * (
        is_decided and latency.is_worse
    )
    if faults:
        show(f"Roll back: {version} {' and '.join(faults)}")
        return ROLL_BACK
    if not is_decided:
        show(f"Undecided: each side needs {min_attempts:,} attempts. Ask again later")
        return UNDECIDED
    if version not in running:
        show(f"Undecided: no worker of {version} is running now")
        return UNDECIDED
    show(f"Go ahead: {version} is as good as the rest")
    return 0
