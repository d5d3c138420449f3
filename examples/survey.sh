#!/bin/sh
# A row for each site in a list: where its home page is after redirects, and its title or why it failed.
#
#     examples/survey.sh sites.csv
pgcrawl crawl --seeds "$@" --max-depth 0 --rows seeds -o survey.csv
