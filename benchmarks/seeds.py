"""Time and memory to load a million seeds, beside a tenth as many: `python -m benchmarks.seeds`."""

import time

from benchmarks.command import finish, peak_mb, scratch_folder, start_pgcrawl

HOSTS = 1000


def load(count: int) -> tuple[float, float]:
    """Seconds until the seeds are admitted, and the command's peak memory. Their domains are paused."""
    hosts = [f"127.9.{n // 250}.{n % 250 + 1}" for n in range(HOSTS)]
    with scratch_folder() as folder:
        with (folder / "seeds.csv").open("w") as file:
            file.write("name,url\n")
            file.writelines(f"Page {n},http://{hosts[n % HOSTS]}/articles/{n}\n" for n in range(count))
        finish(start_pgcrawl(folder, "up"))
        try:
            pause = f"INSERT INTO domains (name, paused) SELECT unnest(ARRAY{hosts}), true"
            finish(start_pgcrawl(folder, "sql", "-c", pause))
            began, peak = time.monotonic(), 0.0
            command = start_pgcrawl(folder, "crawl", "--seeds", "seeds.csv", "--detach")
            while command.poll() is None:
                peak = max(peak, peak_mb(command.pid))
                time.sleep(0.1)
            finish(command)
            seconds = time.monotonic() - began
            admitted = finish(start_pgcrawl(folder, "sql", "-c", "SELECT count(*) FROM frontier WHERE admitted"))
            assert admitted.split() == ["count", str(count)], admitted
            return seconds, peak
        finally:
            finish(start_pgcrawl(folder, "down"))


def main() -> None:
    small, large = load(100_000), load(1_000_000)
    print(f"100,000 seeds: {small[0]:.1f} s, {small[1]:.0f} MB; 1,000,000: {large[0]:.1f} s, {large[1]:.0f} MB")
    print(f"ratios: time {large[0] / small[0]:.1f}, memory {large[1] / small[1]:.2f}")


if __name__ == "__main__":
    main()
