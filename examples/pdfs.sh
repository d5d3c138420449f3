#!/bin/sh
# Every PDF on a site, in pdfs/ with an index. It follows the site's web pages, but writes only the PDFs.
#
#     examples/pdfs.sh https://example.com/
pgcrawl crawl "$@" --max-bytes 200000000 --type pdf --format files -o pdfs/
