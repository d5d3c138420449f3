"""Writing a crawl's results to a file."""
