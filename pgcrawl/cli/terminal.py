"""Writing for people. Results go to standard output, and everything else to standard error."""

import json
import re
import sys
from collections.abc import Sequence

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def harmless(text: str) -> str:
    """Text from a site must not be able to drive the terminal."""
    return _CONTROL.sub("\ufffd", text)


def say(line: str) -> None:
    print(harmless(line), file=sys.stderr, flush=True)


def show(line: str = "") -> None:
    print(harmless(line))


def show_data(data: object) -> None:
    """Text as it is, and anything else as JSON. Only a terminal needs protecting from it."""
    text = data if isinstance(data, str) else json.dumps(data, indent=2, ensure_ascii=False)
    sys.stdout.buffer.write(
        f"{harmless(text.replace(chr(13), '')) if sys.stdout.isatty() else text}\n".encode(errors="replace")
    )
    sys.stdout.flush()


def show_table(header: Sequence[str], rows: Sequence[Sequence[object]], indent: str = "") -> None:
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [min(60, max(map(len, column))) for column in zip(*lines, strict=True)]
    for line in lines:
        show(indent + "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def by_reason(counts: dict[str, int]) -> str:
    return ", ".join(f"{number:,} {reason}" for reason, number in counts.items())
