"""Trains the classifier of blocks in tasks/extract, and scores it."""
