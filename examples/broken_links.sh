#!/bin/sh
# A row for each broken link and each page that has it. Links to other sites are checked, but not followed.
#
#     examples/broken_links.sh https://example.com/
pgcrawl crawl "$@" --check-links --rows broken -o broken.csv
