"""A folder of Markdown files or of stored bodies, with an index of them."""

import contextlib
import hashlib
import os
import re
from collections.abc import Callable, Iterator
from operator import itemgetter
from pathlib import Path
from typing import IO, NamedTuple

import orjson

from models.errors import UsageError
from pgcrawl import atomic
from pgcrawl.export.file_names import FileNames
from pgcrawl.export.table import Record, Table

_FRONT_MATTER = ("description", "author", "published", "language")  # after the URL and the title, if they are known
INDEX, INDEX_OF_CHANGES = "index.jsonl", "changes.jsonl"
_NOT_YAML = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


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
        raise UsageError(f"{folder} is a file, and this export goes to a folder")
    ours, listed = 0, folder / (INDEX if (folder / INDEX).exists() else INDEX_OF_CHANGES)
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError), listed.open("rb") as index:
        ours = 1 + sum((folder / name).is_file() for line in index if (name := orjson.loads(line)["file"]))
    if _visible_files(folder) > ours or Path.cwd().is_relative_to(folder.resolve()):
        raise UsageError(f"{folder} is in use for other things, and an export would replace it: choose a new folder")


def check_not_whole(folder: Path) -> None:
    if (folder / INDEX).exists():
        advice = "export it whole again, or write the changes to another folder"
        raise UsageError(f"{folder} holds a whole export, and would lose its unchanged pages: {advice}")


def _has_markdown(record: Record) -> bool:
    return record["markdown"] is not None and record["status"] < 300


def _markdown_file(record: Record, names: FileNames) -> tuple[str, bytes]:
    keys = ["url", "title", *filter(record.get, _FRONT_MATTER)]
    # JSON strings are valid YAML, once the characters that YAML forbids or takes for line ends are escaped.
    front = "".join(f"{key}: {orjson.dumps(record[key]).decode()}\n" for key in keys)
    front = _NOT_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", front)
    return names.for_markdown(record["url"]), f"---\n{front}---\n\n{record['markdown']}\n".encode()


def _body_file(record: Record, names: FileNames) -> tuple[str, bytes]:
    return names.for_body(record["url"], record["download"].stem, record["download"].extension), record["body"]


def _about_body(record: Record) -> Record:
    is_there = record["change"] != "removed"
    return {
        "content_type": record["download"].media_type if is_there else None,
        "size": len(record["body"]) if is_there else None,
        "sha256": hashlib.sha256(record["body"]).hexdigest() if is_there else None,
        "fetched_at": record["fetched_at"],
    }


class Layout(NamedTuple):
    fields: tuple[str, ...]
    has_file: Callable[[Record], object]
    file: Callable[[Record, FileNames], tuple[str, bytes]]  # its name and its content
    about: Callable[[Record], Record]  # for the index

    def has_place(self, record: Record) -> bool:
        return record["change"] == "removed" or bool(self.has_file(record))


LAYOUTS = {
    "markdown": Layout(
        ("url", "status", "title", "change", "markdown", *_FRONT_MATTER),
        _has_markdown,
        _markdown_file,
        lambda record: {"title": record["title"]},
    ),
    "files": Layout(("url", "change", "fetched_at", "download"), itemgetter("download"), _body_file, _about_body),
}


def files_of(table: Table, layout: Layout, index: IO[bytes]) -> Iterator[tuple[str, bytes]]:
    """Each file's name and content. Meanwhile, it writes the index."""
    with contextlib.closing(FileNames()) as names:
        for record in table.records:
            name = None
            if record["change"] != "removed":
                name, content = layout.file(record, names)
                yield name, content
            entry = {"url": record["url"], **layout.about(record), "change": record["change"], "file": name}
            index.write(orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE))


def replace_folder(folder: Path, table: Table, layout: Layout, index_name: str) -> None:
    """Hidden entries at its top, like .git, are kept."""
    with atomic.replacing_folder(folder) as new:
        with (new / index_name).open("wb") as index:
            for name, content in files_of(table, layout, index):
                (new / name).parent.mkdir(parents=True, exist_ok=True)
                (new / name).write_bytes(content)
        check_replaceable(folder)
