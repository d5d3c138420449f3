"""The labelled pages: the development part of Murrough Foley's Web Content Extraction Benchmark (CC-BY-4.0).

A folder holds them as `*.jsonl.gz`. Each line has `id`, `type`, `html`, `content`, `title`, `author` and `date`.
"""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_OWN_URL = re.compile(r"""<(?:link[^>]*rel=["']?canonical|meta[^>]*["']og:url)[^>]*>""", re.IGNORECASE)
_HOST = re.compile(r"""https?://(?:www\.)?([^/"'\s>]+)""")


class Page(NamedTuple):
    id: str
    type: str
    html: str
    content: str
    title: str | None
    author: str | None
    date: str | None
    site: str  # the host that the page names as its own, or else its id

    @property
    def is_set_aside(self) -> bool:
        """A fifth of the sites, whole, since the pages of one site are alike."""
        return zlib.crc32(self.site.encode()) % 5 == 0


def load(folder: Path) -> Iterator[Page]:
    if not (files := sorted(folder.glob("*.jsonl.gz"))):
        raise SystemExit(f"{folder} has no *.jsonl.gz files")
    for file in files:
        with gzip.open(file) as lines:
            for line in lines:
                page = json.loads(line)
                hosts = (host[1].lower() for tag in _OWN_URL.findall(page["html"]) if (host := _HOST.search(tag)))
                yield Page(**{name: page.get(name) for name in Page._fields} | {"site": next(hosts, page["id"])})
