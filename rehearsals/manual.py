"""The commands come from the manual itself, so that what is rehearsed is what is written."""

import re
from pathlib import Path

from rehearsals.report import Failure

PAGES = Path(__file__).parents[1] / "docs" / "operations"


def commands(heading: str, page: str = "recovery.md") -> str:
    """The shell blocks under a heading."""
    text = (PAGES / page).read_text()
    section = re.search(rf"^##+ {re.escape(heading)}\n(.*?)(?=^##|\Z)", text, re.MULTILINE | re.DOTALL)
    if not section or not (blocks := re.findall(r"```sh\n(.*?)```", section[1], re.DOTALL)):
        raise Failure(f"{page} has no commands under {heading!r}")
    return "".join(blocks)
