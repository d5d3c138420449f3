"""The work that follows fetching and must not slow it: the search index, retention, and moving bodies."""
