"""How a command hands its spider to the local stack's workers: through a file in their owner's data folder."""

import hashlib
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from models.settings import get_settings
from tasks.spider.messages import Source

_PREFIX = "crawl:"


def crawl_key(crawl: str) -> str:
    """How a worker announces that it has the spider of one crawl. `fleet.HAS_SPIDER` computes the same."""
    return _PREFIX + hashlib.sha256(crawl.encode()).hexdigest()


def host_key(crawl: str) -> str:
    """How a worker announces that it hosts the one process of a crawl's run."""
    return crawl_key(crawl) + ":host"


def _folder() -> Path:
    return get_settings().data_dir / "spiders"


def _file(key: str, suffix: str = ".json") -> Path:
    return _folder() / (key.removeprefix(_PREFIX) + suffix)


def _write(file: Path, content: bytes) -> None:
    file.parent.mkdir(mode=0o700, exist_ok=True)
    unfinished = file.with_name(f".{os.getpid()}.part")
    unfinished.write_bytes(content)
    unfinished.replace(file)


def register(crawl: str, code: Source | bytes, environment: Mapping[str, str | None]) -> None:
    """`code` is where the spider is, or its pickle."""
    key = crawl_key(crawl)
    if isinstance(code, bytes):
        _write(_file(key, ".pickle"), code)
        code = Source(str(_file(key, ".pickle")), True, tuple(str(Path(folder).absolute()) for folder in sys.path))
    _write(
        _file(key), json.dumps(code._replace(folder=str(Path.cwd()), environment=tuple(environment.items()))).encode()
    )


def forget(crawl: str) -> None:
    for suffix in (".json", ".pickle"):
        _file(crawl_key(crawl), suffix).unlink(missing_ok=True)


def keys() -> list[str]:
    return sorted(_PREFIX + file.stem for file in _folder().glob("*.json"))


def read(key: str) -> tuple[Source, int] | None:
    """The source, and when it was registered."""
    try:
        location, is_pickle, search_path, folder, *rest = json.loads(_file(key).read_bytes())
        environment = tuple(map(tuple, rest[0])) if rest else ()  # a file from version 0.2 has none
        return Source(location, is_pickle, tuple(search_path), folder, environment), _file(key).stat().st_mtime_ns
    except (OSError, ValueError):
        return None
