"""Runs several spiders in one Scrapy process. Its argument is JSON: each spider's name, with its arguments."""

import json
import sys

from scrapy.crawler import AsyncCrawlerProcess
from scrapy.utils.project import get_project_settings

process = AsyncCrawlerProcess(get_project_settings())
for name, arguments in json.loads(sys.argv[1]).items():
    crawler = process.create_crawler(name)
    feeds = crawler.settings.getdict("FEEDS") | {f"{name}.jsonl": {"format": "jsonlines"}}
    crawler.settings.set("FEEDS", feeds, "cmdline")
    process.crawl(crawler, **arguments)
process.start()
