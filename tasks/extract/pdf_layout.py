"""A PDF as Markdown. pdf-inspector finds columns, headings and tables, and PDFium's text is the check on its words."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import pdf_inspector

from tasks.extract.conversion import as_literal, printable

_LEAST_KEPT = 0.85  # of a page's letters, in whole words
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")  # Chinese and Japanese have no spaces to go by
_LETTERS = re.compile(r"[^\W_\u3040-\u9fff]{3,}")
_PROSE = re.compile(r"[^\s*|`#<>\[\]\u3000-\u9fff]{3,}")
_ADDRESS = re.compile(r"(\]\([^)\s]*\)|https?://[^\s\]]*)")
_HYPHENATED = re.compile(r"\b(\w+)-\s+(\w+)")
_CODE = re.compile(r"(^```.*?^```|`[^`\n]*`)", re.MULTILINE | re.DOTALL)
_OWN_TAG = re.compile(r"</?(?:u|s|sup|sub)>")
_FOREIGN_TAG = re.compile(r"(?<!\\)<(?!/?(?:s|sup|sub)>)(?=[A-Za-z/!?])")


class PageText(NamedTuple):
    text: str
    running_lines: list[str]  # heads and feet, which are left out


def pdf_markdown(body: bytes, pages: list[PageText]) -> str:
    try:
        laid_out = {page.page: page.markdown for page in pdf_inspector.extract_pages_markdown_bytes(body).pages}
    except ValueError:  # PDFium mends files that it cannot open
        laid_out = {}
    parts = (
        _page_markdown(printable(laid_out.get(number, "")), page) for number, page in enumerate(pages) if page.text
    )
    return "\n\n".join(filter(None, parts))


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text))


def _page_markdown(markdown: str, page: PageText) -> str:
    """A page that loses too many words in its layout is given as plain text."""
    words = _words(page.text)
    markdown = _with_words_mended(markdown, page.text, words)
    lost = Counter(words) - Counter(_words(_OWN_TAG.sub("", markdown)))
    if not markdown.strip() or sum(map(len, lost.elements())) > (1 - _LEAST_KEPT) * sum(map(len, words)):
        markdown = as_literal("\n".join(map(str.strip, page.text.splitlines())))
    else:
        markdown = _escaped(markdown, page.text)
    return _without(page.running_lines, markdown)


def _with_words_mended(markdown: str, text: str, words: list[str]) -> str:
    """pdf-inspector runs the words of a tight line together, and keeps the hyphen at the end of a line."""
    known, with_punctuation, without = set(words), _spacer(text.split()), _spacer(words)

    def whole(parts: re.Match[str]) -> str:
        is_word = "".join(_words(parts[1] + parts[2])) in known and not known.issuperset(parts.groups())
        return parts[1] + parts[2] if is_word else parts[0]

    def mended(piece: str) -> str:
        return _HYPHENATED.sub(whole, _LETTERS.sub(without, _PROSE.sub(with_punctuation, piece)))

    pieces = _ADDRESS.split(markdown)
    pieces[::2] = map(mended, pieces[::2])
    return "".join(pieces)


def _spacer(words: list[str]) -> Callable[[re.Match[str]], str]:
    """Gives a run its spaces back, if it is several of these words in a row."""
    known, joined = set(words), "".join(words)
    numbers = {start: number for number, start in enumerate(itertools.accumulate(map(len, words), initial=0))}

    def spaced(run: re.Match[str]) -> str:
        if run[0] in known or (letters := unicodedata.normalize("NFKC", run[0])) in known:
            return run[0]
        start = -1
        while (start := joined.find(letters, start + 1)) >= 0:
            if start in numbers and (end := start + len(letters)) in numbers:
                return " ".join(words[numbers[start] : numbers[end]])
        return run[0]

    return spaced


def _escaped(markdown: str, text: str) -> str:
    """pdf-inspector writes a page's own tags and asterisks as they are, and its `<u>` is mostly a rule on the page."""
    starred = {token for token in text.split() if "*" in token and token != "*"}
    pieces = _CODE.split(markdown.replace("<u>", "").replace("</u>", ""))
    for number in range(0, len(pieces), 2):
        piece = pieces[number]
        if starred:
            piece = re.sub(r"\S+", lambda token: as_literal(token[0]) if token[0] in starred else token[0], piece)
        pieces[number] = _FOREIGN_TAG.sub(r"\\<", piece)
    return "".join(pieces)


def _without(running_lines: list[str], markdown: str) -> str:
    lines = markdown.strip().split("\n")
    for running in map(_words, running_lines):
        unnumbered = [word for word in running if not word.isdigit()] or running  # pdf-inspector may drop the number
        for end in (0, -1):
            if not lines[end].startswith(("|", "```")) and _words(lines[end]) in (running, unnumbered):
                del lines[end]
                lines = "\n".join(lines).strip().split("\n")
                break
    return "\n".join(lines)
