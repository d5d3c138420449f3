"""What a worker process adds to Celery: the task, pool, autoscaler, subscriptions and watchdog."""
