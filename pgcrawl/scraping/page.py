"""What a scrape returns or raises."""

from dataclasses import dataclass, field
from typing import Any

from models.action_results import ActionResults
from models.errors import PgcrawlError
from models.reasons import EXPLANATIONS, Reason
from tasks.extract.problems import PROBLEMS

BUSY, PAUSED = "busy", "paused"
_MEANINGS: dict[str, str] = {
    **{reason.value: meaning for reason, meaning in EXPLANATIONS.items()},
    BUSY: "there is no room for it within the timeout",
    PAUSED: "its domain is paused",
    **PROBLEMS,
    Reason.TIMEOUT: "it did not arrive within the timeout",
    Reason.RENDER_TIMEOUT: "its scripts did not finish, or the awaited element did not appear, within the timeout",
}


@dataclass(frozen=True)
class Page:
    url: str  # after redirects and actions
    status: int
    content_type: str | None
    rendered: bool
    markdown: str = field(repr=False)
    html: str = field(repr=False)  # the whole page, as the browser had it if it was rendered
    content_html: str = field(repr=False)  # what the Markdown is made from
    links: list[str] = field(repr=False)
    metadata: dict[str, Any] = field(repr=False)
    screenshot: bytes | None = field(default=None, repr=False)
    warning: str | None = None
    actions: ActionResults | None = field(default=None, repr=False)


class ScrapeError(PgcrawlError):
    """`reason` is a reason code, busy, paused, or why there is no text, such as not_text or scanned.

    With busy, `retry_after` has the seconds to wait.
    """

    def __init__(self, reason: str, detail: str | None = None, retry_after: float = 0.0) -> None:
        super().__init__(reason, detail, retry_after)
        self.reason, self.detail, self.retry_after = str(reason), detail, retry_after

    def __str__(self) -> str:
        return f"{self.reason}: {_MEANINGS[self.reason]}" + (f" ({self.detail})" if self.detail else "")
