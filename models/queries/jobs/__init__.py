"""Jobs, their results, and their webhooks' events. Whoever changes a job and its crawl locks the job first."""
