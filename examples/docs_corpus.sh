#!/bin/sh
# A Markdown corpus of a docs site. Run it nightly: corpus/ is always whole, and changes.jsonl has only what
# that run added, changed or removed.
#
#     examples/docs_corpus.sh https://docs.example/guide/
set -e
pgcrawl crawl "$@" --name docs --scope prefix --changed --fields url,change,title,markdown -o changes.jsonl
pgcrawl export docs --distinct -o corpus/
