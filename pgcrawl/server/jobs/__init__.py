"""Firecrawl's `crawl` and `batch/scrape`. A job is an ordinary crawl, whose pages a server collects as documents."""
