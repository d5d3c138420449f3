"""Backups in pg_dump's custom format, and restoring them."""
