#!/bin/sh
# A WARC archive of a site with its images, styles and scripts, wherever they are hosted. It needs pgcrawl[warc].
#
#     examples/archive.sh https://example.com/
pgcrawl crawl "$@" --assets -o site.warc.gz
