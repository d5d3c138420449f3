"""How often a page's title, author and date are read rightly, beside trafilatura.

python -m benchmarks.metadata FOLDER     FOLDER holds the pages that `training/pages.py` describes
"""

import argparse
import re
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tasks.extract.reading import Source, Wanted, read
from training.pages import load

_URL = "https://example.com/"  # the data has no URLs


class Answer(NamedTuple):
    title: str | None
    author: str | None
    date: str | None


def _pgcrawl(html: str) -> Answer:
    source = Source(_URL, html.encode(errors="replace"), "text/html", "utf-8")
    found = read(source, Wanted(metadata=True)).metadata or {}
    return Answer(found["title"], found["author"], found["published"])


def _trafilatura(extensive: bool) -> Callable[[str], Answer]:
    import trafilatura

    def answer(html: str) -> Answer:
        found = trafilatura.extract_metadata(html, extensive=extensive)
        return Answer(found.title, found.author, found.date)

    return answer


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def is_right(field: str, found: str | None, label: str | None) -> bool:
    """Where the label is empty, only no answer is right."""
    if not found or not label:
        return not found and not label
    if field == "date":
        return found.startswith(label)  # a few labels have no day
    if field == "title":
        return _words(found) == _words(label)
    ours, theirs = (set(_words(names)) - {"and"} for names in (found, label))
    return 3 * len(ours & theirs) >= len(ours) + len(theirs)  # an F1 of two thirds: "Ann Lee" for "Dr Ann Lee, MD"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    readers = {"pgcrawl": _pgcrawl, "trafilatura": _trafilatura(True), "not extensive": _trafilatura(False)}
    pages, right = Counter[tuple[str, str, str]](), Counter[tuple[str, str, str, str]]()
    seconds = dict.fromkeys(readers, 0.0)
    for page in load(parser.parse_args().folder):
        answers = {}
        for name, reader in readers.items():
            start = time.process_time()
            answers[name] = reader(page.html)
            seconds[name] += time.process_time() - start
        for field in Answer._fields:
            label = getattr(page, field)
            for group in ("all", "labelled" if label else "empty"):
                row = ("set aside" if page.is_set_aside else "working", field, group)
                pages[row] += 1
                right.update((*row, name) for name in readers if is_right(field, getattr(answers[name], field), label))
    print(f"{'part':10}{'field':8}{'labels':10}{'pages':>6}", *(f"{name:>14}" for name in readers))
    for row, count in sorted(pages.items()):
        print("{:10}{:8}{:10}{:6}".format(*row, count), *(f"{right[*row, name] / count:14.1%}" for name in readers))
    total = pages["working", "title", "all"] + pages["set aside", "title", "all"]
    print(f"{'CPU ms a page, with parsing':34}", *(f"{1000 * one / total:14.1f}" for one in seconds.values()))


if __name__ == "__main__":
    main()
