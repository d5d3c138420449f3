"""What a page's actions gave."""

import base64
from dataclasses import dataclass, field
from typing import Any, Self

import orjson


@dataclass(frozen=True)
class ActionResults:
    """Each list is in the order of its actions."""

    url: str  # where the browser was at the end
    screenshots: list[bytes] = field(default_factory=list, repr=False)
    scrapes: list[dict[str, str]] = field(default_factory=list, repr=False)  # each has `url` and `html`
    javascript_returns: list[dict[str, Any]] = field(default_factory=list, repr=False)  # each has `type` and `value`

    def to_json(self) -> bytes:
        return orjson.dumps(vars(self) | {"screenshots": [base64.b64encode(one).decode() for one in self.screenshots]})

    @classmethod
    def from_json(cls, stored: bytes) -> Self:
        values = orjson.loads(stored)
        return cls(**values | {"screenshots": list(map(base64.b64decode, values["screenshots"]))})

    def as_firecrawl(self) -> dict[str, Any]:
        """Firecrawl's first client insists on `pdfs`."""
        pictures = list(map(data_url, self.screenshots))
        return {
            "screenshots": pictures,
            "scrapes": self.scrapes,
            "javascriptReturns": self.javascript_returns,
            "pdfs": [],
        }


def data_url(picture: bytes) -> str:
    kind = "png" if picture.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
