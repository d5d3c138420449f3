"""Time, cores and memory to export a million pages, beside a tenth as many: `python -m benchmarks.export`."""

import argparse
import os
import random
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.command import family_mb, finish, scratch_folder, start_pgcrawl
from tasks.system import cores
from tasks.system.compression import compress

EXPORTS = {
    "pages.jsonl": ["--rows", "pages", "--fields", "url,status,title,html"],
    "pages.parquet": ["--rows", "pages", "--fields", "url,status,title,fetched_at,text"],
    "items.csv": [],
    "pages.warc.gz": [],
    "chunks.jsonl": ["--rows", "chunks"],
    "corpus/": [],
    "files/": ["--format", "files"],
}
_PER_HOST, _SECTIONS = 100, 3

# The rows are written directly, since only reading them is measured.
_FILL = """
    INSERT INTO crawls (name, state, spider) VALUES ('{crawl}', 'finished', 'None');
    INSERT INTO frontier (crawl, url, domain, admitted, state, fetch_id, extracted_id, change)
    SELECT '{crawl}', format('http://host%s.test/%s', n / {each}, n % {each}), format('host%s.test', n / {each}),
           true, 'done', n, n, 'added'
    FROM generate_series(0, {pages} - 1) n;
    INSERT INTO engine.fetches (crawl, domain, digest, id, run, fetched_at, seconds, worker, status, headers,
                                content_type, charset, title, sha256, size)
    SELECT crawl, domain, digest, fetch_id, 1, now(), 0.1, 'none', 200, '{{"content-type": "text/html"}}',
           'text/html', 'utf-8', url, int8send(fetch_id % {each}), 3000
    FROM frontier WHERE crawl = '{crawl}';
    INSERT INTO engine.items
    SELECT crawl, domain, digest, fetch_id, 1, json_build_object('url', url, 'field' || fetch_id % 5, fetch_id)
    FROM frontier WHERE crawl = '{crawl}';
    INSERT INTO engine.bodies (crawl, domain, sha256, data)
    SELECT crawl, domain, int8send(fetch_id % {each}), data FROM frontier JOIN samples ON n = fetch_id % {each}
    WHERE crawl = '{crawl}';
"""


def _sql(folder: Path, script: str) -> None:
    finish(start_pgcrawl(folder, "sql", "-c", script))


def _page() -> bytes:
    def words(number: int) -> str:
        return " ".join(f"word{random.randrange(10**4)}" for _ in range(number))

    menu = "".join(f'<li><a href="/{n}">Part {n}</a>' for n in range(10))
    sections = "".join(f"<h2 id={n}>{words(3)}</h2><p>{words(50)}<p>{words(50)}" for n in range(_SECTIONS))
    return f"<ul>{menu}</ul><main>{sections}</main>".encode()


def _fill(folder: Path, sizes: dict[str, int]) -> None:
    _sql(folder, "CREATE TABLE samples (n int, data bytea)")
    for start in range(0, _PER_HOST, 20):
        rows = (f"({n}, '\\x{compress(_page()).hex()}')" for n in range(start, start + 20))
        _sql(folder, f"INSERT INTO samples VALUES {', '.join(rows)}")
    for crawl, pages in sizes.items():
        _sql(folder, _FILL.format(crawl=crawl, pages=pages, each=_PER_HOST))
    _sql(folder, "ANALYZE")


class Cost(NamedTuple):
    """Of the command together with the processes that read for it."""

    seconds: float
    cores: float
    mb: float


def export(folder: Path, crawl: str, file: str, pages: int) -> Cost:
    began, peak, cpu = time.monotonic(), 0.0, dict[int, float]()
    command = start_pgcrawl(folder, "export", crawl, "-o", file, *EXPORTS[file])
    while command.poll() is None:
        peak = max(peak, family_mb(command.pid))
        with suppress(psutil.Error):
            for process in [own := psutil.Process(command.pid), *own.children(recursive=True)]:
                cpu[process.pid] = sum(process.cpu_times()[:2])
        time.sleep(0.25)
    seconds = time.monotonic() - began
    assert f"Wrote {pages * (_SECTIONS if 'chunks' in EXPORTS[file] else 1):,} records" in finish(command)
    (shutil.rmtree if file.endswith("/") else os.unlink)(folder / file)
    return Cost(seconds, sum(cpu.values()) / seconds, peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=1_000_000)
    parser.add_argument("--only", action="append", choices=list(EXPORTS))
    given = parser.parse_args()
    sizes = {"small": given.pages // 10, "large": given.pages}
    with scratch_folder() as folder:
        finish(start_pgcrawl(folder, "up"))
        try:
            _fill(folder, sizes)
            for file in given.only or EXPORTS:
                small, large = (export(folder, crawl, file, pages) for crawl, pages in sizes.items())
                own = f"{large.seconds:.0f} s, {large.cores:.1f} of {len(cores.available())} cores, {large.mb:.0f} MB"
                ratios = f"time {large.seconds / small.seconds:.1f}, memory {large.mb / small.mb:.2f}"
                print(f"{file}: {own}; ratios to a tenth: {ratios}", flush=True)
        finally:
            finish(start_pgcrawl(folder, "down"))


if __name__ == "__main__":
    main()
