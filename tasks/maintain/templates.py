"""Learns each site's template from a sample of its stored pages, and keeps it."""

from datetime import datetime

from models.database import Database
from tasks.extract.template import Template


class Templates:
    """Those of one crawl, for one export or one round of indexing."""

    def __init__(self, database: Database, crawl: str) -> None:
        self._database, self._crawl = database, crawl

    def current(self, domain: str, url: str) -> Template:
        return Template()

    def earlier(self, domain: str, url: str, *, run: int | None = None, moment: datetime | None = None) -> Template:
        """The one in use before that run began, or at that moment. If there was none, the current one."""
        return Template()
