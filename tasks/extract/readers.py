"""Reads many responses at once, in processes whose time and memory are limited."""

import functools
import logging
import os
import pickle
import resource
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from models.errors import PgcrawlError
from models.per_process import per_process
from tasks.extract.content import outline
from tasks.extract.conversion import as_literal
from tasks.extract.problems import TOO_COSTLY
from tasks.extract.reading import Reading, Source, Wanted, html_of, read, with_chunks
from tasks.extract.sniffing import DOCUMENTS, Kind
from tasks.extract.template import Outline
from tasks.system import clock, cores, tuning
from tasks.system.platforms import MemoryLimit
from tasks.system.subprocesses import Call, ProcessFailed, ProcessPool, ProcessTimeout

logger = logging.getLogger(__name__)

T = TypeVar("T")

MOST_BYTES = 2 * 10**9
_BYTES_FOR_ANY_BODY, _BYTES_PER_BYTE = 450 * 10**6, 100
_RETIRE_BYTES = 160 * 10**6  # memory that was once used is not given back
_IDLE_SECONDS = 5.0
_JOBS_AHEAD, _BYTES_AHEAD = 32, 4 * 10**6  # for each process
_WORTH_A_PROCESS = 0.5  # seconds that the caller has waited, which is more than a start takes

_memory_limit: list[MemoryLimit] = []  # one, in a reader's process


def start_readers(most: int, most_bytes: int, idle_seconds: float | None = None) -> ProcessPool:
    """It starts with one process, and adds another while those that it has are held up."""
    setup = functools.partial(_set_up, most_bytes)
    return ProcessPool(setup, most, grow_after=0.05, idle_seconds=idle_seconds, retire_bytes=_RETIRE_BYTES)


def _set_up(most_bytes: int) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # the caller says why a reader died
    _memory_limit.append(MemoryLimit(most_bytes))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    tuning.tune_collector()
    os.environ["RAYON_NUM_THREADS"] = "1"  # or each converter of PDFs starts a thread, with its stack, for each core


def limit_memory(size: int) -> None:
    """In a reader's process. A small body does not get all that a large one may need."""
    for limit in _memory_limit:
        limit.set(max(_BYTES_FOR_ANY_BODY, _BYTES_PER_BYTE * size))


# A site's pages share a template of thousands of numbers, which is pickled and unpickled only once.
_packed = functools.lru_cache(maxsize=64)(pickle.dumps)
_unpacked = functools.lru_cache(maxsize=64)(pickle.loads)


def _read(source: Source, wanted: bytes) -> Reading:
    limit_memory(len(source.body))
    return read(source, _unpacked(wanted))


def _outline(source: Source) -> Outline | None:
    limit_memory(len(source.body))
    return None if (html := html_of(source)) is None else outline(html)


_pools = per_process(lambda: functools.cache(lambda most: start_readers(most, MOST_BYTES, _IDLE_SECONDS)))


class _Job(NamedTuple):
    key: Any
    size: int
    call: Call | None


class _Readers:
    """One caller's use of the pool, which is started by the first call."""

    def __init__(self, processes: int | None) -> None:
        from models.settings import get_settings  # not in the processes themselves, which import this module too

        self._most = processes or len(cores.available()) or os.cpu_count() or 1
        self._seconds = get_settings().parse_seconds
        self._waited: float | None = None

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Call:
        return _pools()(self._most).submit(function, *arguments, seconds=self._seconds)

    def result(self, call: Call) -> Any:
        """Raises ProcessFailed only if the call is to blame."""
        pool, began = _pools()(self._most), clock.now()
        try:
            return pool.result(call, grows=self._waited is not None)
        except ProcessFailed as failure:
            if failure.in_setup:
                raise PgcrawlError(f"cannot start a process to read pages: it {failure}") from None
            raise
        finally:
            # The first wait is for the first process to start.
            self._waited = 0.0 if self._waited is None else self._waited + clock.now() - began
            if self._waited > _WORTH_A_PROCESS:
                self._waited = 0.0
                pool.grow()

    def ahead(self, jobs: Iterable[_Job]) -> Iterator[_Job]:
        """Each job, once enough of those behind it have been submitted to keep the processes busy."""
        window, size = deque[_Job](), 0
        try:
            for job in jobs:
                window.append(job)
                size += job.size
                while window and (window[0].call is None or self._is_full(len(window), size)):
                    size -= window[0].size
                    yield window.popleft()
            while window:
                yield window.popleft()
        finally:
            for job in window:
                if job.call:
                    _pools()(self._most).cancel(job.call)

    def _is_full(self, jobs: int, size: int) -> bool:
        return jobs > _JOBS_AHEAD * self._most or size > _BYTES_AHEAD * self._most


def read_all(
    jobs: Iterable[tuple[T, Source | None, Wanted]], processes: int | None = None
) -> Iterator[tuple[T, Reading | None]]:
    """In order, and only a little ahead of the caller. A job without a source gives None.

    It uses up to `processes`, or one for each core. They end after a few seconds without work.
    """
    readers = _Readers(processes)

    def begin(key: T, source: Source | None, wanted: Wanted) -> _Job:
        is_risky = source is not None and source.kind in (Kind.HTML, *DOCUMENTS)
        call = readers.submit(_read, source, _packed(wanted)) if is_risky else None
        return _Job((key, source, wanted), len(source.body) if source else 0, call)

    for (key, source, wanted), _, call in readers.ahead(begin(*job) for job in jobs):
        try:
            reading = readers.result(call) if call else source and read(source, wanted)
        except ProcessFailed as failure:
            reading = _after_failure(readers, source, wanted, failure)
        yield key, reading


def _after_failure(readers: _Readers, source: Source, wanted: Wanted, failure: ProcessFailed) -> Reading:
    """It is tried as plain text. A page is then tried once more, whole and without metadata."""
    cause = failure if failure.message or isinstance(failure, ProcessTimeout) else "died, or ran out of memory"
    plain = wanted._replace(markdown=False, main_text=wanted.markdown or wanted.main_text)
    whole = wanted.choice._replace(main_only=False)
    plainest = plain._replace(metadata=False, title=False, hyperlinks=False, choice=whole)
    for simpler in dict.fromkeys((plain, plainest) if source.kind is Kind.HTML else (plain,)):
        if simpler == wanted:
            continue
        try:
            reading: Reading = readers.result(readers.submit(_read, source, _packed(simpler)))
        except ProcessFailed:
            continue
        logger.warning("%s is read as plain text, since its reader %s", source.url, cause)
        markdown = reading.main_text and as_literal(reading.main_text)
        return with_chunks(reading._replace(markdown=markdown), wanted) if wanted.markdown else reading
    logger.warning("%s gives no text, since its reader %s", source.url, cause)
    return Reading(problem=TOO_COSTLY)


def outline_all(sources: Iterable[Source], processes: int | None = None) -> Iterator[Outline]:
    """Of those that are web pages and can be read."""
    readers = _Readers(processes)
    pages = (source for source in sources if source.kind is Kind.HTML)
    for job in readers.ahead(_Job(None, len(page.body), readers.submit(_outline, page)) for page in pages):
        try:
            if job.call and (found := readers.result(job.call)) is not None:
                yield found
        except ProcessFailed:
            continue  # reading the page itself will report it
