"""Runs a Scrapy spider: Scrapy's own objects, around a stand-in for its engine. Workers never import this."""
