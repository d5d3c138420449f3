"""Firecrawl's scrape protocol: its requests as orders, and pages as its documents."""

import dataclasses
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator
from pydantic.alias_generators import to_camel

from models.action_results import data_url
from models.options import CrawlOptions
from pgcrawl.scraping.page import Page
from pgcrawl.scraping.scraper import Order
from tasks.extract.content import Choice
from tasks.policy.actions import JSON_SCHEMA, MAX_ACTIONS, WAIT_FOR, Step, checked_actions, is_selector, steps_of
from tasks.policy.rendering import RenderOptions
from tasks.policy.requests import complaint
from tasks.policy.seeds import read_seed
from tasks.policy.urls import MAX_URL_LENGTH

_LONGEST_MILLISECONDS = 300_000
_ALIASES = {
    **{
        f"og:{name}": to_camel(f"og_{name}") for name in ("title", "description", "url", "image", "locale", "site_name")
    },
    **{f"article:{name}": to_camel(name) for name in ("published_time", "modified_time")},
}


def _selector(text: str) -> str:
    if not is_selector(text):
        raise ValueError("it is not a CSS selector")
    return text


def _url(text: str) -> str:
    if read_seed(text) is None:
        raise ValueError("it must be an http or https URL")
    return text


def _headers(headers: dict[str, str]) -> dict[str, str]:
    if problem := complaint("GET", headers):
        raise ValueError(problem)
    return headers


def _as_object(value: Any) -> Any:
    if value == "screenshot@fullPage":
        return {"type": "screenshot", "fullPage": True}
    return {"type": value} if isinstance(value, str) else value


Selector = Annotated[str, Field(max_length=1000), AfterValidator(_selector)]
WebUrl = Annotated[str, Field(max_length=MAX_URL_LENGTH), AfterValidator(_url)]
Milliseconds = Annotated[int, Field(ge=0, le=_LONGEST_MILLISECONDS)]
Actions = Annotated[list[Annotated[Any, WithJsonSchema(JSON_SCHEMA)]], AfterValidator(checked_actions)]
FormatName = Literal["markdown", "html", "rawHtml", "links", "screenshot"]


class Strict(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return {name: value for name, value in given.items() if value is not None} if isinstance(given, dict) else given


class Format(Strict):
    type: FormatName
    full_page: bool = False


class Parser(Strict):
    type: Literal["pdf"]
    mode: Literal["auto", "fast"] = "auto"
    max_pages: Annotated[int, Field(ge=1)] | None = Field(default=None, description="Ignored.")


_Parsers = Annotated[Parser, BeforeValidator(_as_object, json_schema_input_type=Parser | Literal["pdf"])]
_Formats = Annotated[
    Format, BeforeValidator(_as_object, json_schema_input_type=Format | FormatName | Literal["screenshot@fullPage"])
]


class ScrapeOptions(Strict):
    formats: list[_Formats] = Field(default=[Format(type="markdown")], max_length=10)
    only_main_content: bool = True
    include_tags: list[Selector] = Field(default=[], max_length=50)
    exclude_tags: list[Selector] = Field(default=[], max_length=50)
    remove_base64_images: bool = Field(default=True, alias="removeBase64Images")
    headers: Annotated[dict[str, str], AfterValidator(_headers)] = {}
    timeout: Annotated[int, Field(gt=0, le=_LONGEST_MILLISECONDS)] = 30_000
    wait_for: Milliseconds = 0
    actions: Actions = Field(default=[], json_schema_extra={"maxItems": MAX_ACTIONS})
    fast_mode: bool = Field(default=False, description="Like render=never.")
    render: Literal["never", "auto", "always"] | None = Field(default=None, description="pgcrawl's own option.")
    # Each of these holds whatever its value, or is sent by Firecrawl's client unasked.
    mobile: Literal[False] = False
    skip_tls_verification: bool = Field(default=False, description="Ignored: only the operator can allow that.")
    proxy: Literal["auto", "basic"] | None = Field(default=None, description="Ignored: the operator sets the proxies.")
    parsers: list[_Parsers] = Field(default=[], max_length=1, description="Ignored: a document is always converted.")
    parse_pdf: bool = Field(default=True, alias="parsePDF", description="Ignored too.")
    block_ads: bool = Field(default=True, description="Ignored.")
    max_age: int = Field(default=0, description="A scrape may answer from a page that was stored this many ms ago.")
    store_in_cache: bool = Field(default=True, description="If false, no page of a job answers a later scrape.")
    origin: str | None = Field(default=None, description="Ignored.")
    integration: str | None = Field(default=None, description="Ignored.")

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self._needs_browser and (self.fast_mode or self.render == "never"):
            raise ValueError("waitFor, actions and screenshots need a browser, which fastMode or render rules out")
        if sum(step.milliseconds for step in self._steps) >= self.timeout:
            raise ValueError("waitFor and the waits in actions must together be shorter than timeout")
        return self

    @property
    def _stored_actions(self) -> tuple[dict[str, Any], ...]:
        return (*[{"type": WAIT_FOR, "milliseconds": self.wait_for}] * bool(self.wait_for), *self.actions)

    @property
    def _steps(self) -> tuple[Step, ...]:
        return tuple(steps_of(self._stored_actions))

    @property
    def _screenshot(self) -> str | None:
        return next(("page" if one.full_page else "window" for one in self.formats if one.type == "screenshot"), None)

    @property
    def _needs_browser(self) -> bool:
        return bool(self._stored_actions or self._screenshot)

    @property
    def choice(self) -> Choice:
        return Choice(
            self.only_main_content, tuple(self.include_tags), tuple(self.exclude_tags), self.remove_base64_images
        )

    def crawl_options(self) -> dict[str, Any]:
        """The fields of CrawlOptions that these options ask for. What they leave open is the operator's."""
        asked = {
            "headers": tuple(map(": ".join, self.headers.items())),
            "user_agent": next((value for name, value in self.headers.items() if name.lower() == "user-agent"), None),
            "timeout": "timeout" in self.model_fields_set and self.timeout / 1000,
            "render": "always" if self._needs_browser else "never" if self.fast_mode else self.render,
            "screenshot": bool(self._screenshot),
            "actions": self._stored_actions,
        }
        return {name: value for name, value in asked.items() if value}

    def document(self, page: Page, source_url: str) -> dict[str, Any]:
        offered = {
            "markdown": page.markdown,
            "html": page.content_html,
            "rawHtml": page.html,
            "links": page.links,
            "screenshot": page.screenshot and data_url(page.screenshot),
        }
        metadata: dict[str, Any] = {
            alias: page.metadata[name] for name, alias in _ALIASES.items() if name in page.metadata
        }
        metadata |= page.metadata | {"sourceURL": source_url, "url": page.url}
        metadata |= {"statusCode": page.status, "contentType": page.content_type, "rendered": page.rendered}
        metadata |= {"error": f"HTTP {page.status}"} if page.status >= 400 else {}
        names = [one.type for one in self.formats] or ["markdown"]
        document = {name: offered[name] for name in names} | {"metadata": metadata, "warning": page.warning}
        document["actions"] = page.actions.as_firecrawl() if page.actions and self.actions else None
        return {name: value for name, value in document.items() if value is not None}


class ScrapeRequest(ScrapeOptions):
    url: WebUrl

    def order(self, defaults: CrawlOptions) -> Order:
        seed = read_seed(self.url)
        assert seed is not None
        headers = ({"Authorization": seed.authorization} if seed.authorization else {}) | self.headers
        agent = next((value for name, value in headers.items() if name.lower() == "user-agent"), defaults.user_agent)
        lines = tuple(map(": ".join, headers.items()))
        options = dataclasses.replace(defaults, timeout=self.timeout / 1000, headers=lines, user_agent=agent)
        mode = "always" if self._needs_browser else "never" if self.fast_mode else self.render or defaults.render
        return Order(
            seed, options, RenderOptions(mode, self._steps, self._screenshot, defaults.load_media), self.choice
        )


class Snapshot(BaseModel):
    url: str
    html: str


class Returned(BaseModel):
    type: str = Field(description="As JavaScript's typeof says.")
    value: Any


class Results(BaseModel):
    """Of the actions screenshot, scrape and executeJavascript, each in their order."""

    model_config = ConfigDict(alias_generator=to_camel)

    screenshots: list[str] = Field(description="Data URLs.")
    scrapes: list[Snapshot]
    javascript_returns: list[Returned]
    pdfs: list[str] = Field(description="Always empty.")


class Document(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)

    markdown: str | None = None
    html: str | None = Field(default=None, description="What the Markdown is made from.")
    raw_html: str | None = None
    links: list[str] | None = None
    screenshot: str | None = Field(default=None, description="A PNG, as a data URL.")
    actions: Results | None = None
    metadata: dict[str, Any] = Field(description="The site's own status is in statusCode.")
    warning: str | None = None


class Scraped(BaseModel):
    success: Literal[True]
    data: Document


class Refused(BaseModel):
    success: Literal[False]
    code: str
    error: str


def complaints(errors: list[Any]) -> str:
    """Pydantic's errors, each with the option that it is about. No value is repeated that might be a secret."""
    lines = []
    for error in errors[:10]:
        place = ".".join(str(part)[:100] for part in error["loc"] if part != "body")
        if error["type"] == "extra_forbidden":
            lines.append(f"{place} is not supported")
        elif error["type"] in ("literal_error", "union_tag_invalid"):
            lines.append(f"{place}: {error.get('ctx', {}).get('tag', error['input'])!r:.100} is not supported")
        elif error["type"] == "json_invalid":
            lines.append("the body is not JSON")
        else:
            lines.append(f"{place}{': ' * bool(place)}{error['msg'].removeprefix('Value error, ')}")
    return "; ".join(lines)
