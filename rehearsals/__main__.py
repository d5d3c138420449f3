"""`python -m rehearsals [NAME...]`. It exits with 1 if a check fails, and with 2 for a name that it does not know."""

import signal
import sys
from collections.abc import Callable

from rehearsals import failover, logs, pitr, upgrade, wheels
from rehearsals.report import Failure, Report
from rehearsals.stage import Stage, open_stage

REHEARSALS: dict[str, Callable[[Stage, Report], None]] = {
    "pitr": pitr.rehearse,
    "failover": failover.rehearse,
    "upgrade": upgrade.rehearse,
    "logs": logs.rehearse,
    "wheels": wheels.rehearse,
}


def passes(name: str) -> bool:
    print(name, flush=True)
    report = Report()
    with open_stage() as stage:
        try:
            REHEARSALS[name](stage, report)
        except Failure as failure:
            report.check(str(failure), False)
        if report.has_failed:
            stage.show_logs()
    return not report.has_failed


def main(names: list[str]) -> int:
    if unknown := [name for name in names if name not in REHEARSALS]:
        print(f"There is no rehearsal {unknown[0]!r}: choose among {', '.join(REHEARSALS)}", file=sys.stderr)
        return 2
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        failed = [name for name in names or REHEARSALS if not passes(name)]
    except KeyboardInterrupt:
        return 130
    print(f"Failed: {', '.join(failed)}" if failed else "Every check passed")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
