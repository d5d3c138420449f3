"""What the converters of documents give."""

import re
from typing import NamedTuple

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0e-\x1f\x7f\ud800-\udfff\ufffe\uffff]")
_MARKUP = re.compile(r"[\\`*\[<|~]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)|^[#>]|^[-=](?=[-= ]*$)", re.MULTILINE)


class Converted(NamedTuple):
    text: str
    markdown: str | None  # if it was asked for
    properties: dict[str, str]  # title, description, author, published and language, as the file has them
    problem: str | None = None


class Unreadable(Exception):
    """Its text is a code from `problems`."""


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("", text)


def as_literal(text: str) -> str:
    """Plain text as Markdown that shows the same."""
    return _MARKUP.sub(r"\\\g<0>", text)
