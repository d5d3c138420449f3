"""The procedures for recovery and upgrades, each played through on real servers in the middle of a crawl."""
