"""The codes of an audit's rows. Users filter on them, so a code is never renamed."""

from enum import StrEnum


class Fault(StrEnum):
    """The gravest come first."""

    BROKEN_LINK = "broken_link"
    BROKEN_CANONICAL = "broken_canonical"
    REDIRECT_LOOP = "redirect_loop"
    REDIRECT_CHAIN = "redirect_chain"
    NOINDEX = "noindex"
    ORPHAN_PAGE = "orphan_page"
    DUPLICATE_PAGE = "duplicate_page"
    MISSING_TITLE = "missing_title"
    DUPLICATE_TITLE = "duplicate_title"
    MISSING_DESCRIPTION = "missing_description"
    DUPLICATE_DESCRIPTION = "duplicate_description"
