"""Time and memory to export a million pages, beside a tenth as many: `python -m benchmarks.export`."""

import random
import time
from pathlib import Path

from benchmarks.command import finish, peak_mb, scratch_folder, start_pgcrawl
from tasks.system.compression import compress

SIZES = {"small": 100_000, "large": 1_000_000}
EXPORTS = {
    "pages.jsonl": ["--rows", "pages", "--fields", "url,status,title,html"],
    "pages.parquet": ["--rows", "pages", "--fields", "url,status,title,fetched_at,text"],
    "items.csv": [],
    "pages.warc.gz": [],
}
_PER_HOST = 100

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


def _fill(folder: Path) -> None:
    _sql(folder, "CREATE TABLE samples (n int, data bytea)")
    bodies = [" ".join(f"word{random.randrange(10**4)}" for _ in range(330)) for _ in range(_PER_HOST)]
    for start in range(0, _PER_HOST, 20):
        rows = (f"({n}, '\\x{compress(f'<p>{bodies[n]}'.encode()).hex()}')" for n in range(start, start + 20))
        _sql(folder, f"INSERT INTO samples VALUES {', '.join(rows)}")
    for crawl, pages in SIZES.items():
        _sql(folder, _FILL.format(crawl=crawl, pages=pages, each=_PER_HOST))
    _sql(folder, "ANALYZE")


def export(folder: Path, crawl: str, file: str) -> tuple[float, float]:
    """Seconds, and the command's peak memory."""
    began, peak = time.monotonic(), 0.0
    command = start_pgcrawl(folder, "export", crawl, "-o", file, *EXPORTS[file])
    while command.poll() is None:
        peak = max(peak, peak_mb(command.pid))
        time.sleep(0.1)
    assert f"Wrote {SIZES[crawl]:,} records" in finish(command)
    (folder / file).unlink()
    return time.monotonic() - began, peak


def main() -> None:
    with scratch_folder() as folder:
        finish(start_pgcrawl(folder, "up"))
        try:
            _fill(folder)
            for file in EXPORTS:
                small, large = (export(folder, crawl, file) for crawl in SIZES)
                ratios = f"time {large[0] / small[0]:.1f}, memory {large[1] / small[1]:.2f}"
                print(f"{file}: {large[0]:.0f} s, {large[1]:.0f} MB; ratios to a tenth: {ratios}", flush=True)
        finally:
            finish(start_pgcrawl(folder, "down"))


if __name__ == "__main__":
    main()
