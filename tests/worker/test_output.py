"""A process whose output is read late, or never."""

import re
import subprocess
import sys

import pytest

from tests.support.processes import CHECKOUT
from tests.support.waiting import until

LINES = 20_000
PROGRAM = f"""
import pathlib, subprocess, sys
from tasks.telemetry import outlet
from tasks.telemetry.counts import recorder
outlet.unblock_output()
subprocess.run(["seq", "-f", "%0999.0f", "{LINES}"], check=True)
pathlib.Path(sys.argv[1]).touch()
outlet._FLUSH_SECONDS = float(sys.stdin.read() or outlet._FLUSH_SECONDS)
sys.stderr.write("%d in the metrics\\n" % recorder().take(with_sites=False).counts["dropped_lines"])
"""


@pytest.fixture
def chatty(tmp_path):
    """It has written far more than any buffer holds, and ends when its input does."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", PROGRAM, tmp_path / "done"], cwd=CHECKOUT, **pipes) as process:
        try:
            until((tmp_path / "done").exists)
            yield process
        finally:
            process.kill()


def test_a_late_reader_gets_whole_lines_in_order_and_the_number_of_the_others(chatty):
    output, errors = chatty.communicate(b"20", timeout=30)  # the seconds that it waits for its reader
    lines = output.splitlines()
    assert {len(line) for line in lines} == {999} and lines == sorted(lines) and int(lines[0]) == 1
    assert LINES - len(lines) == sum(map(int, re.findall(rb"(\d+) lines of standard output were dropped", errors))) > 0
    assert re.search(rb"[1-9]\d* in the metrics", errors)


@pytest.mark.slow
def test_a_process_ends_although_nobody_reads(chatty):
    chatty.stdin.close()
    assert chatty.wait(30) == 0
