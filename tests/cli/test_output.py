import os
import subprocess
import sys

import pytest

from tests.support.processes import clean_environment

pytestmark = pytest.mark.slow

COMMAND = """
import sys
from pgcrawl.cli.main import app, main
app.command("shout")(lambda: print(sys.stdin.read().encode().decode("unicode_escape"), flush=True))
main()
"""


def shout(text, stdout):
    command, environment = [sys.executable, "-c", COMMAND, "shout"], clean_environment() | {"PYTHONIOENCODING": "ascii"}
    return subprocess.run(command, input=text, stdout=stdout, stderr=subprocess.PIPE, text=True, env=environment)


def test_a_reader_that_has_left_is_no_failure():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe:
        done = shout("a line", pipe)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_character_that_the_encoding_lacks_is_escaped():
    done = shout(r"\u20ac5", subprocess.PIPE)
    assert (done.returncode, done.stdout, done.stderr) == (0, "\\u20ac5\n", "")
