"""Finds spiders in the code that an operator names, and refuses those that ask for what is not supported."""

import importlib
import importlib.util
import inspect
import pickle
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from tasks.spider.messages import Source, SpiderUnavailable
from tasks.spider.spider import Spider, spider_name

_UNSUPPORTED = {
    "custom_settings": "set attributes like download_delay, or pass flags",
    "rules": "call response.follow_all in parse",
    "sitemap_urls": "pass --sitemaps",
    "from_crawler": "use __init__",
    "closed": "read the items after pgcrawl.crawl(...).wait()",
    "start": "call it start_requests",
    "user_agent": "pass --user-agent",
    "download_timeout": "pass --timeout",
    "http_user": "pass --auth",
}
_OURS = ("tasks", "models")
_PACKAGE = str(Path(__file__).parent)


def users_traceback(error: BaseException) -> str:
    """Without the frames that lead up to the user's code, or those of ours in which a misuse is noticed."""
    report = traceback.TracebackException.from_exception(error)
    machinery = (_PACKAGE, "<frozen importlib", str(Path(traceback.__file__).parent / "asyncio"))
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(machinery)]
    return "".join(report.format()).strip()


def _import_file(file: Path) -> ModuleType:
    name = f"pgcrawl_spider_{file.stem}"
    specification = importlib.util.spec_from_file_location(name, file)
    assert specification is not None
    module = sys.modules[name] = importlib.util.module_from_spec(specification)
    sys.path.append(str(file.parent))
    # Not through the loader, whose cached bytecode can outlive an edit within the same second.
    exec(compile(file.read_bytes(), str(file), "exec"), vars(module))
    return module


def find_spiders(source: Source) -> dict[str, type[Spider]]:
    path = Path(source.location)
    sys.path += [folder for folder in source.search_path if folder not in sys.path]
    if source.location.endswith(".py") and not path.is_file():
        raise SpiderUnavailable(f"there is no file {path}")
    try:
        if source.is_pickle:
            pickled = pickle.loads(path.read_bytes())
            return {spider_name(pickled): pickled}
        if path.is_dir():
            modules = [_import_file(file) for file in sorted(path.glob("[!_.]*.py"))]
        else:
            modules = [_import_file(path) if path.suffix == ".py" else importlib.import_module(source.location)]
    except (Exception, SystemExit) as error:
        is_hidden = isinstance(error, ImportError) and (error.name or "").partition(".")[0] in _OURS
        hint = "\npgcrawl's own packages `tasks` and `models` hide yours: rename it" if is_hidden else ""
        raise SpiderUnavailable(f"{source.location} cannot be imported:\n{users_traceback(error)}{hint}") from None
    defined = [
        value
        for module in modules
        for value in vars(module).values()
        if inspect.isclass(value) and issubclass(value, Spider) and value.__module__ == module.__name__
    ]
    if not defined:
        raise SpiderUnavailable(f"{source.location} defines no subclass of pgcrawl.Spider")
    return {spider_name(spider): spider for spider in defined}


def create(spider: type[Spider], arguments: dict[str, Any]) -> Spider:
    name = spider_name(spider)
    for attribute, advice in _UNSUPPORTED.items():
        if hasattr(spider, attribute) and (attribute != "start" or inspect.isasyncgenfunction(spider.start)):  # type: ignore[attr-defined]
            raise SpiderUnavailable(f"{name} has {attribute}, which pgcrawl does not support: {advice}")
    try:
        return spider(**arguments)
    except Exception as error:
        raise SpiderUnavailable(f"{name} cannot be created with these arguments:\n{users_traceback(error)}") from None
