"""Trying selectors and callbacks on one page, in the foreground."""
