"""What an audit tells a person: the faults by their code, and what was not checked."""

from collections.abc import Iterator, Sequence

from models.database import AnyRow
from pgcrawl import status
from pgcrawl.advice import command
from pgcrawl.auditing import Findings
from pgcrawl.cli.terminal import count

_LONGEST = 300


def _short(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 100]} ... {text[-95:]}"


def lines(findings: Findings, *, is_written: bool, ignored: Sequence[str]) -> Iterator[str]:
    crawl, faults = findings.crawl, sum(row.faults for row in findings.tally)
    if findings.pages:
        found = f"{count(faults, 'fault') if faults else 'No faults'} in {count(findings.pages, 'page')}"
        yield f"{found}, but the audit is incomplete: see below what was not checked." if findings.is_partial else found
    state = "" if status.is_over(crawl) else f", and is {crawl.state}"
    yield f"Run {crawl.run} of the crawl {crawl.name} began at {crawl.started_at.astimezone():%Y-%m-%d %H:%M}{state}."
    for row in findings.tally:
        yield from ("", *_kind(row))
    if unchecked := list(_unchecked(findings)):
        yield from ("", "Not checked:", *unchecked)
    if faults and not is_written:
        flags = [word for code in ignored for word in ("--ignore-code", code)]
        yield from (
            "",
            f"Save every row with: {command('audit', crawl.name, *flags, '-o', 'faults.csv')}",
        )


def _kind(row: AnyRow) -> Iterator[str]:
    yield f"{row.code}: {row.faults:,}" + (f", to {count(row.urls, 'URL')}" if row.urls != row.faults else "")
    for url, detail in zip(row.example_urls, row.example_details, strict=True):
        yield from (f"  {_short(url)}", f"    {_short(detail)}")
    if more := row.urls - len(row.example_urls):
        yield f"  and {count(more, 'more URL')}"


def _unchecked(findings: Findings) -> Iterator[str]:
    for gap in findings.gaps:
        yield f"  {count(gap.urls, 'URL')}, {gap.cause}: {gap.explanation}"
        yield f"    {'like ' if gap.urls > 1 else ''}{_short(gap.example)}"
    if findings.doubtful_orphans:
        urls = count(findings.doubtful_orphans, "sitemap URL")
        yield f"  orphan_page: no link to {urls} was seen, but a page that was not read may have one"
    elif findings.pages and not findings.sitemaps:
        yield "  orphan_page: no sitemap was read"
