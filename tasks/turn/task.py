"""The one Celery task."""

from celery import shared_task

from tasks.names import TURN_TASK
from tasks.worker.runtime import current_runtime


@shared_task(name=TURN_TASK, ignore_result=True)  # type: ignore[untyped-decorator]
def crawl_domain(domain: str, token: str) -> dict[str, int]:
    """Takes a turn on a domain, and counts its URLs by new state. With no turn to claim, a message does nothing."""
    queue = (crawl_domain.request.delivery_info or {}).get("routing_key")
    return current_runtime().take_turn(domain, token, queue)
