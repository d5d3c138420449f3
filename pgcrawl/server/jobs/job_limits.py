"""The limits that docs/reference/firecrawl.md states."""

MOST_URLS = 50_000  # in a batch, or as a crawl's limit
MOST_ACTIVE_JOBS = 50
KEEP_SECONDS = 24 * 3600  # after a job's end. One that fetches nothing for as long fails
KEEP_SECONDS_WITH_EVENTS = 7 * 86400  # that its webhook has yet to get

MOST_PATTERNS, LONGEST_PATTERN = 100, 1000

MOST_DOCUMENTS, MOST_REPLY_BYTES = 100, 4 * 10**6  # in one reply, which always has at least one
LARGEST_DOCUMENT = 32 * 10**6
MOST_ERRORS = 5000  # in one reply

WEBHOOK_SECONDS = 10.0
WEBHOOK_WAITS = (1, 2, 5, 10, 30, 60, 300, 900, 3600)  # the seconds before each further attempt
