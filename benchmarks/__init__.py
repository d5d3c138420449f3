"""Speed and memory, each measured beside something else in the same run. docs/performance.md has the results."""
