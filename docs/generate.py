"""Writes the manual's tables of commands, flags and settings from the code: `python docs/generate.py`."""

import inspect
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from typer.main import get_command

from models.settings import Settings
from pgcrawl.cli.help_layout import flag_groups, usage
from pgcrawl.cli.main import app

REFERENCE = Path(__file__).parent / "reference"
MARK = "<!-- docs/generate.py writes all that follows. -->\n"
_SETTING = re.compile(r'^    # (?P<heading>.+)$|^    (?P<name>\w+): .+\n    """(?P<text>[^"]+)"""', re.MULTILINE)


def _row(name: str, default: object, text: str) -> str:
    """A text that ends in "Default: ..." names a default that the code works out later."""
    text, _, stated = " ".join(text.split()).partition("Default: ")
    value = "" if default is None or default == frozenset() else f"`{str(default).lower()}`"
    cells = (f"`{name}`", stated.rstrip(".") or value, text.strip())
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _table(kind: str, rows: Iterable[str]) -> str:
    return "\n".join([f"| {kind} | Default | Meaning |", "|---|---|---|", *rows])


def _flag_row(flag: Any) -> str:
    name = " ".join(filter(None, [", ".join(flag.opts), None if flag.is_flag else flag.metavar]))
    text = re.sub(r"(?<![\w`])(--[a-z-]+|PGCRAWL_\w+)", r"`\1`", flag.help)
    text = ("Repeatable. " if flag.multiple and "--output" not in name and "-O" not in name else "") + text
    return _row(name, None if flag.is_flag else flag.default, text)


def commands() -> Iterator[str]:
    """A flag that means the same as in `crawl` is only named."""
    every: dict[str, Any] = get_command(app).commands  # type: ignore[attr-defined]
    summaries = {name: command.help.partition("\n\n")[0] for name, command in every.items()}
    yield "## Commands"
    rows = (f"| [`{name}`](#pgcrawl-{name}) | {summary} |" for name, summary in summaries.items())
    yield "\n".join(["| Command | What it does |", "|---|---|", *rows])
    of_crawl = {_flag_row(flag) for flags in flag_groups(every["crawl"].params).values() for flag in flags}
    for name, command in every.items():
        yield from (f"### pgcrawl {name}", f"`pgcrawl {name} {usage(command)}`", command.help)
        if name == "crawl":
            for heading, flags in flag_groups(command.params).items():
                yield from (f"#### {heading}", _table("Flag", map(_flag_row, flags)))
            continue
        flags = [one for one in command.params if one.param_type_name != "argument"]
        if own := [row for row in map(_flag_row, flags) if row not in of_crawl]:
            yield _table("Flag", own)
        if shared := [f"`{flag.opts[0]}`" for flag in flags if _flag_row(flag) in of_crawl]:
            yield f"It takes these [flags of `crawl`](#pgcrawl-crawl): {', '.join(shared)}."


def settings() -> Iterator[str]:
    groups: dict[str, list[str]] = {}
    for found in _SETTING.finditer(inspect.getsource(Settings)):
        if found["heading"]:
            rows = groups[found["heading"]] = []
        else:
            default = Settings.model_fields[found["name"]].default
            rows.append(_row(f"PGCRAWL_{found['name'].upper()}", default, found["text"]))
    for heading, rows in groups.items():
        yield from (f"## {heading}", _table("Variable", rows))


def pages() -> dict[Path, str]:
    """Each page as it should be. What stands before the mark is written by hand."""
    parts = {REFERENCE / "cli.md": commands(), REFERENCE / "settings.md": settings()}
    return {
        page: page.read_text().partition(MARK)[0] + MARK + "".join(f"\n{part}\n" for part in generated)
        for page, generated in parts.items()
    }


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)
