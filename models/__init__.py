"""Settings, tables, and every SQL statement."""
