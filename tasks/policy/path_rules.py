"""Rules on a link's path. Their regular expressions may be a client's, so RE2 runs them, in linear time."""

import functools
from typing import Any

from models.options import CrawlOptions
from models.reasons import Reason
from tasks.policy.urls import Url

INDEX_FILES = ("index.html", "index.php")
_MOST_BYTES = 1 << 20  # for an expression and its automaton


@functools.lru_cache(maxsize=256)
def compile_regex(pattern: str) -> Any:
    """An expression, or a text that says what is wrong with it."""
    import re2  # type: ignore[import-untyped]  # most workers never need it

    options = re2.Options()
    options.max_mem, options.log_errors, options.never_capture = _MOST_BYTES, False, True
    try:
        return re2.compile(pattern.encode(errors="replace"), options)
    except re2.error as error:
        problem = error.args[0]
        return problem.decode(errors="replace") if isinstance(problem, bytes) else str(problem)


@functools.lru_cache(maxsize=64)
def _compiled(patterns: tuple[str, ...]) -> list[Any]:
    """A wrong one, which only SQL can have stored, matches nothing."""
    return [regex for regex in map(compile_regex, patterns) if not isinstance(regex, str)]


def _matches(patterns: tuple[str, ...], url: Url, options: CrawlOptions) -> bool:
    text = (url.href if options.regex_on_url else url.path).encode()
    return any(regex.search(text) for regex in _compiled(patterns))


def path_depth(path: str) -> int:
    return sum(segment not in ("", *INDEX_FILES) for segment in path.split("/"))


def path_refusal(url: Url, options: CrawlOptions, *, is_external: bool = False) -> Reason | None:
    """A page of another site need not be included."""
    if options.exclude_regex and _matches(options.exclude_regex, url, options):
        return Reason.EXCLUDED
    if options.include_regex and not is_external and not _matches(options.include_regex, url, options):
        return Reason.NOT_INCLUDED
    if options.max_path_depth is not None and path_depth(url.path) > options.max_path_depth:
        return Reason.MAX_DEPTH
    return None
