"""The Celery task, and one URL's way through it."""
