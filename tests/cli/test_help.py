"""These hold for every command, so also for one that is added later."""

import re
import shlex

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from pgcrawl.cli.help_text import FLAG_GROUPS
from pgcrawl.cli.main import app

OVERVIEW = get_command(app)
COMMANDS = OVERVIEW.commands


def unwrapped(text):
    return " ".join(text.split())


def sections(text):
    return dict(re.findall(r"^(\S.*):\n((?:  .*\n)*)", text, re.MULTILINE))


def parse(example):
    program, name, *arguments = shlex.split(example)
    assert program == "pgcrawl"
    COMMANDS[name].make_context(name, arguments)
    return name


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_is_whole_and_narrow_with_examples_first_and_flags_in_groups(name):
    shown = CliRunner().invoke(app, [name, "--help"], env={"COLUMNS": "200"}, prog_name="pgcrawl").stdout
    assert max(map(len, shown.splitlines())) <= 80
    for text in (COMMANDS[name].help, *(parameter.help or "" for parameter in COMMANDS[name].params)):
        assert unwrapped(text) in unwrapped(shown)

    (heading, examples), *groups = sections(shown).items()
    assert heading == "Examples"
    commands = [line for line in examples.splitlines() if not line.startswith("  #")]
    assert set(map(parse, commands)) == {name}, "give it examples in help_text.py"
    flags = {heading: re.findall(r"^  (-\S+)", rows, re.MULTILINE) for heading, rows in groups}
    assert flags.get("Other options", ["--help"]) == ["--help"], "put each flag in a group, in help_text.py"
    assert max(map(len, flags.values())) <= 12
    assert sum(map(len, flags.values())) == 1 + sum(one.param_type_name == "option" for one in COMMANDS[name].params)


@pytest.mark.parametrize("columns", ["", "40", "60"])
def test_the_help_fits_a_pipe_and_a_narrow_terminal_and_loses_no_word(idle_laptop, columns):
    for command in ([], ["crawl"]):
        wide, shown = (
            idle_laptop.pgcrawl(*command, "--help", environment={"COLUMNS": own}).stdout for own in ("200", columns)
        )
        assert shown.replace("# ", "").split() == wide.replace("# ", "").split()
        text = [line for line in shown.splitlines() if not line.startswith("  pgcrawl ")]
        assert max(map(len, text)) <= int(columns or 80)


def test_the_overview_groups_the_commands_with_their_whole_summaries(idle_laptop):
    shown = idle_laptop.pgcrawl("--help").stdout
    assert idle_laptop.pgcrawl().stdout == shown
    assert max(map(len, shown.splitlines())) <= 80
    groups = sections(shown)
    assert next(iter(groups)) == "Examples" and "Commands" not in groups
    for name, command in COMMANDS.items():
        summary = unwrapped(command.help.partition("\n\n")[0])
        assert f"{name} {summary}" in unwrapped(groups[command.rich_help_panel])


def test_no_flag_is_in_two_groups():
    names = " ".join(FLAG_GROUPS.values()).split()
    assert len(names) == len(set(names))
