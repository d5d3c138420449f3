"""One page, at once, without the frontier."""
