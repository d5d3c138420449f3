"""A page's main content, without the navigation around it: as text, as Markdown, and for telling what changed."""

import contextlib
import re
from collections.abc import Callable, Container
from typing import NamedTuple

import ada_url
from selectolax.lexbor import LexborHTMLParser, LexborNode

from tasks.extract import decoding
from tasks.extract.markup import parse, parse_shallow
from tasks.extract.xhtml import as_html

PROSE_TYPES = ("text/plain", "text/markdown")
_INVISIBLE = "script, style, template, noscript"
_NEVER_CONTENT = (
    f"{_INVISIBLE}, svg, button, select, dialog, a.headerlink, a.hash-link, .linenos,"
    "[hidden]:not([role=tabpanel], [role=region], [hidden=until-found])"
)
_ACCORDION_BUTTONS = ":is(h1, h2, h3, h4, h5, h6, dt, summary, [role=heading]) > button"
_FURNITURE = (
    "nav, [role=navigation], [role=banner], [role=contentinfo], [role=search], [role=complementary], .navheader,"
    ".navfooter, .navbar, .breadcrumb, .breadcrumbs, .skip-link, .cookie-banner, #cookie-banner"
)
# Inside the main content or an article, these hold its heading, notes and byline.
_FURNITURE_OF_BODY = (
    ":is(header, footer, aside, #header, #footer, .footer, #sidebar, .sidebar, #nav, #menu):not(article *, section *)"
)
_CODE_BLOCKS = "pre:not(pre *)"
_LANDMARKS, _MOST = "h1, main, article", 0.9
_BLOCKS = "p, div, li, dt, dd, td, th, br, pre, h1, h2, h3, h4, h5, h6, section, blockquote, caption, figcaption"
_MOMENT = re.compile(
    r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
    r"(?:(?:[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}|[0-9]{1,2} [A-Z][a-z]+ [0-9]{4}"
    r"|[A-Z][a-z]+ [0-9]{1,2}(?:,? [0-9]{4})?)(?:T|,? (?:at )?))?"
    # A round time, like 09:30:00, is an appointment and not the clock's.
    r"(?<![0-9:])[0-9]{1,2}:(?![0-9][05]:00(?![.,][0-9]))[0-9]{2}:[0-9]{2}(?:[.,][0-9]+)?(?: [AP]M)?"
    r"|\b(?:[0-9]+|an?) (?:second|minute|hour|day|week|month|year)s? ago\b"
)
_STAMP = re.compile(
    r"\b(?:last (?:updated|modified|built)(?: on| at| in)?:? |(?:generated|rendered)(?: on| at|:) "
    r"|(?:generated|rendered) (?=[0-9]+[-/:][0-9]+[-/:]))"
    r"(?:[a-z]{3,9}\.?,? ){0,2}[0-9][0-9:./TZ+-]*(?:,? (?:[a-z]{3,9},? )?[0-9][0-9:./]*){0,3}"
    r"|\b(?:generated|rendered) in [0-9.]+ ?(?:m?s|secs?|(?:milli)?seconds?)\b",
    re.IGNORECASE,
)


class Choice(NamedTuple):
    """Which part of a page is wanted. Selectors win over `main_only`."""

    main_only: bool = True
    select: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()
    without_inline_images: bool = True


class Content(NamedTuple):
    text: str
    canonical: str | None  # as written


def _remove(root: LexborNode, selector: str, *, spare: Callable[[LexborNode], object] = lambda _: False) -> None:
    # Innermost first, so that no node is touched after its ancestor is freed.
    for node in reversed(list({node.mem_id: node for node in root.css(selector)}.values())):
        if node.mem_id != root.mem_id and not spare(node):
            node.decompose(recursive=False)


def _prose_length(node: LexborNode) -> int:
    return len(node.text(strip=True)) - sum(len(link.text(strip=True)) for link in node.css("a"))


def _open_accordions(body: LexborNode) -> None:
    """A question in a button, and its hidden answer, are content."""
    for button in body.css(_ACCORDION_BUTTONS):
        answer = button.parent and button.parent.next
        while answer and not answer.is_element_node:
            answer = answer.next
        if answer and "hidden" in answer.attrs:
            del answer.attrs["hidden"]
        if "aria-expanded" in button.attrs or not (button.prev or button.next):
            button.unwrap()


def _main(tree: LexborHTMLParser) -> LexborNode | None:
    if (body := tree.body) is None:
        return None
    _open_accordions(body)
    _remove(body, _NEVER_CONTENT)
    for selector in ("main", "[role=main]", "article"):
        found = body.css(selector)
        is_most = len(found) == 1 and (selector != "article" or 2 * len(found[0].text()) > len(body.text()))
        if is_most and found[0].text(strip=True):
            _remove(found[0], _FURNITURE, spare=lambda node: node.css_first("h1"))
            return found[0]
    _remove(body, _FURNITURE, spare=lambda node: node.css_first(_LANDMARKS))
    prose = _prose_length(body)

    def is_content(node: LexborNode) -> bool:
        """A class like `sidebar` may only describe the layout of a wrapper."""
        is_wrapper = node.tag not in ("header", "footer", "aside") and _prose_length(node) > _MOST * prose
        return is_wrapper or node.css_first(_LANDMARKS) is not None

    _remove(body, _FURNITURE_OF_BODY, spare=is_content)
    return body


def _text(root: LexborNode | None) -> str:
    if root is None:
        return ""
    for block in root.css(_BLOCKS):
        block.insert_before(" ")
        block.insert_after(" ")
    return " ".join(root.text().replace("\0", "").split())


def read_content(html: str) -> Content:
    tree = parse_shallow(html)
    canonical = tree.css_first("head link[rel~=canonical i][href]")
    stated = canonical.attrs.get("href") if canonical else None
    return Content(_text(_main(tree)), stated)


def _free_code_blocks(root: LexborNode) -> None:
    """A Markdown cell has one line. So a table with a code block becomes its cells in a row, less any line numbers."""
    for table in root.css("table:not(table *)"):
        if any("\n" in block.text().strip() for block in table.css(_CODE_BLOCKS)):
            _remove(table, "td", spare=lambda cell: not _is_gutter(cell))
            for cell in table.css("td, th, caption"):
                cell.insert_after(LexborHTMLParser("<p>").css("p")[0])
            for part in table.css("table, thead, tbody, tfoot, tr, td, th, caption"):  # it finds itself too
                part.unwrap(delete_empty=True)


def _is_gutter(cell: LexborNode) -> bool:
    numbers = cell.text().split()
    return len(numbers) > 1 and numbers == [str(number) for number in range(1, len(numbers) + 1)]


def _chosen(tree: LexborHTMLParser, choice: Choice) -> LexborNode | None:
    if (body := tree.body) is None:
        return None
    if choice.remove:
        _remove(body, ", ".join(choice.remove))
    if choice.without_inline_images:
        for image in body.css("img[src^='data:' i]"):
            image.attrs["src"] = "data:,"
    if choice.main_only and not choice.select:
        return _main(tree)
    _remove(body, _INVISIBLE)
    if not choice.select:
        return body
    matches = {node.mem_id: node for node in tree.css(", ".join(choice.select))}
    outermost = [node for node in matches.values() if not _is_inside(node, matches)]
    return parse("<body>" + "".join(f"<div>{node.html}</div>" for node in outermost)).body


def _is_inside(node: LexborNode, others: Container[int]) -> bool:
    while (parent := node.parent) is not None:
        if (node := parent).mem_id in others:
            return True
    return False


def _base(tree: LexborHTMLParser, url: str) -> str:
    from tasks.policy.urls import Resolver, normalise

    if (base := tree.css_first("base[href]")) and (own := normalise(url)):
        return (Resolver(own).resolve(base.attrs.get("href") or "") or own).href
    return url


def markdown(html: str, url: str) -> str:
    tree = parse_shallow(html)
    base = _base(tree, url)
    return "" if (root := _main(tree)) is None else _markdown(root, base)


def markdown_and_html(html: str, url: str, choice: Choice) -> tuple[str, str]:
    """Of the chosen part, both with absolute links."""
    tree = parse_shallow(html)
    base = _base(tree, url)
    if (root := _chosen(tree, choice)) is None:
        return "", ""
    for node in root.css("a[href], img[src]"):
        name = "href" if node.tag == "a" else "src"
        with contextlib.suppress(ValueError):
            node.attrs[name] = ada_url.join_url(base, node.attrs.get(name) or "")
    chosen = root.html or ""
    return _markdown(root, base), chosen


def _markdown(root: LexborNode, url: str) -> str:
    from html_to_markdown import ConversionError, ConversionOptions, PreprocessingOptions, convert

    for block in root.css(_CODE_BLOCKS):
        for line_break in block.css("br"):
            line_break.replace_with("\n")
        # A link or emphasis in a code block would become part of the code.
        for inline in block.css("a, b, i, em, strong, sub, sup"):
            inline.unwrap()
    _free_code_blocks(root)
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
        tree = parse_shallow(as_html(decoding.decode(body, decoding.sniff_charset(body, content_type)), essence))
        title, root = tree.css_first("title"), _main(tree)
        pointing = root.css("a[href], img[src]") if root else []
        # A query often holds only a token that changes with each response.
        paths = [(node.attrs.get("href") or node.attrs.get("src") or "").partition("?")[0] for node in pointing]
        code = [timeless(block.text()) for block in root.css(_CODE_BLOCKS)] if root else []  # its indentation counts
        return timeless(f"{title.text() if title else ''} {_text(root)}"), paths, code
    if essence in PROSE_TYPES:
        return timeless(decoding.decode_text(body, content_type))
    return body


def timeless(text: str) -> str:
    return _STAMP.sub("", _MOMENT.sub("0", text))
