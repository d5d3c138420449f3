"""A web crawler that keeps its state in Postgres and runs its work on Celery."""
