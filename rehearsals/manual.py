"""The commands come from the manual itself, so that what is rehearsed is what is written."""

import re
from pathlib import Path

from rehearsals.report import Failure

PAGE = Path(__file__).parents[1] / "docs" / "recovery.md"


def commands(heading: str) -> str:
    """The shell blocks under a heading."""
    section = re.search(rf"^##+ {re.escape(heading)}\n(.*?)(?=^##|\Z)", PAGE.read_text(), re.MULTILINE | re.DOTALL)
    if not section or not (blocks := re.findall(r"```sh\n(.*?)```", section[1], re.DOTALL)):
        raise Failure(f"{PAGE.name} has no commands under {heading!r}")
    return "".join(blocks)
