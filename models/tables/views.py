"""The private views that queries read. The migrations define them, and their columns are those of the tables."""

from typing import Any

from sqlalchemy import ColumnClause, Integer, Table, TableClause, Text, column, table

from models.schema import PRIVATE_SCHEMA
from models.tables.public import crawls, frontier
from models.tables.scheduling import controls
from models.tables.storage import documents, fetches


def _view(name: str, *columns: ColumnClause[Any]) -> TableClause:
    return table(name, *columns, schema=PRIVATE_SCHEMA)


def _columns(source: Table, names: str) -> list[ColumnClause[Any]]:
    return [column(name, source.c[name].type) for name in names.split()]


# The crawls whose URLs may be leased.
active_crawls = _view(
    "active_crawls",
    *_columns(crawls, "name rate_limit concurrency total_rate_limit total_concurrency"),
    *_columns(controls, "next_ticket_at"),
)

# Each URL's current page. After a 304, the response is that of the earlier fetch `content_id`.
current_fetches = _view(
    "current_fetches",
    *_columns(frontier, "crawl domain digest url change"),
    *_columns(fetches, "run fetched_at request_headers status headers content_type charset location title"),
    *_columns(fetches, "sha256 size links rendered screenshot"),
    column("content_id", fetches.c.id.type),
)

# The pages that repeat another.
copies = _view("copies", *_columns(documents, "crawl domain digest"), column("duplicate_of", Text))

# Each indexed page's links, as the public view `anchors` has them, with the page's key.
page_anchors = _view(
    "page_anchors",
    *_columns(documents, "crawl domain digest url"),
    *(column(name, Text) for name in ("to_url", "text", "rel")),
    column("position", Integer),
)
