"""Turns a paragraph of raw text and marks into Markdown, and escapes only what a reader would take for markup.

The marks are lone surrogates, which no decoded page has. So a page's own text is never taken for one.
"""

import re

BREAK, STRONG, END_STRONG, EMPHASIS, END_EMPHASIS, STRUCK, END_STRUCK = map(chr, range(0xD800, 0xD807))
# A link is LINK, its text, TARGET, its address, END. CODE and VERBATIM also run up to END.
LINK, TARGET, CODE, VERBATIM, END = map(chr, range(0xD807, 0xD80C))

_DELIMITERS = {STRONG: "**", END_STRONG: "**", EMPHASIS: "*", END_EMPHASIS: "*", STRUCK: "~~", END_STRUCK: "~~"}
_OPENERS, _CLOSERS = STRONG + EMPHASIS + STRUCK, END_STRONG + END_EMPHASIS + END_STRUCK
# Patterns that begin with one set of characters are several times as fast to search for.
_RUN = re.compile(f"[{_OPENERS}{_CLOSERS}][{_OPENERS}{_CLOSERS}]*")
_TOUCHING = re.compile(rf"[{_OPENERS}{_CLOSERS}](?:[{_OPENERS}{_CLOSERS}]|(?<=\w[{_OPENERS}])|(?<=[{_CLOSERS}])\w)")
_SEAM = re.compile(f"{END_STRONG}{STRONG}|{END_EMPHASIS}{EMPHASIS}|{END_STRUCK}{STRUCK}")
_CODE_SEAM = re.compile(f"{CODE}[^{END}]*+(?:{END}{CODE}[^{END}]*+)+")
_STOP_BEFORE_WORD = re.compile(rf"([:.,;!?\u3002\uff0c\uff1a])(?<=\w.)([{_CLOSERS}]+)(?=[^\W_])")
_CANDIDATE = re.compile(
    rf"[_*\\`\[\]<&~!{STRONG}-{VERBATIM}](?:(?<=[{TARGET}{CODE}{VERBATIM}])[^{END}]*+{END}|(?<=_)_+|(?<=\*)\*+|)"
)
_ENTITY = re.compile(r"&(?=#?[0-9A-Za-z]{1,32};)")
_TAG = re.compile(r"<(?:[A-Za-z/!?]|[^\s<>@]{1,64}@)")
_BLOCK_START = re.compile(r"[0-9]{1,9}(?=[.)](?: |$))|(?=#{1,6}(?: |$)|>|[-+*](?: |$)|[-=:| ]+$)")
_BACKTICKS = re.compile("`+")
_BALANCED = re.compile(r"[^()]*+(?:\([^()]*+\)[^()]*+)*+")
_UNSAFE_IN_ADDRESS = re.compile(r"[\x00-\x20\x7f<>()\\&`]|\s")
_ENCODED = re.compile(r"[\x00-\x20\x7f<>`]|\s")


def fence(code: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, _BACKTICKS.findall(code)), default=0))


def address(url: str) -> str:
    if not _UNSAFE_IN_ADDRESS.search(url):
        return url
    url = _ENCODED.sub(lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), url)
    url = _ENTITY.sub(r"\\&", url.replace("\\", "\\\\"))
    return url if _BALANCED.fullmatch(url) else url.replace("(", r"\(").replace(")", r"\)")


def _is_punctuation(character: str) -> bool:
    return character not in (" ", BREAK, "") and not character.isalnum()


def _without_unreadable_emphasis(text: str) -> str:
    """Markdown cannot say all emphasis: `a**(b)**` would show its stars. Such text stays plain."""
    count = 1
    while count:
        text, count = _SEAM.subn("", text)
    text = _STOP_BEFORE_WORD.sub(r"\2\1", text)
    opened: dict[str, int] = {}
    unreadable = set()
    for run in _RUN.finditer(text):
        (start, end), marks = run.span(), run[0]
        before, after = text[start - 1 : start], text[end : end + 1]
        # Where marks meet, or lie within a word, a reader may pair them in another way.
        is_unclear = len(marks) > 1 and (
            (marks[0] in _CLOSERS) != (marks[-1] in _CLOSERS) or (before.isalnum() and after.isalnum())
        )
        for at, mark in enumerate(marks, start):
            inner, outer = (after, before) if mark in _OPENERS else (before, after)
            is_bad = (_is_punctuation(inner) or (len(marks) > 1 and (STRUCK in marks or END_STRUCK in marks))) and (
                outer.isalnum()
            )
            if mark in _OPENERS:
                opened[mark] = at
                is_bad = is_bad or is_unclear or (len(opened) > 1 and at == start and before not in (" ", BREAK, ""))
                unreadable.update([at] if is_bad else [])
            else:
                opener = opened.pop(chr(ord(mark) - 1), at)
                unreadable.update([opener, at] if is_bad or opener in unreadable else [])
    if not unreadable:
        return text
    return "".join(character for at, character in enumerate(text) if at not in unreadable)


def _code_span(code: str) -> str:
    if "`" not in code:
        return f"`{code}`"
    ticks = fence(code, 1)
    return f"{ticks} {code} {ticks}"


def inline(text: str, *, is_label: bool = False) -> str:
    """`text` has single spaces. A label is the text of an image."""
    if not _CANDIDATE.search(text):
        return text
    kinds = (STRONG in text) + (EMPHASIS in text) + (STRUCK in text)
    if kinds > 1 or (kinds and _TOUCHING.search(text)):
        text = _without_unreadable_emphasis(text)
    if END + CODE in text:
        text = _CODE_SEAM.sub(lambda found: found[0].replace(END + CODE, ""), text)
    in_link = is_label

    def write(found: re.Match[str]) -> str:
        nonlocal in_link
        token = found[0]
        first = token[0]
        if first == LINK:
            in_link = True
            return "["
        if first == TARGET:
            in_link = False
            return f"]({token[1:-1]})"
        if first == CODE:
            return _code_span(token[1:-1])
        if first == VERBATIM:
            return token[1:-1]
        if first in _DELIMITERS:
            return _DELIMITERS[first]
        is_markup = (in_link and first in "[]") or _is_markup(text, *found.span(), is_label)
        return "\\" + "\\".join(token) if is_markup else token

    return _CANDIDATE.sub(write, text)


def _is_markup(text: str, start: int, end: int, is_label: bool) -> bool:
    before, character, after = text[start - 1 : start], text[start], text[end : end + 1]
    match character:
        case "_" | "*":
            is_in_word = character == "_" and before.isalnum() and after.isalnum()
            return not (is_in_word or before == after == " ")
        case "\\":
            return not (after.isalnum() or after == " " or not (after or is_label))
        case "[":  # a link's definition
            return start < 3 and not text[:start].strip(f" {BREAK}") and "]:" in text
        case "]":
            return after == "("
        case "!":
            return after == LINK
        case "<":
            return _TAG.match(text, start) is not None
        case "&":
            return _ENTITY.match(text, start) is not None
        case "~":
            return bool({before, after} & {"~", STRUCK, END_STRUCK})
    return character == "`"


def line(text: str) -> str:
    """Keeps a line from starting a heading, a list, a quotation or a rule."""
    if text[:1].isalpha() or (found := _BLOCK_START.match(text)) is None:
        return text
    return f"{found[0]}\\{text[found.end() :]}"
