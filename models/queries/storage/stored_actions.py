"""Reading what the actions of a stored page gave."""

from sqlalchemy import Connection, select

from models.action_results import ActionResults
from models.tables.storage import fetches


def action_results(connection: Connection, crawl: str, domain: str, digest: str, fetch_id: int) -> ActionResults | None:
    """None for a page without actions. With them, its true URL is their `url`."""
    own = select(fetches.c.action_results).filter_by(crawl=crawl, domain=domain, digest=digest, id=fetch_id)
    return ActionResults.from_json(stored) if (stored := connection.scalar(own)) else None
