"""The procedures of docs/recovery.md, each played through on real servers in the middle of a crawl."""
