"""Flags that several commands share."""

import getpass
import json
import re
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from models.errors import UsageError


def read_actions(given: list[str] | None) -> list[Any] | None:
    """Lines stay as they are. JSON has one action or a list, and a file has JSON or one line for each action."""
    actions: list[Any] = []
    for text in given or ():
        source = text if (is_file := text.startswith("@")) else "with JSON"
        try:
            if is_file:
                data = Path(text[1:]).expanduser().read_bytes()
                text = data.decode(json.detect_encoding(data))
            if text.lstrip().startswith(("{", "[")):
                actions += found if isinstance(found := json.loads(text), list) else [found]
            else:
                actions += [line for line in re.split(r"\r\n?|\n", text) if line.strip()] if is_file else [text]
        except OSError as error:
            raise UsageError(f"--action {source} cannot be read: {error.strerror}") from None
        except UnicodeError:
            raise UsageError(f"--action {source} is not in UTF-8") from None
        except (ValueError, RecursionError) as error:
            raise UsageError(f"--action {source} is not valid JSON: {error}") from None
    return actions or None


CrawlName = Annotated[str, Argument(metavar="NAME", help="The crawl, as `pgcrawl status` lists it.")]
Arguments = Annotated[
    list[str] | None, Option("--argument", "-a", metavar="NAME=VALUE", help="An argument for the spider.")
]
Settings = Annotated[list[str] | None, Option("--set", "-s", metavar="NAME=VALUE", help="A Scrapy setting.")]
Pipelines = Annotated[bool, Option("--pipelines", help="Run a Scrapy project's pipelines, whatever they write.")]
Output = Annotated[
    str | None,
    Option("--output", "-o", metavar="FILE", help="A file, a folder/, or - for standard output."),
]
Format = Annotated[
    str | None,
    Option(
        "--format",
        metavar="F",
        help="jsonl, json, csv, parquet, warc, warc.gz, markdown or files. Default: by the name.",
    ),
]
Rows = Annotated[
    str | None,
    Option(
        metavar="KIND",
        help="What to list: pages, chunks, items, history, seeds or broken. Default: pages, or a spider's items.",
    ),
]
Fields = Annotated[
    str | None,
    Option(metavar="A,B", help="The fields to write. Pages also have markdown, text, author, links and more."),
]
ChunkSize = Annotated[int | None, Option(metavar="N", help="The most characters in a chunk, from 100. Default: 2000.")]
Type = Annotated[list[str] | None, Option(metavar="T", help="Only pages of this type, like pdf, docx or image.")]
Changed = Annotated[bool, Option("--changed", help="Only what the latest run added, changed or removed.")]
Since = Annotated[str | None, Option(metavar="TIME", help="Only what was added, changed or removed since, like 24h.")]
Fresh = Annotated[bool, Option("--fresh", help="Leave out what is kept from earlier runs.")]
Distinct = Annotated[
    bool, Option("--distinct", help="Leave out near-duplicates, and pages with another canonical URL.")
]
WholePage = Annotated[bool, Option("--whole-page", help="Keep navigation, headers and footers.")]
Select = Annotated[list[str] | None, Option(metavar="CSS", help="Keep only these elements.")]
Remove = Annotated[list[str] | None, Option(metavar="CSS", help="Leave these elements out.")]
WaitFor = Annotated[str | None, Option(metavar="CSS", help="Render, and wait until this element is there.")]
Scroll = Annotated[int | None, Option(metavar="N", help="Render, and scroll to the end up to N times.")]
Actions = Annotated[
    list[str] | None,
    Option(
        "--action",
        metavar="STEP",
        callback=read_actions,
        help="Render, and do this, like 'click 3x #more', 'write TEXT', 'press Enter' or 'wait 2s'; JSON; or @FILE.",
    ),
]
LoadMedia = Annotated[bool, Option("--load-media", help="Let rendered pages load images, fonts and media.")]
RateLimit = Annotated[
    str | None, Option(metavar="R", help="Requests to each domain, like 30/m or 100/h. 0 is no limit. Default: 5/s.")
]
IgnoreRobots = Annotated[
    bool, Option("--ignore-robots", help="Do not obey robots.txt, Crawl-delay or nofollow. For a site of your own.")
]
AllowNetwork = Annotated[
    list[str] | None, Option(metavar="CIDR", help="A private network that may be fetched from, like 10.0.0.0/8.")
]
UserAgent = Annotated[str | None, Option(metavar="UA", help="The User-Agent header. Default: pgcrawl/VERSION.")]
Proxy = Annotated[
    list[str] | None, Option(metavar="URL", help="An http, https or socks5 proxy. Requests rotate among several.")
]


def check_encoding(name: str | None) -> None:
    try:
        b"text".decode(name or "ascii", "replace")
    except (LookupError, UnicodeError):
        raise UsageError(f"--seeds-encoding {name!r} is unknown: write it like utf-8, cp1252 or shift_jis") from None


def with_password(auth: str | None) -> str | None:
    if auth is None or ":" in auth or not sys.stdin.isatty():
        return auth
    return f"{auth}:{getpass.getpass(f'Password for {auth}: ')}"


def spider_arguments(given: list[str] | None) -> dict[str, str]:
    pairs = [argument.partition("=") for argument in given or ()]
    if not all(name.isidentifier() and equals for name, equals, _ in pairs):
        raise UsageError("-a takes NAME=VALUE, like -a category=books")
    return {name: value for name, _, value in pairs}


def spider_settings(given: list[str] | None) -> dict[str, str]:
    pairs = [setting.partition("=") for setting in given or ()]
    if not all(name and equals for name, equals, _ in pairs):
        raise UsageError("-s takes NAME=VALUE, like -s DOWNLOAD_DELAY=1")
    return {name: value for name, _, value in pairs}
