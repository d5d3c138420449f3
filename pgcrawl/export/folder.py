"""A folder of Markdown files, with an index of them."""

import contextlib
import hashlib
import os
import re
from pathlib import Path
from urllib.parse import unquote

import orjson

from models.errors import UsageError
from pgcrawl import atomic
from pgcrawl.export.table import Record, Table
from tasks.policy.urls import split_routed

_FRONT_MATTER = ("description", "author", "published", "language")  # after the URL and the title, if they are known
FIELDS = ("url", "status", "title", "change", "markdown", *_FRONT_MATTER)
INDEX, INDEX_OF_CHANGES = "index.jsonl", "changes.jsonl"
_PAGE_SUFFIX = re.compile(r"\.(html?|xhtml|php|aspx?|md|txt)$", re.IGNORECASE)
_LONGEST_SEGMENT, _MOST_SEGMENTS = 100, 12


def has_place(record: Record) -> bool:
    return record["change"] == "removed" or (record["markdown"] is not None and record["status"] < 300)


def _safe(segment: str) -> str:
    """Never empty, hidden or `..`, and never like the name of a file that is written here."""
    segment = re.sub(r"[^\w.-]|^\.|\.(?=(md|jsonl)?$)", "_", segment, flags=re.IGNORECASE)
    return segment.encode()[:_LONGEST_SEGMENT].decode(errors="ignore").removesuffix(".md") or "_"


def file_name(href: str, *, unique: bool = False) -> str:
    """A name that had to be changed gets a digest of its URL."""
    url = split_routed(href)
    assert url is not None
    *folders, last = map(unquote, url.path[1:].split("/"))
    wanted = [*folders, _PAGE_SUFFIX.sub("", last) or "index"]
    segments = [_safe(segment) for segment in wanted[-_MOST_SEGMENTS:]]
    if unique or segments != wanted or "?" in url.target or url.route:
        segments[-1] += "-" + hashlib.sha256(href.encode()).hexdigest()[:12]
    return "/".join([_safe(url.host), *segments]) + ".md"


def _visible_files(folder: Path) -> int:
    entries = [entry for entry in folder.iterdir() if not entry.name.startswith(".")]
    return sum(
        sum(len(files) for _, _, files in os.walk(entry)) if entry.is_dir() and not entry.is_symlink() else 1
        for entry in entries
    )


def check_replaceable(folder: Path) -> None:
    """An export replaces the whole folder, so it may hold only what an earlier one wrote."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise UsageError(f"{folder} is a file: Markdown goes to a folder")
    ours, listed = 0, folder / (INDEX if (folder / INDEX).exists() else INDEX_OF_CHANGES)
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError), listed.open("rb") as index:
        ours = 1 + sum((folder / name).is_file() for line in index if (name := orjson.loads(line)["file"]))
    if _visible_files(folder) > ours or Path.cwd().is_relative_to(folder.resolve()):
        raise UsageError(f"{folder} is in use for other things, and an export would replace it: choose a new folder")


def check_not_whole(folder: Path) -> None:
    if (folder / INDEX).exists():
        advice = "export it whole again, or write the changes to another folder"
        raise UsageError(f"{folder} holds a whole export, and would lose its unchanged pages: {advice}")


def _write_page(folder: Path, record: Record) -> str:
    name = file_name(record["url"])
    if (folder / name).exists():
        name = file_name(record["url"], unique=True)
    while (folder / name).exists():  # requests that differ only in their bodies
        name = file_name(f"{record['url']}?{name}")
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    keys = ["url", "title", *filter(record.get, _FRONT_MATTER)]
    # JSON strings are valid YAML.
    front = b"".join(key.encode() + b": " + orjson.dumps(record[key]) + b"\n" for key in keys)
    (folder / name).write_bytes(b"---\n" + front + b"---\n\n" + record["markdown"].encode() + b"\n")
    return name


def replace_folder(folder: Path, table: Table, index_name: str) -> None:
    """Hidden entries at its top, like .git, are kept."""
    with atomic.replacing_folder(folder) as new:
        with (new / index_name).open("wb") as index:
            for record in table.records:
                name = None if record["change"] == "removed" else _write_page(new, record)
                entry = {"url": record["url"], "title": record["title"], "change": record["change"], "file": name}
                index.write(orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE))
        check_replaceable(folder)
