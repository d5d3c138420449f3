"""The documents that a tab shows: the page that was fetched, and those that its actions lead to."""

import orjson

from models.reasons import Reason
from tasks.extract import decoding, sniffing
from tasks.extract.xhtml import as_html
from tasks.policy.referrers import page_policy
from tasks.policy.urls import Url
from tasks.render.interface import Answer, Arrival, SubRequest, Unreachable

_MOST_PER_ACTION = 20
_FOR_THE_BROWSER = ("set-cookie", "refresh")


def as_document(body: bytes, headers: dict[str, str]) -> tuple[Answer, str] | None:
    """What the browser gets of a response, and its charset. None if it is no web page."""
    essence = decoding.content_type(header := headers.get("content-type")).essence
    # A browser would store a file that is called HTML as garbled text.
    if not decoding.is_html(essence, body) or sniffing.kind_of(body, header) is not sniffing.Kind.HTML:
        return None
    charset = decoding.sniff_charset(body, header)
    if essence in decoding.XML_TYPES:
        body, charset = as_html(decoding.decode(body, charset), essence).encode(errors="replace"), "utf-8"
    policy = page_policy(headers.get("referrer-policy", ""))
    return Answer(200, {"content-type": f"text/html; charset={charset}", "referrer-policy": policy}, body), charset


class Navigation:
    """Where a tab has gone since the page that was fetched."""

    def __init__(self, url: Url) -> None:
        self.url = url  # of the document that it shows, or of the file
        self.answer: Answer | None = None  # the last one. It has a body only if it is a file
        self.is_at_file = False  # which the browser does not get
        self.problem: Unreachable | None = None
        self.count = 0  # since the action began
        self._shows_redirect = False
        self._redirected: SubRequest | None = None

    @property
    def is_redirecting(self) -> bool:
        return self._redirected is not None

    def begin(self, asked: SubRequest) -> SubRequest:
        """What to send for it. Raises Unreachable."""
        hop, self._redirected, self.count = self._redirected, None, self.count + 1
        if self.count > _MOST_PER_ACTION:
            raise Unreachable(asked.url, Reason.TOO_MANY_REDIRECTS)
        if hop is None or hop.url.without_route != asked.url:
            return asked
        headers = {name: value for name, value in hop.headers.items() if name != "cookie"}
        cookies = {name: value for name, value in asked.headers.items() if name == "cookie"}
        return hop._replace(url=asked.url, headers=headers | cookies)

    def arrive(self, url: Url, arrival: Arrival) -> Answer | None:
        """What the browser gets. None leaves it where it is."""
        answer = arrival.answer
        passed_on = {name: answer.headers[name] for name in _FOR_THE_BROWSER if name in answer.headers}
        if arrival.onward:
            # Playwright would let the browser follow a real redirect unseen, and so into its dead end.
            self._redirected, target = arrival.onward, orjson.dumps(arrival.onward.url.href).replace(b"<", b"\\x3c")
            self._shows_redirect, headers = True, passed_on | {"content-type": "text/html; charset=utf-8"}
            return Answer(200, headers, b"<script>location.replace(%b)</script>" % target)
        if answer.status in (204, 205) and not self._shows_redirect:
            return Answer(204, passed_on, b"")
        document = as_document(answer.body, answer.headers) if answer.body else None
        headers = {name: value for name, value in answer.headers.items() if name not in ("refresh", "link", "location")}
        self.url, self.is_at_file, self._shows_redirect = url, document is None, False
        self.answer = Answer(answer.status, headers, b"" if document else answer.body)
        return document[0]._replace(headers=document[0].headers | passed_on) if document else None
