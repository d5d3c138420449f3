"""Tells whether two bodies say the same."""

import re

from tasks.extract import decoding
from tasks.extract.cleanup import tidy
from tasks.extract.landmarks import main_part
from tasks.extract.markdown import CODE_BLOCKS, to_text
from tasks.extract.markup import parse_shallow
from tasks.extract.xhtml import as_html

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


def gist(body: bytes, content_type: str | None) -> object:
    """Two bodies with equal gists say the same, whatever their markup, tokens and time stamps."""
    essence = decoding.content_type(content_type).essence
    if decoding.is_html(essence, body):
        tree = parse_shallow(as_html(decoding.decode(body, decoding.sniff_charset(body, content_type)), essence))
        tidy(tree)
        title, root = tree.css_first("title"), tree.body and main_part(tree.body)
        pointing = root.css("a[href], img[src]") if root else []
        # A query often holds only a token that changes with each response.
        paths = [(node.attrs.get("href") or node.attrs.get("src") or "").partition("?")[0] for node in pointing]
        code = [timeless(block.text()) for block in root.css(CODE_BLOCKS)] if root else []  # its indentation counts
        return timeless(f"{title.text() if title else ''} {to_text(root)}"), paths, code
    if essence in decoding.PROSE_TYPES:
        return timeless(decoding.decode_text(body, content_type))
    return body


def timeless(text: str) -> str:
    return _STAMP.sub("", _MOMENT.sub("0", text))
