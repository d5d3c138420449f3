"""Finds a Scrapy project's spiders and settings, as `scrapy crawl` and `scrapy runspider` do."""

import contextlib
import importlib
import logging
import os
from collections.abc import Mapping
from typing import Any

from scrapy.addons import AddonManager
from scrapy.crawler import Crawler
from scrapy.settings import Settings
from scrapy.spiderloader import get_spider_loader
from scrapy.utils.project import ENVVAR, get_project_settings
from scrapy.utils.reactor import install_reactor

from tasks.spider.loading import working_folder
from tasks.spider.messages import Source

ASYNCIO_REACTOR = "twisted.internet.asyncioreactor.AsyncioSelectorReactor"


def project_settings(source: Source, overrides: Mapping[str, Any]) -> Settings:
    """Also puts the project on the path, and installs the reactor, which a spider's module may import."""
    was_named = ENVVAR in os.environ
    try:
        with contextlib.chdir(working_folder(source)):
            settings = get_project_settings()
    finally:
        if not was_named:  # or workers that this process starts would take every project for this one
            os.environ.pop(ENVVAR, None)
    settings.setdict(dict(overrides), priority="cmdline")
    AddonManager.load_pre_crawler_settings(settings)
    has_reactor = settings.getbool("TWISTED_REACTOR_ENABLED") and not settings.getbool("FORCE_CRAWLER_PROCESS")
    if has_reactor and settings["TWISTED_REACTOR"] == ASYNCIO_REACTOR:
        install_reactor(ASYNCIO_REACTOR, settings["ASYNCIO_EVENT_LOOP"])
    return settings


def project_spiders(settings: Settings) -> dict[str, type[Any]]:
    loader = get_spider_loader(settings)
    return {name: loader.load(name) for name in loader.list()}


class ProjectCrawler(Crawler):
    """Its `spider` exists and its `settings` are final, but no extension, middleware or pipeline is built yet."""

    def __init__(
        self, kind: type[Any], source: Source, arguments: Mapping[str, Any], overrides: Mapping[str, Any]
    ) -> None:
        super().__init__(kind, project_settings(source, overrides))
        self.spider = self._create_spider(**arguments)
        logging.getLogger("scrapy.addons").setLevel(logging.WARNING)  # it would list them
        self.addons.load_settings(self.settings)
        super()._apply_deprecated_spider_attr("download_delay", "DOWNLOAD_DELAY")
        super()._apply_deprecated_spider_attr("max_concurrent_requests", "CONCURRENT_REQUESTS_PER_DOMAIN")

    def install_reactor(self) -> None:
        if not self.settings.getbool("TWISTED_REACTOR_ENABLED"):
            return
        if self.settings["TWISTED_REACTOR"]:
            install_reactor(self.settings["TWISTED_REACTOR"], self.settings["ASYNCIO_EVENT_LOOP"])
        else:
            importlib.import_module("twisted.internet.reactor")

    def build_extensions(self) -> None:
        """With the stats and the fingerprinter. It freezes the settings."""
        self.addons.load_settings = lambda _: None  # they are loaded
        self._apply_settings()

    def _apply_deprecated_spider_attr(self, attr: str, setting: str) -> None:
        """They are applied."""
