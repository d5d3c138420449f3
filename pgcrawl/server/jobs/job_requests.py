"""What a client may ask of a job, and the crawl's options that mean the same."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from models.errors import UsageError
from pgcrawl.server.firecrawl import ScrapeOptions, Strict, WebUrl
from pgcrawl.server.jobs.job_limits import LONGEST_PATTERN, MOST_PATTERNS, MOST_URLS
from tasks.policy.path_rules import compile_regex, path_depth
from tasks.policy.requests import complaint
from tasks.policy.scope import root_of
from tasks.policy.urls import Url

CRAWL, BATCH = "crawl", "batch_scrape"  # as webhooks name them
EventType = Literal["started", "page", "completed", "failed"]

SITEMAP_ENDINGS = (".xml", ".xml.gz")
_RETRIES = 2
_HEADER_NAME = re.compile(r"[A-Za-z0-9_-]+")  # a crawl stores no other
_FILE_NAME = re.compile(r"\.[A-Za-z0-9]{2,}$")
# Links to these are not followed, since they give no text.
NO_PAGES = (
    r"(?i)^[^?]*\.(png|jpe?g|gif|webp|avif|svg|ico|tiff?|bmp|css|m?js|woff2?|ttf|otf"
    r"|mp[34]|wav|avi|flv|mov|webm|zip|tgz|gz|exe|dmg|iso)(\?|$)"
)


def _regex(pattern: str) -> str:
    if isinstance(problem := compile_regex(pattern), str):
        raise ValueError(f"{problem:.200} (RE2's syntax has no look-around and no backreferences)")
    return pattern


def _sendable(headers: dict[str, str]) -> dict[str, str]:
    if problem := complaint("POST", headers):
        raise ValueError(problem)
    return headers


class Webhook(Strict):
    url: WebUrl
    headers: Annotated[dict[str, str], AfterValidator(_sendable)] = Field(default={})
    metadata: dict[str, JsonValue] = Field(default={})
    events: list[EventType] = Field(default=["started", "page", "completed", "failed"])


def _with_url(given: Any) -> Any:
    return {"url": given} if isinstance(given, str) else given


_Webhook = Annotated[Webhook, BeforeValidator(_with_url, json_schema_input_type=Webhook | str)]
_Patterns = Annotated[
    list[Annotated[str, Field(max_length=LONGEST_PATTERN), AfterValidator(_regex)]],
    Field(max_length=MOST_PATTERNS),
    AfterValidator(lambda patterns: list(filter(None, patterns))),
]
_Depth = Annotated[int, Field(ge=0, le=10**6)]


class JobRequest(Strict):
    kind: ClassVar[str]

    webhook: _Webhook | None = None
    max_concurrency: Annotated[int, Field(ge=1, le=10**6)] | None = None
    zero_data_retention: Literal[False] = False
    origin: str | None = Field(default=None, description="Ignored.")
    integration: str | None = Field(default=None, description="Ignored.")

    def as_stored(self) -> dict[str, Any]:
        apart = {"url", "urls", "webhook", "append_to_id"}
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=apart)

    def _shared_options(self, scrape_options: ScrapeOptions) -> dict[str, Any]:
        for name, value in scrape_options.headers.items():
            if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                raise UsageError(
                    f"headers: {name[:100]!r} needs a name of letters, digits, - and _, and an ASCII value"
                )
        shared = {"retries": _RETRIES, "pages_first": True, "total_concurrency": self.max_concurrency}
        return shared | scrape_options.crawl_options()


class CrawlRequest(JobRequest):
    kind: ClassVar[str] = CRAWL

    url: WebUrl
    limit: int = Field(default=10_000, ge=1, le=MOST_URLS)
    include_paths: _Patterns = Field(default=[])
    exclude_paths: _Patterns = Field(default=[])
    regex_on_full_url: bool = Field(default=False, alias="regexOnFullURL")
    max_discovery_depth: _Depth | None = None
    sitemap: Literal["include", "skip", "only"] = "include"
    crawl_entire_domain: bool = False
    allow_subdomains: bool = False
    allow_external_links: bool = False
    ignore_query_parameters: bool = False
    deduplicate_similar_urls: bool = Field(default=True, alias="deduplicateSimilarURLs")
    delay: float = Field(default=0, ge=0, le=60, description="Seconds between two requests.")
    ignore_robots_txt: Literal[False] = False
    scrape_options: ScrapeOptions = ScrapeOptions()
    # Version 1 has these.
    max_depth: _Depth | None = Field(default=None, description="Segments of the path, below those of `url`.")
    allow_backward_links: bool = Field(default=False, description="Like crawlEntireDomain.")
    ignore_sitemap: bool = Field(default=False, description="Like sitemap=skip.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.sitemap == "only" and (self.ignore_sitemap or self.max_discovery_depth == 0):
            raise ValueError("sitemap=only leaves no pages with ignoreSitemap, or with a maxDiscoveryDepth of 0")
        return self

    def crawl_options(self, start: Url) -> dict[str, Any]:
        """`delay` is a total limit, since a rate for the domain would slow every other crawl on it too."""
        is_sitemap = start.path.endswith(SITEMAP_ENDINGS)
        options = self._shared_options(self.scrape_options) | self._scope(start)
        if self.delay:
            options |= {"total_rate_limit": f"{1 / max(self.delay, 0.001):.9f}/s", "total_concurrency": 1}
        return options | {
            "max_pages": self.limit,
            "max_depth": 1 if is_sitemap and self.sitemap == "only" else self.max_discovery_depth,
            "max_path_depth": None if self.max_depth is None else path_depth(start.path) + self.max_depth,
            "include_regex": tuple(self.include_paths),
            "exclude_regex": (*self.exclude_paths, NO_PAGES),
            "regex_on_url": self.regex_on_full_url,
            "sitemaps": self.sitemap != "skip" and not self.ignore_sitemap and self.max_discovery_depth != 0,
            "skip_links": self.sitemap == "only" and not is_sitemap,
            "external_links": self.allow_external_links,
            "ignore_params": ("*",) if self.ignore_query_parameters else (),
        }

    def _scope(self, start: Url) -> dict[str, Any]:
        """The scope `prefix` is preferred, since it also covers the path that the start URL redirects to."""
        folder = "/" if self.crawl_entire_domain or self.allow_backward_links else folder_of(start)
        if not self.allow_subdomains and folder != "/" and folder == root_of(start, "prefix", trusted=False).prefix:
            return {"scope": "prefix"}
        scope = "subdomains" if self.allow_subdomains else "host"
        return {"scope": scope, "path_prefix": None if folder == "/" else folder}


def folder_of(url: Url) -> str:
    """/docs/intro.html is in /docs/, but /docs/v1.2 is a folder itself."""
    folder, _, last = url.path.rpartition("/")
    return f"{folder}/" if not last or _FILE_NAME.search(last) else f"{url.path}/"


class BatchRequest(JobRequest, ScrapeOptions):
    kind: ClassVar[str] = BATCH

    urls: list[str] = Field(min_length=1, max_length=MOST_URLS)
    ignore_invalid_urls: bool | None = Field(
        default=None, alias="ignoreInvalidURLs", description="The default is true under /v2, and false under /v1."
    )
    append_to_id: str | None = Field(default=None, max_length=100)

    def batch_options(self) -> dict[str, Any]:
        return self._shared_options(self) | {"skip_links": True}


def restored(kind: str, stored: dict[str, Any], first_url: str) -> CrawlRequest | BatchRequest:
    """From `as_stored`."""
    if kind == CRAWL:
        return CrawlRequest.model_validate(stored | {"url": first_url})
    return BatchRequest.model_validate(stored | {"urls": [first_url]})
