"""The local stack: Postgres, the broker, beat and workers, under one supervisor."""
