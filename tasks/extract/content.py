"""A page's main content, without the navigation around it: as text, as Markdown, and for telling what changed."""

import re
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser, LexborNode

from tasks.extract import decoding

PROSE_TYPES = ("text/plain", "text/markdown")
_NEVER_CONTENT = (
    "script, style, template, noscript, svg, button, select, dialog, a.headerlink, a.hash-link, .linenos,"
    "[hidden]:not([role=tabpanel], [hidden=until-found])"
)
_FURNITURE = (
    "nav, [role=navigation], [role=banner], [role=contentinfo], [role=search], [role=complementary], .navheader,"
    ".navfooter, .navbar, .breadcrumb, .breadcrumbs, .skip-link, .cookie-banner, #cookie-banner"
)
# Inside the main content, these hold its heading, notes and byline.
_FURNITURE_OF_BODY = "header, footer, aside, #header, #footer, .footer, #sidebar, .sidebar, #nav, #menu"
_BLOCKS = "p, div, li, dt, dd, td, th, br, pre, h1, h2, h3, h4, h5, h6, section, blockquote, caption, figcaption"
_MOMENT = re.compile(
    r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
    r"(?:(?:[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}|[0-9]{1,2} [A-Z][a-z]+ [0-9]{4}"
    r"|[A-Z][a-z]+ [0-9]{1,2}(?:,? [0-9]{4})?)(?:T|,? (?:at )?))?"
    r"(?<![0-9:])[0-9]{1,2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]+)?(?: [AP]M)?"
)
_STAMP = re.compile(
    r"\b(?:last (?:updated|modified|built)|generated|rendered)(?: on| at| in)?:? "
    r"(?:[a-z]{3,9}\.?,? ){0,2}[0-9][0-9:./TZ+-]*(?:,? (?:[a-z]{3,9},? )?[0-9][0-9:./]*){0,3}",
    re.IGNORECASE,
)


class Content(NamedTuple):
    text: str
    canonical: str | None  # as written


def _remove(root: LexborNode, selector: str, *, spare: str | None = None) -> None:
    # Innermost first, so that no node is touched after its ancestor is freed.
    for node in reversed(list({node.mem_id: node for node in root.css(selector)}.values())):
        if node.mem_id != root.mem_id and not (spare and node.css_first(spare)):
            node.decompose(recursive=False)


def _main(tree: LexborHTMLParser) -> LexborNode | None:
    if (body := tree.body) is None:
        return None
    _remove(body, _NEVER_CONTENT)
    for selector in ("main", "[role=main]", "article"):
        found = body.css(selector)
        is_most = len(found) == 1 and (selector != "article" or 2 * len(found[0].text()) > len(body.text()))
        if is_most and found[0].text(strip=True):
            _remove(found[0], _FURNITURE, spare="h1")
            return found[0]
    _remove(body, f"{_FURNITURE}, {_FURNITURE_OF_BODY}", spare="h1, main, article")
    return body


def _text(root: LexborNode | None) -> str:
    if root is None:
        return ""
    for block in root.css(_BLOCKS):
        block.insert_before(" ")
        block.insert_after(" ")
    return " ".join(root.text().replace("\0", "").split())


def read_content(html: str) -> Content:
    tree = LexborHTMLParser(html)
    canonical = tree.css_first("head link[rel~=canonical i][href]")
    stated = canonical.attrs.get("href") if canonical else None
    return Content(_text(_main(tree)), stated)


def markdown(html: str, url: str) -> str:
    from html_to_markdown import ConversionError, ConversionOptions, PreprocessingOptions, convert

    from tasks.policy.urls import Resolver, normalise

    tree = LexborHTMLParser(html)
    if (base := tree.css_first("base[href]")) and (own := normalise(url)):
        url = (Resolver(own).resolve(base.attrs.get("href") or "") or own).href
    if (root := _main(tree)) is None:
        return ""
    for block in root.css("pre"):
        for line_break in block.css("br"):
            line_break.replace_with("\n")
        # A link or emphasis in a code block would become part of the code.
        for inline in block.css("a, b, i, em, strong, sub, sup"):
            inline.unwrap()
    options = ConversionOptions(
        extract_metadata=False, base_url=url, compact_tables=True, preprocessing=PreprocessingOptions(enabled=False)
    )
    try:
        converted = convert(root.html or "", options)
    except ConversionError:
        return _text(root)
    # The converter drops what is nested too deeply.
    is_cut = any("depth" in str(warning.kind).lower() for warning in converted.warnings)
    return _text(root) if is_cut else (converted.content or "").strip()


def gist(body: bytes, content_type: str | None) -> object:
    """Two bodies with equal gists say the same, whatever their markup, tokens and time stamps."""
    essence = decoding.content_type(content_type).essence
    if decoding.is_html(essence, body):
        tree = LexborHTMLParser(decoding.decode(body, decoding.sniff_charset(body, content_type)))
        title, root = tree.css_first("title"), _main(tree)
        pointing = root.css("a[href], img[src]") if root else []
        # A query often holds only a token that changes with each response.
        paths = [(node.attrs.get("href") or node.attrs.get("src") or "").partition("?")[0] for node in pointing]
        return _timeless(f"{title.text() if title else ''} {_text(root)}"), paths
    if essence in PROSE_TYPES:
        return _timeless(decoding.decode(body, decoding.text_charset(body, content_type)))
    return body


def _timeless(text: str) -> str:
    return _STAMP.sub("", _MOMENT.sub("", text))
