"""Decisions as functions of values: no SQL, no Celery, no network."""
