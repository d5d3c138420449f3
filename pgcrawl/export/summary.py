"""What an export notes as it goes: how far it is, and what a person should hear at its end."""

import shlex
from collections import Counter
from collections.abc import Callable

from pgcrawl.advice import command
from pgcrawl.export.selection import Selection
from tasks.extract.problems import PARTIAL, PROBLEMS


def _pages(number: int) -> str:
    return f"{number:,} page{'' if number == 1 else 's'}"


class Summary:
    def __init__(self, crawl: str, selection: Selection) -> None:
        self.total = 0
        self.show_progress: Callable[[float], None] = lambda _: None
        self._crawl, self._selection = crawl, selection
        self._done = self._lost = 0
        self._has_type, self._warnings = False, list[str]()
        self._problems = Counter[str]()
        self._unmatched: set[str] | None = None  # until a web page is read

    def advance(self, keys: int = 1) -> None:
        self._done += keys
        self.show_progress(self._done / self.total)

    def note_problem(self, problem: str) -> None:
        self._problems[problem] += 1

    def note_lost(self, pages: int) -> None:
        self._lost += pages

    def note_type(self, *, matches: bool) -> None:
        self._has_type |= matches

    def warn(self, warning: str) -> None:
        self._warnings.append(warning)

    def note_unmatched(self, selectors: tuple[str, ...]) -> None:
        self._unmatched = set(selectors) if self._unmatched is None else self._unmatched.intersection(selectors)

    def notes(self) -> list[str]:
        """Once the records have been read."""
        given = [("--select", self._selection.select), ("--remove", self._selection.remove)]
        flags = [(flag, selector) for flag, selectors in given for selector in selectors]
        lines = [f"{shlex.join(flag)} matched no page." for flag in flags if flag[1] in (self._unmatched or ())]
        lines += self._warnings
        if self._selection.type and not (self._has_type or self._selection.is_about_changes):
            lines.append("--type matched no page.")
        if self._lost:
            advice = "Each has a removed row without an id: delete all chunks of its URL, and then add the new ones."
            lines.append(f"Retention has deleted the earlier body of {_pages(self._lost)}. {advice}")
        if without := {code: pages for code, pages in self._problems.most_common() if code not in PARTIAL}:
            lines.append(f"{_pages(sum(without.values()))} gave no text:")
            lines += [f"  {pages:,} {code}: {PROBLEMS[code]}" for code, pages in without.items()]
        for code in filter(self._problems.get, PARTIAL):
            lines.append(f"{_pages(self._problems[code])} gave only some text ({code}): {PROBLEMS[code]}")
        if self._problems:
            words = ["--rows", "pages", "--fields", "url,problem"]
            words += [word for flag in flags for word in flag] + ["--whole-page"] * self._selection.whole_page
            types = ",".join(name.removesuffix("/") for name in self._selection.type)
            words += ["--type", types] if types else []
            lines.append(f"""List them with: {command("export", self._crawl, *words)} | grep -v '"problem":null'""")
        return lines
