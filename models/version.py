"""The installed release, as workers and the User-Agent header report it."""

from importlib.metadata import version

VERSION = version("pgcrawl")
