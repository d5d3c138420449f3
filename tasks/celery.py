"""The app that `celery -A tasks` finds."""

import os
import sys

from celery import Celery

from tasks import names

try:
    from models.errors import PgcrawlError
    from models.settings import get_settings
except ImportError:
    sys.exit("pgcrawl: a `models` in the current folder hides pgcrawl's own: run celery from another folder")

from tasks.worker.bootsteps import Runtime, Subscriptions

try:
    settings = get_settings()
    app = Celery("pgcrawl", broker=settings.broker)
except PgcrawlError as error:
    print(f"pgcrawl: {error}", file=sys.stderr)
    sys.exit(error.exit_status)

app.conf.update(
    broker_connection_max_retries=None,
    broker_connection_retry_on_startup=True,
    broker_channel_error_retry=True,
    broker_transport_options={
        # Leases recover work. Celery's own redelivery would only make a worker die with its broker.
        "ack_emulation": False,
        "priority_steps": [0],
        "queue_order_strategy": "tasks.worker.bootsteps:SteadyRoundRobin",
        "polling_interval": 0.1,  # until `Subscriptions` sets it
        "socket_connect_timeout": 5,
        "socket_timeout": 10,
    },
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
