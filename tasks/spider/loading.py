"""Finds spiders in the code that an operator names, and refuses those that ask for what is not supported."""

import importlib
import importlib.util
import inspect
import os
import pickle
import re
import sys
import traceback
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from tasks.spider.hooks import item_hook, marked, request_hook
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
_FILE_MODULE = "pgcrawl_spider_"
_IMPORTS_SCRAPY = re.compile(rb"^(from|import) +scrapy\b", re.MULTILINE)
_OURS = ("tasks", "models")
_PACKAGE = str(Path(__file__).parent)


def users_traceback(error: BaseException) -> str:
    """Without the frames that lead up to the user's code, or those of ours in which a misuse is noticed."""
    report = traceback.TracebackException.from_exception(error)
    machinery: tuple[str, ...] = (_PACKAGE, "<frozen importlib", str(Path(traceback.__file__).parent / "asyncio"))
    libraries = (sys.modules[name].__path__[0] + os.sep for name in ("scrapy", "twisted") if name in sys.modules)
    machinery = (*machinery, *libraries)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(machinery)]
    return "".join(report.format()).strip()


def is_python_file(location: str) -> bool:
    return location.lower().endswith(".py")


def _import_file(file: Path) -> ModuleType:
    name = _FILE_MODULE + file.stem
    specification = importlib.util.spec_from_file_location(name, file, loader=SourceFileLoader(name, str(file)))
    assert specification is not None
    module = sys.modules[name] = importlib.util.module_from_spec(specification)
    sys.path.append(str(file.parent))
    # Not through the loader, whose cached bytecode can outlive an edit within the same second.
    exec(compile(file.read_bytes(), str(file), "exec"), vars(module))
    return module


def is_scrapy(kind: type[Any]) -> bool:
    return "scrapy" in sys.modules and issubclass(kind, sys.modules["scrapy"].Spider)


def working_folder(source: Source) -> Path:
    """Where a Scrapy command would be run for this source."""
    path = Path(source.location)
    return path if path.is_absolute() and (path / "scrapy.cfg").is_file() else Path(source.folder or ".").absolute()


def is_in_scrapy_project(folder: Path) -> bool:
    places = (folder, *folder.parents)
    return "SCRAPY_SETTINGS_MODULE" in os.environ or any(os.access(place / "scrapy.cfg", os.R_OK) for place in places)


def _project_spiders(source: Source, overrides: Mapping[str, Any]) -> dict[str, type[Any]]:
    """Those of the Scrapy project, if the source is its folder or a name. For a file, it only sets Scrapy up."""
    path, folder = Path(source.location), working_folder(source)
    is_file = is_python_file(source.location)
    if is_file and _IMPORTS_SCRAPY.search(path.read_bytes()):
        is_needed = True
    elif is_in_scrapy_project(folder) and (path == folder or not (path.is_absolute() and path.is_dir())):
        is_needed = path == folder
    else:
        return {}
    if not is_needed and importlib.util.find_spec("scrapy") is None:
        return {}
    from tasks.spider.scrapy import project

    settings = project.project_settings(source, overrides)
    return {} if is_file else project.project_spiders(settings)


def _not_in_project(source: Source, in_project: dict[str, type[Any]]) -> SpiderUnavailable:
    return SpiderUnavailable(f"the project has no spider {source.location}: it has {', '.join(sorted(in_project))}")


def _import_failure(source: Source, error: BaseException, in_project: dict[str, type[Any]]) -> SpiderUnavailable:
    missing = (error.name or "") if isinstance(error, ImportError) else ""
    is_unknown_name = isinstance(error, ModuleNotFoundError) and f"{source.location}.".startswith(f"{missing}.")
    if is_unknown_name and in_project:
        return _not_in_project(source, in_project)
    needs_scrapy = missing.partition(".")[0] == "scrapy" or (
        is_unknown_name and is_in_scrapy_project(working_folder(source))
    )
    if needs_scrapy and importlib.util.find_spec("scrapy") is None:
        return SpiderUnavailable(f"{source.location} needs Scrapy: run pip install 'pgcrawl[scrapy]'")
    is_hidden = missing.partition(".")[0] in _OURS
    hint = "\npgcrawl's own packages `tasks` and `models` hide yours: rename it" if is_hidden else ""
    return SpiderUnavailable(f"{source.location} cannot be imported:\n{users_traceback(error)}{hint}")


def _defined_in(module: ModuleType) -> dict[str, type[Any]]:
    found: dict[str, type[Any]] = {}
    for value in list(vars(module).values()):
        if not inspect.isclass(value) or value.__module__ != module.__name__:
            continue
        if issubclass(value, Spider):
            found[spider_name(value)] = value
        elif is_scrapy(value) and (name := getattr(value, "name", None)):
            found[name] = value
            # Under `scrapy runspider` a module has its file's name, and settings name its classes by that.
            sys.modules.setdefault(module.__name__.removeprefix(_FILE_MODULE), module)
    return found


def find_spiders(source: Source, overrides: Mapping[str, Any] | None = None) -> dict[str, type[Any]]:
    """pgcrawl's spiders or Scrapy's, by their names. `overrides` are Scrapy settings, as `-s` gives them."""
    path, in_project = Path(source.location), {}
    sys.path += [folder for folder in source.search_path if folder not in sys.path]
    if is_python_file(source.location) and not path.is_file():
        raise SpiderUnavailable(f"there is no file {path}")
    try:
        if source.is_pickle:
            pickled = pickle.loads(path.read_bytes())
            return {pickled.name if is_scrapy(pickled) else spider_name(pickled): pickled}
        in_project = _project_spiders(source, overrides or {})
        if source.location in in_project:
            return {source.location: in_project[source.location]}
        if in_project and path == working_folder(source):
            return in_project
        if path.is_dir():
            modules = [_import_file(file) for file in sorted(path.glob("[!_.]*.[pP][yY]"))]
        elif is_python_file(source.location):
            modules = [_import_file(path)]
        else:
            modules = [importlib.import_module(source.location)]
    except (Exception, SystemExit) as error:
        raise _import_failure(source, error, in_project) from None
    defined = {name: kind for module in modules for name, kind in _defined_in(module).items()}
    if in_project and not defined:
        raise _not_in_project(source, in_project)
    if not defined:
        raise SpiderUnavailable(f"{source.location} defines no subclass of pgcrawl.Spider, nor of scrapy.Spider")
    return defined


def create_crawler(kind: type[Any], source: Source, arguments: Mapping[str, Any], overrides: Mapping[str, Any]) -> Any:
    """Scrapy's `Crawler`, with its `spider` and its final `settings`. No pipeline or extension is built."""
    from tasks.spider.scrapy.project import ProjectCrawler

    own: type = kind
    if hooks := marked(own, request_hook) + marked(own, item_hook):
        problem = f"{kind.name} has the hook {hooks[0]}, which only a pgcrawl.Spider runs"
        raise SpiderUnavailable(f"{problem}: use a downloader middleware or a pipeline")
    try:
        return ProjectCrawler(kind, source, arguments, overrides)
    except Exception as error:
        problem = f"{kind.name} cannot be created with these arguments and settings"
        raise SpiderUnavailable(f"{problem}:\n{users_traceback(error)}") from None


def create(spider: type[Spider], arguments: dict[str, Any]) -> Spider:
    name = spider_name(spider)
    for attribute, advice in _UNSUPPORTED.items():
        if hasattr(spider, attribute) and (attribute != "start" or inspect.isasyncgenfunction(spider.start)):  # type: ignore[attr-defined]
            problem = f"{name} has {attribute}, which a pgcrawl.Spider does not support"
            raise SpiderUnavailable(f"{problem}: {advice}, or extend scrapy.Spider instead")
    try:
        return spider(**arguments)
    except Exception as error:
        raise SpiderUnavailable(f"{name} cannot be created with these arguments:\n{users_traceback(error)}") from None
