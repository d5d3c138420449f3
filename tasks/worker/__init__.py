"""What a worker process adds to Celery: pool, autoscaler, subscriptions, writer and watchdog."""
