"""When a site may get a request: rate, concurrency, back-off, breaker and robots.txt."""
