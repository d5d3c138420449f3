"""Reads a document in a process of its own, for a URL that was in hand when workers died."""

import json
import math
import signal
import subprocess
import sys

from tasks.extract import document
from tasks.system import cores


class ParserCrashed(Exception):
    pass


def read_document_isolated(
    body: bytes, content_type: str | None, with_content: bool, with_assets: bool, seconds: float
) -> document.Document:
    # -P keeps the current folder, which may hold another `tasks`, off the path.
    flags = [str(math.ceil(seconds)), content_type or "", "content" * with_content, "assets" * with_assets]
    command = [sys.executable, "-P", "-m", __name__, *flags]
    try:
        with cores.unpinned():
            done = subprocess.run(command, input=body, capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise ParserCrashed(f"the parser did not finish within {seconds:g} s") from None
    if done.returncode < 0:
        raise ParserCrashed(f"the parser died of signal {-done.returncode}")
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ParserCrashed(f"the parser exited with status {done.returncode}: {last_words[:300]}")
    return document.Document(*json.loads(done.stdout))


if __name__ == "__main__":
    signal.alarm(int(sys.argv[1]) + 1)  # the worker that would end it may be killed first
    json.dump(document.read_document(sys.stdin.buffer.read(), sys.argv[2], *map(bool, sys.argv[3:])), sys.stdout)
