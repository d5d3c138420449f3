"""The procedures of docs/recovery.md and docs/upgrading.md, each played through on real servers in the middle of a crawl."""
