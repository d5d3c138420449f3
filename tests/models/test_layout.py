"""Rules of the source's layout that import-linter cannot check."""

import re
from collections import Counter

from tests.support.processes import CHECKOUT

SOURCES = [file for package in ("models", "tasks", "pgcrawl") for file in (CHECKOUT / package).rglob("*.py")]
WRITES_THE_FRONTIER = re.compile(r"(INSERT INTO|UPDATE|DELETE FROM) frontier\b|\b(insert|update|delete)\(frontier\b")


def test_only_one_package_writes_the_frontier():
    writers = {file.parent for file in SOURCES if WRITES_THE_FRONTIER.search(file.read_text())}
    assert writers == {CHECKOUT / "models/queries/frontier"}


def test_no_two_modules_have_one_name():
    names = Counter(file.name for file in SOURCES)
    assert [name for name, count in names.items() if count > 1] == ["__init__.py"]
