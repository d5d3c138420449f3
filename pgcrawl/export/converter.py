"""Markdown for an export. The converter can take thousands of times a page's size, so it runs within limits."""

import logging

from models.per_process import per_process
from models.settings import get_settings
from pgcrawl.scraping.parsing import start_parsers
from tasks.extract import content
from tasks.system.subprocesses import ProcessFailed

logger = logging.getLogger(__name__)

_HARMLESS_CHARACTERS = 16_000
_CONVERTER_BYTES = 400 * 10**6
_IDLE_SECONDS = 5.0

_converters = per_process(lambda: start_parsers(_CONVERTER_BYTES, _IDLE_SECONDS))


def markdown(html: str, url: str) -> str:
    """Past the limits, the main content as plain text."""
    if len(html) <= _HARMLESS_CHARACTERS:
        return content.markdown(html, url)
    try:
        return _converters().call(content.markdown, html, url, seconds=get_settings().parse_seconds)
    except ProcessFailed as failure:
        logger.warning("The Markdown of %s is plain text, since the converter %s", url, failure)
        return content.read_content(html).text
