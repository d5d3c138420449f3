"""The tools that `pgcrawl mcp` gives an assistant. Their docstrings and descriptions are read by its model."""
