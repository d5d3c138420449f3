"""The programs that pgcrawl races. Each obeys robots.txt and keeps every body, and all else that costs time is off."""
