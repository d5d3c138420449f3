"""What beat does on each tick: admit, reap, dispatch and finish."""
