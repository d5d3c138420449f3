"""What the crawler reads from an HTML page."""

import re
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser, LexborNode

from tasks.extract import decoding
from tasks.extract.assets import asset_references
from tasks.extract.decoding import ASCII_AS_IT_IS, XML_TYPES, decode, sniff_charset
from tasks.extract.link_labels import Labelled, Outline, labelled_links, nofollow_references, outline
from tasks.extract.markup import parse
from tasks.extract.relations import Target, target_of
from tasks.extract.xhtml import as_html
from tasks.policy.robots import PRODUCT_TOKEN, forbids_following

_MAX_TITLE = 1000
_SOURCE_ATTRIBUTE = re.compile(rb"=(?i:(?<=cite=)|(?<=longdesc=))")  # a search is quickest for a fixed first byte
_IMAGE_SOURCES = ("src", "srcset", "data-src", "data-srcset")
_INVISIBLE = ["script", "style", "template", "noscript"]


class Document(NamedTuple):
    charset: str
    title: str | None
    base: str | None
    references: list[str]  # as written, each once, in the page's order
    refreshes: list[tuple[str, bool]]  # each meta tag's content, and whether it is only for browsers without scripts
    nofollow: bool
    referrer_policy: str  # the meta tags', with commas between them
    images: list[str]  # on request
    texts: list[str]  # on request: the pieces of visible text
    assets: list[str]  # on request
    sitemaps: list[str]  # and feeds
    nofollow_references: list[str]  # on request
    labelled: list[Labelled]  # on request, with the outline
    outline: Outline | None


def read_document(
    body: bytes,
    content_type: str | None,
    with_content: bool = False,
    with_assets: bool = False,
    with_rel: bool = False,
    with_labels: bool = False,
) -> Document:
    charset = sniff_charset(body, content_type)
    essence = decoding.content_type(content_type).essence
    is_plain = charset in ASCII_AS_IT_IS and essence not in XML_TYPES and body.isascii()
    tree = parse(body if is_plain else as_html(decode(body, charset), essence))
    title = next((node.text() for node in tree.tags("title") if not _is_within(node, "svg")), None)
    base = next((node.attrs.get("href") or "" for node in tree.tags("base") if "href" in node.attrs), None)
    refreshes, nofollow, policy = [], False, ""
    for meta in tree.tags("meta"):
        attributes = meta.attributes
        if (attributes.get("http-equiv") or "").lower() == "refresh":
            refreshes.append((attributes.get("content") or "", _is_within(meta, "noscript")))
        elif (name := (attributes.get("name") or "").strip().lower()) in ("robots", PRODUCT_TOKEN):
            nofollow |= forbids_following(attributes.get("content") or "")
        elif name == "referrer":
            policy += f",{attributes.get('content')}"
    related = [(target_of(node.attributes), node) for node in tree.tags("link")]
    references = _references(tree, [node for target, node in related if target is Target.PAGE])
    references = list(dict.fromkeys(references + _sources(tree, body)))
    sitemaps = [href for target, node in related if target is Target.SITEMAP and (href := node.attrs.get("href"))]
    if title is not None:
        title = " ".join(title.split())[:_MAX_TITLE].replace("\0", "")
    assets = asset_references(tree) if with_assets else []
    marked, labelled = nofollow_references(tree) if with_rel else [], labelled_links(tree) if with_labels else []
    images, texts = _content(tree) if with_content else ([], [])
    head = (charset, title, base, references, refreshes, nofollow, policy)
    return Document(*head, images, texts, assets, sitemaps, marked, labelled, outline(tree) if with_labels else None)


def _is_within(node: LexborNode, tag: str) -> bool:
    for _ in range(20):  # a page may nest without end
        if node.parent is None:
            return False
        node = node.parent
        if node.tag == tag:
            return True
    return False


def _sources(tree: LexborHTMLParser, body: bytes) -> list[str]:
    """Of quotations and edits, and long descriptions of images. Few pages have any, and a selector is dear."""
    if not _SOURCE_ATTRIBUTE.search(body):
        return []
    nodes = tree.css(":is(blockquote, q, ins, del)[cite], :is(img, frame, iframe)[longdesc]")
    written = ((node.attrs.get("cite") or node.attrs.get("longdesc") or "").strip() for node in nodes)
    return [one for one in written if one and " " not in one]  # authors often put a name or a sentence there


def _references(tree: LexborHTMLParser, links: list[LexborNode], *, nested: bool = False) -> list[str]:
    """Everything that a person can navigate by, without filling in a form. `links` are the `link`s that count."""
    # A selector is dear, and needed only to keep the page's order among several kinds of tag.
    if all(_is_within(node, "head") for node in links) and not any(map(tree.tags, ("area", "frame", "iframe"))):
        hrefs = [node.attrs.get("href") for node in links]
        hrefs += [node.attrs.get("href") or node.attrs.get("xlink:href") for node in tree.tags("a")]
        return list(filter(None, hrefs))
    found: list[str] = []
    for node in tree.css("a, area, frame, iframe, link"):
        tag, attributes = node.tag, node.attrs
        if tag in ("a", "area"):
            reference = attributes.get("href") or attributes.get("xlink:href")
        elif tag == "link":
            reference = attributes.get("href") if target_of(node.attributes) is Target.PAGE else None
        elif (inline := attributes.get("srcdoc")) and not nested:
            found += _references(parse(inline), [], nested=True)
            continue
        else:
            reference = attributes.get("src")
        if reference:
            found.append(reference)
    return found


def _content(tree: LexborHTMLParser) -> tuple[list[str], list[str]]:
    images = [" ".join(image.attrs.get(name) or "" for name in _IMAGE_SOURCES) for image in tree.tags("img")]
    tree.strip_tags(_INVISIBLE)
    return images, tree.root.text(separator="\0", strip=True).split("\0") if tree.root is not None else []


def visible_text(html: str) -> str:
    tree = parse(html)
    tree.strip_tags(_INVISIBLE)
    return " ".join(tree.body.text(separator=" ").split()) if tree.body is not None else ""
