#!/bin/sh
# Chunks of a docs site for a vector store. The first run lists them all; each later one, only those to add and delete.
#
#     examples/chunks.sh https://docs.example/guide/
pgcrawl crawl "$@" --scope prefix --rows chunks --chunk-size 1500 --distinct --changed -o chunks.jsonl
