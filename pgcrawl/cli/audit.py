"""`audit`."""

import contextlib
import inspect
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from models.errors import UsageError
from models.faults import Fault
from pgcrawl.cli import flags
from pgcrawl.cli.crawl import crawl
from pgcrawl.cli.progress import phase
from pgcrawl.cli.terminal import count, say, show
from pgcrawl.cookiefile import read_cookies
from pgcrawl.export.destination import Destination
from pgcrawl.job import Job
from pgcrawl.option_checks import FLAGS, given_options
from pgcrawl.seeds.cells import parse_seed
from pgcrawl.seeds.spool import Seeds
from pgcrawl.session import Session, open_session
from pgcrawl.stack.protocol import Request

if TYPE_CHECKING:
    from pgcrawl.auditing import Findings

_CRAWL_FLAGS = {*FLAGS, "cookies"} - {"sitemaps", "recrawl", "screenshot"}
# With a dot, a port or a path, and without the ending of a derived name.
_BARE_URL = re.compile(r"localhost|.*[.:/].*(?<!-[0-9a-f]{8})", re.DOTALL)


def _with_flags_of_crawl(command: Callable[..., int]) -> Callable[..., int]:
    """Typer reads a command's flags from its signature. These reach the command as its further keywords."""
    *own, _ = inspect.signature(command).parameters.values()
    shared = [flag for name, flag in inspect.signature(crawl).parameters.items() if name in _CRAWL_FLAGS]
    command.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    return command


@_with_flags_of_crawl
def audit(
    target: Annotated[str, Argument(metavar="URL|NAME", help="A site to crawl now, or a stored crawl.")],
    output: Annotated[
        str | None, Option("--output", "-o", metavar="FILE", help="A file for every fault. - is standard output.")
    ] = None,
    format_name: Annotated[
        str | None, Option("--format", metavar="F", help="csv, jsonl, json or parquet. Default: by the name.")
    ] = None,
    strict: Annotated[bool, Option("--strict", help="Exit with 3 on a fault, or if the crawl is cut short.")] = False,
    ignore_code: Annotated[
        list[str] | None, Option(metavar="CODE", help="Leave out these faults, like missing_description.")
    ] = None,
    name: Annotated[
        str | None,
        Option("--name", metavar="NAME", help="The crawl's name. Default: derived from the URL and the scope."),
    ] = None,
    no_sitemaps: Annotated[bool, Option("--no-sitemaps", help="Do not look for the site's sitemaps.")] = False,
    **crawl_flags: Any,
) -> int:
    """List a site's broken links, redirect chains, duplicates and other faults.

    A URL is crawled anew, within the limits that the flags set. A stored crawl is read without any request.
    """
    codes, destination = _codes(ignore_code or []), _destination(output, format_name)
    given = {"name": name, "no_sitemaps": no_sitemaps, **crawl_flags}
    given = {flag: value for flag, value in given.items() if value is not None and value is not False}
    with contextlib.ExitStack() as cleanup:
        seeds = cleanup.enter_context(contextlib.closing(Seeds()))
        job = _job(seeds, target, given) if "://" in target else None
        session = cleanup.enter_context(open_session(Request.CRAWLERS if job else Request.DATABASE))
        if job is None and _is_bare_url(session, target):
            job = _job(seeds, target, given)
            session = cleanup.enter_context(open_session(Request.CRAWLERS))
        elif job is None and given:
            flag = "--" + next(iter(given)).replace("_", "-").replace("actions", "action")
            raise UsageError(f"{flag} is for a site that is crawled, but {target} is stored: drop it, or give a URL")
        from pgcrawl.auditing import examine
        from pgcrawl.cli import audit_summary, foreground

        if job:
            foreground.attend(session, job)
        with session.database.one_session():
            findings = examine(session.database, job.name if job else target, codes, phase)
            written = destination.write(findings.table) if destination else 0
    for line in audit_summary.lines(findings, is_written=destination is not None, ignored=ignore_code or []):
        (say if output == "-" else show)(line)
    if destination:
        say(f"Wrote {count(written, 'row')} to {destination.name}")
    return _exit_status(findings, strict=strict)


def _codes(ignored: list[str]) -> list[Fault]:
    names = [name.strip() for given in ignored for name in given.split(",")]
    if unknown := [name for name in names if name not in list(Fault)]:
        raise UsageError(f"--ignore-code {unknown[0]!r} is unknown: choose from {', '.join(Fault)}")
    return [code for code in Fault if code not in names]


def _destination(output: str | None, format_name: str | None) -> Destination | None:
    if output is None and format_name:
        raise UsageError("--format describes the output: add -o FILE")
    return None if output is None else Destination(output, format_name, only_rows=True)


def _is_bare_url(session: Session, target: str) -> bool:
    """A crawl's name wins. A word that is neither is refused, so that a mistyped name sends no request."""
    from pgcrawl.status import find_crawl

    try:
        with session.database.transaction() as connection:
            find_crawl(connection, target)
    except UsageError:
        if _BARE_URL.fullmatch(target):
            return True
        raise
    return False


def _job(seeds: Seeds, url: str, given: dict[str, Any]) -> Job:
    seeds.add(parse_seed(url))
    own: dict[str, Any] = {"sitemaps": not given.get("no_sitemaps"), "auth": flags.with_password(given.get("auth"))}
    # A 304 or a cache would hide that a header, like X-Robots-Tag, has changed.
    own["header"] = ["Cache-Control: no-cache", *given.get("header", ())]
    options = given_options({flag: given.get(flag) for flag in FLAGS} | own)
    job = Job(seeds, given.get("name"), options, cookies=read_cookies(given["cookies"]) if "cookies" in given else ())
    # Apart from `pgcrawl crawl` of the same URL, whose options and changes a new run would replace.
    job.name = given.get("name") or f"audit-{job.name}"
    return job


def _exit_status(findings: "Findings", *, strict: bool) -> int:
    if not findings.pages:
        say("pgcrawl: no web page could be audited (see `pgcrawl why URL`)")
        return 1
    return 3 if strict and (findings.tally or findings.is_partial) else 0
