"""What a spider's callbacks and errbacks receive."""

import functools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin

from lxml import etree
from parsel import Selector, SelectorList, css2xpath
from requests.structures import CaseInsensitiveDict

from models.action_results import ActionResults
from tasks.extract import decoding
from tasks.policy import urls
from tasks.spider.request import Callback, Request, requests_for
from tasks.spider.tree import html_selector

Target = str | Selector
_WRAPPER = "pgcrawl-wrapper"


class Headers(CaseInsensitiveDict[str]):
    """Values are text. As in Scrapy, a name may be bytes."""

    def __getitem__(self, name: str | bytes) -> str:
        return super().__getitem__(name.decode("latin-1") if isinstance(name, bytes) else name)

    def getlist(self, name: str | bytes) -> list[str]:
        """Set-Cookie has a value for each time that it was sent. Other repeats are one, joined by commas."""
        return self[name].split("\n") if name in self else []


class Response:
    def __init__(
        self,
        request: Request,
        status: int,
        headers: dict[str, str],
        body: bytes,
        screenshot: bytes | None = None,
        actions: ActionResults | None = None,
    ) -> None:
        self.screenshot, self.actions = screenshot, actions
        self.request, self.url, self.meta = request, actions.url if actions else request.url, request.meta
        self.cb_kwargs = request.cb_kwargs
        self.status, self.headers, self.body = status, Headers(headers), body

    def __repr__(self) -> str:
        return f"<{self.status} {self.url}>"

    @functools.cached_property
    def _essence(self) -> str | None:
        return decoding.content_type(self.headers.get("content-type")).essence

    @functools.cached_property
    def _is_html(self) -> bool:
        """What is served as plain XML keeps its XML tree, even if it is XHTML."""
        return self._essence not in decoding.GENERIC_XML_TYPES and decoding.is_html(self._essence, self.body)

    @functools.cached_property
    def encoding(self) -> str:
        header = self.headers.get("content-type")
        return decoding.sniff_charset(self.body, header) if self._is_html else decoding.text_charset(self.body, header)

    @functools.cached_property
    def text(self) -> str:
        return decoding.decode(self.body, self.encoding)

    def json(self) -> Any:
        try:
            return json.loads(self.text)
        except json.JSONDecodeError as error:
            problem = f"the response, of type {self._essence or 'unknown'}, is not JSON: {error.msg}"
            raise json.JSONDecodeError(problem, error.doc, error.pos) from None

    @functools.cached_property
    def selector(self) -> Selector:
        # Left to guess, parsel takes a page that opens with `<?xml` for XML, in which CSS then matches nothing.
        is_xml = not self._is_html and (self._essence or "").endswith("xml")
        if self._is_html and self.body and self.encoding in decoding.ASCII_AS_IT_IS and self.body.isascii():
            return _with_trailing_content(html_selector(self.body))
        if self._is_html:
            return _with_trailing_content(html_selector(self.text.strip().encode()))
        return Selector(self.text, type="xml") if is_xml else _with_trailing_content(Selector(self.text, type="html"))

    def css(self, query: str) -> SelectorList[Selector]:
        return self.selector.css(query)

    def xpath(self, query: str, **variables: Any) -> SelectorList[Selector]:
        return self.selector.xpath(query, **variables)

    def jmespath(self, query: str, **options: Any) -> SelectorList[Selector]:
        return self._json_selector.jmespath(query, **options)

    @functools.cached_property
    def _json_selector(self) -> Selector:
        return Selector(root=self.json(), type="json")

    @functools.cached_property
    def _base(self) -> urls.Url:
        url = urls.split(self.url)
        assert url is not None
        tags = self.selector.root.getroottree().iter("base") if self._is_html else ()
        stated = next((tag.get("href") for tag in tags if "href" in tag.attrib), None)
        return (stated and urls.Resolver(url).resolve(stated)) or url

    @functools.cached_property
    def _resolver(self) -> urls.Resolver:
        """The worker drops the hash route of a request that is not to be rendered."""
        return urls.RouteResolver(self._base, decoding.query_encoding(self.encoding) if self._is_html else "utf-8")

    def urljoin(self, reference: str) -> str:
        resolved, (_, mark, fragment) = self._resolver.resolve(reference), reference.partition("#")
        return resolved.without_route.href + mark + fragment if resolved else urljoin(self._base.href, reference)

    def follow(self, url: Target, callback: Callback | None = None, **options: Any) -> Request:
        """A request for a relative URL, a selected attribute, or a selected `a` or `link`."""
        if url is None or isinstance(url, SelectorList):
            raise ValueError(f"follow takes one link, and not {'None' if url is None else 'a list: use follow_all'}")
        if (reference := _reference(url)) is None:
            raise ValueError(f"the element has no href: {url!r}")
        if (target := self._resolver.resolve(reference)) is None:
            raise ValueError(f"{reference!r} does not lead to an http or https URL")
        return Request(target.href, callback, **options)

    def follow_all(
        self,
        urls: Iterable[Target] | None = None,
        callback: Callback | None = None,
        *,
        css: str | None = None,
        xpath: str | None = None,
        **options: Any,
    ) -> Iterator[Request]:
        """Links that lead to no web page, like mailto: or an `a` without href, are passed over."""
        if sum(given is not None for given in (urls, css, xpath)) != 1 or isinstance(urls, str):
            raise ValueError("follow_all takes exactly one of a list of links, css= and xpath=")
        links = urls if urls is not None else self._nodes(css) if css is not None else self.xpath(xpath or "")
        targets = self._resolver.resolve_all([one for one in map(_reference, links) if one is not None])
        return requests_for([target.href for target in targets if target], callback, options)

    def _nodes(self, css: str) -> list[Any]:
        """Without a selector around each, which costs more than finding it."""
        if self._is_html and "|" not in css:  # only a selector knows the namespaces that a spider has registered
            return list(_compiled(css)(self.selector.root))
        return [one.root for one in self.css(css)]


def _with_trailing_content(selector: Selector) -> Selector:
    """libxml2 puts what follows `</html>` beside the root, where CSS does not look. A browser adds it to the body."""
    root = selector.root
    for trailing in (pieces := list(root.itersiblings("html"))):
        last = next(root.iterchildren(etree.Element, reversed=True), None)
        if last is not None and last.tag == "body":
            last.append(trailing)
            for wrapper in (trailing, *trailing.findall("body")):
                wrapper.tag = _WRAPPER
        else:
            root.append(trailing)
            trailing.drop_tag()
    if pieces:
        etree.strip_tags(root, _WRAPPER)  # one by one, that would take quadratic time
    return selector


@functools.lru_cache(maxsize=256)
def _compiled(css: str) -> etree.XPath:
    return etree.XPath(css2xpath(css), smart_strings=False)


def _reference(link: Any) -> str | None:
    """Of a text, a selector or an element."""
    if isinstance(node := link.root if isinstance(link, Selector) else link, str):
        return node
    if node.tag not in ("a", "area", "link"):
        raise ValueError(f"<{node.tag}> is not a link: select an `a`, or an attribute like img::attr(src)")
    href: str | None = node.get("href")
    return href


@dataclass(frozen=True)
class Failure:
    """A request that got no usable response. `reason` is a reason code; an error status has `http_error`."""

    request: Request
    reason: str
    detail: str | None
    response: Response | None
