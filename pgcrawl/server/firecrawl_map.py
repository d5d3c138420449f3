"""Firecrawl's map protocol. Both versions' options are understood under both paths."""

import dataclasses
import re
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from models.options import CrawlOptions
from pgcrawl.scraping.map_parsing import MOST_LINKS, MapOptions
from pgcrawl.scraping.mapping import MapLink, Mapper
from pgcrawl.scraping.scraper import Order
from pgcrawl.server.firecrawl import Strict, WebUrl
from tasks.policy.rendering import RenderOptions
from tasks.policy.seeds import read_seed
from tasks.system.subprocesses import ProcessPool

_MOST_WORDS = 20


class MapRequest(Strict):
    url: WebUrl
    search: str = Field(default="", max_length=1000, description="Only URLs with one of these words, the best first.")
    sitemap: Literal["include", "skip", "only"] = "include"
    ignore_sitemap: bool = Field(default=False, description="Like sitemap=skip.")
    sitemap_only: bool = Field(default=False, description="Like sitemap=only.")
    include_subdomains: bool = True
    ignore_query_parameters: bool = True
    filter_by_path: bool = Field(default=True, description="Only URLs under the path of `url`.")
    limit: int = Field(default=5000, ge=1, le=MOST_LINKS)
    timeout: int = Field(default=30_000, gt=0, le=300_000)
    use_index: bool = Field(default=True, description="Ignored: every map is made anew.")
    ignore_cache: bool = Field(default=False, description="Ignored: every map is made anew.")
    origin: str | None = Field(default=None, description="Ignored.")
    integration: str | None = Field(default=None, description="Ignored.")

    @model_validator(mode="after")
    def _has_one_sitemap_mode(self) -> Self:
        if len(self._modes) > 1:
            raise ValueError("sitemap, ignoreSitemap and sitemapOnly contradict each other")
        return self

    @property
    def _modes(self) -> set[str]:
        return {self.sitemap, *["skip"] * self.ignore_sitemap, *["only"] * self.sitemap_only} - {"include"}

    def mapper(self, defaults: CrawlOptions, parsers: ProcessPool) -> Mapper:
        seed = read_seed(self.url)
        assert seed is not None
        headers = (f"Authorization: {seed.authorization}",) if seed.authorization else ()
        options = dataclasses.replace(defaults, timeout=self.timeout / 1000, headers=headers)
        wanted = MapOptions(
            limit=self.limit,
            sitemap=next(iter(self._modes), "include"),
            subdomains=self.include_subdomains,
            drops_queries=self.ignore_query_parameters,
            keeps_to_path=self.filter_by_path,
            words=tuple(dict.fromkeys(re.findall(r"[^\W_]+", self.search.casefold())))[:_MOST_WORDS],
        )
        return Mapper(Order(seed, options, RenderOptions(defaults.render)), wanted, parsers)


def described(link: MapLink) -> dict[str, Any]:
    values = {"url": link.url, "title": link.title, "description": link.description}
    return {name: value for name, value in values.items() if value}


class MappedLink(BaseModel):
    url: str
    title: str | None = Field(default=None, description="Only of a page that was fetched for its links.")
    description: str | None = None


class Mapped(BaseModel):
    success: Literal[True]
    links: list[MappedLink]
    warning: str | None = Field(default=None, description="Why the map may be incomplete.")


class MappedV1(BaseModel):
    success: Literal[True]
    links: list[str]
    warning: str | None = Field(default=None, description="Why the map may be incomplete.")
