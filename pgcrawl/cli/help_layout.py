"""The layout of `--help`: examples first, then flags or commands in groups, with no text cut short."""

import shutil
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from typer.core import TyperCommand, TyperGroup

from pgcrawl.cli.help_text import EXAMPLES, FLAG_GROUPS

_WIDEST, _NARROWEST = 80, 30
_LONGEST_TERM = 24  # a longer one gets a line of its own
_LEAST_TEXT = 30
_MOST_UNGROUPED = 10

Row = tuple[str, str]


def _width() -> int:
    return max(_NARROWEST, min(_WIDEST, shutil.get_terminal_size().columns))


def _wrapped(text: str, first: str = "", later: str = "") -> list[str]:
    """A flag's name stays in one piece."""
    words = " ".join(text.split())
    return textwrap.wrap(
        words, _width(), initial_indent=first, subsequent_indent=later, break_on_hyphens=False, break_long_words=False
    )


def _tables(groups: dict[str, list[Row]]) -> Iterator[list[str]]:
    """All have their text in the same column."""
    longest = max((len(term) for rows in groups.values() for term, _ in rows if len(term) <= _LONGEST_TERM), default=2)
    margin = " " * (longest + 4 if _width() - longest - 4 >= _LEAST_TEXT else 6)
    for heading, rows in groups.items():
        lines = [f"{heading}:"]
        for term, text in rows:
            if text and len(term) + 4 <= len(margin):
                lines += _wrapped(text, f"  {term}".ljust(len(margin)), margin)
            else:
                lines += [f"  {term}", *_wrapped(text, margin, margin)]
        if rows:
            yield lines


def _opening(command: Any, context: Any, takes: str) -> Iterator[list[str]]:
    yield _wrapped(f"{context.command_path} {takes}", "Usage: ", " " * 7)
    yield from map(_wrapped, (command.help or "").split("\n\n"))
    lines = ["Examples:"]
    for purpose, example in EXAMPLES.get(command.name if context.parent else "", {}).items():
        lines += [*_wrapped(purpose, "  # ", "  # "), f"  {example}"]  # left whole, so that it can be pasted
    yield lines


def usage(command: Any) -> str:
    arguments = [one.metavar or f"{one.name}".upper() for one in command.params if one.param_type_name == "argument"]
    return " ".join([*arguments, "[OPTIONS]"])


def flag_groups(parameters: Sequence[Any]) -> dict[str, list[Any]]:
    flags = {max(one.opts, key=len): one for one in parameters if one.param_type_name != "argument"}
    if len(flags) <= _MOST_UNGROUPED:
        return {"Options": list(flags.values())}
    groups = {
        title: [flags.pop(name) for name in names.split() if name in flags] for title, names in FLAG_GROUPS.items()
    }
    return {title: group for title, group in (groups | {"Other options": list(flags.values())}).items() if group}


def _parameters(command: Any, context: Any) -> dict[str, list[Row]]:
    parameters = command.get_params(context)
    arguments = [(one.metavar, one.help) for one in parameters if one.param_type_name == "argument" and one.help]
    groups = flag_groups(parameters).items()
    return {"Arguments": arguments} | {
        title: [one.get_help_record(context) for one in flags] for title, flags in groups
    }


def _page(paragraphs: Sequence[list[str]]) -> str:
    return "\n\n".join("\n".join(lines) for lines in paragraphs)


class Command(TyperCommand):
    def get_help(self, ctx: Any) -> str:
        return _page([*_opening(self, ctx, usage(self)), *_tables(_parameters(self, ctx))])


class Overview(TyperGroup):
    def get_help(self, ctx: Any) -> str:
        groups: dict[str, list[Row]] = {}
        for name, command in self.commands.items():
            summary = (command.help or "").partition("\n\n")[0]
            groups.setdefault(getattr(command, "rich_help_panel", None) or "Commands", []).append((name, summary))
        closing = _wrapped("`pgcrawl COMMAND --help` has a command's examples and flags.")
        return _page([*_opening(self, ctx, "COMMAND [OPTIONS]"), *_tables(groups | _parameters(self, ctx)), closing])
