"""The app that `celery -A tasks` finds."""

import tasks.system.platforms  # noqa: F401, I001 (on Windows it says what to do, before another import fails)

import os
import sys
from typing import Any

import click
from celery import Celery

from tasks import names

try:
    from models.errors import PgcrawlError
    from models.settings import get_settings
except ImportError:
    sys.exit("pgcrawl: a `models` in the current folder hides pgcrawl's own: run celery from another folder")

from tasks.broker import celery_settings, with_private_ca
from tasks.worker.bootsteps import Runtime
from tasks.worker.queues import Subscriptions


class App(Celery):
    """Ignores CELERY_BROKER_URL and CELERY_RESULT_BACKEND. They stay set, for a spider that sends tasks of its own."""

    backend_cls = "disabled"

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_read(broker_url, **options)

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(broker_url, **options)


def _broker_flag() -> str | None:
    """The value of `celery --broker`, which Celery itself passes on only as CELERY_BROKER_URL."""
    command = click.get_current_context(silent=True)
    if command and command.get_parameter_source("broker") == click.core.ParameterSource.COMMANDLINE:
        return str(command.params["broker"])
    return None


try:
    settings = get_settings()
    broker_url = with_private_ca(_broker_flag() or settings.broker)
    app = App("pgcrawl", broker=broker_url)
except PgcrawlError as error:
    print(f"pgcrawl: {error}", file=sys.stderr)
    sys.exit(error.exit_status)

app.conf.update(
    celery_settings(broker_url),
    broker_connection_max_retries=None,
    broker_connection_retry_on_startup=True,
    broker_channel_error_retry=True,
    task_queues=[names.queue(name) for name in names.SHARED_QUEUES],
    task_default_queue=names.SHARED_QUEUES[0],
    task_annotations={names.TURN_TASK: {"rate_limit": settings.turn_rate_limit}},
    task_ignore_result=True,
    result_backend_thread_safe=True,  # there is none, but each turn's thread would make its own
    beat_scheduler="tasks.beat.scheduler:FrontierScheduler",
    worker_pool="tasks.worker.pool:ThreadPool",
    worker_autoscaler="tasks.worker.autoscale:FeedbackAutoscaler",
    worker_concurrency=settings.autoscale_start,
    worker_cancel_long_running_tasks_on_connection_loss=False,
    worker_enable_prefetch_count_reduction=False,
)
app.steps["worker"].add(Runtime)
app.steps["consumer"].add(Subscriptions)

# Flower reads these after it has loaded the app. A turn's arguments are its domain.
os.environ.setdefault("FLOWER_ADDRESS", "127.0.0.1")
os.environ.setdefault("FLOWER_TASKS_COLUMNS", "args,uuid,state,result,started,runtime,worker")
