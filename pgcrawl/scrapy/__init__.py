"""A Scrapy spider on the side of the command."""
