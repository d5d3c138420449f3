"""The HTTP server of `pgcrawl serve`."""
