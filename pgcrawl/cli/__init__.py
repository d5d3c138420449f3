"""The `pgcrawl` command. Commands import what they need when they run, so that each starts quickly."""

import tasks.system.platforms  # noqa: F401 (on Windows it says what to do, before another import fails)
