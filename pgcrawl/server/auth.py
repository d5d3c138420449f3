"""What a request passes before any work is done on it: the key, the size limit, and a free slot."""

import asyncio
import contextlib
import functools
import hmac
import math
from collections.abc import Collection

import orjson
from starlette.datastructures import URL, Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pgcrawl.server.scrape_slots import ScrapeSlots
from tasks.fetch.allowance import ByteBudget, Hold
from tasks.policy.urls import is_loopback
from tasks.system import clock
from tasks.telemetry.counts import recorder

MAX_REQUEST_BYTES, MAX_LIST_BYTES = 64 * 1024, 8 * 1024**2
_LIST_PATHS = ("/api/seeds", "/api/crawls", "/v2/batch/scrape", "/v1/batch/scrape")  # they take many URLs
SCRAPE_PATHS, MAP_PATHS = ("/v2/scrape", "/v1/scrape"), ("/v2/map", "/v1/map")
_READ_SECONDS, _WRITE_SECONDS = 10.0, 60.0
CLIENT_LEFT = 499  # nginx's status for it. It is only counted, since nobody is there to read it
_OUTCOMES = {200: "ok", 408: "failed", CLIENT_LEFT: "abandoned", 500: "failed", 503: "busy"}
_PIECE = 64 * 1024
_BODIES_IN_MEMORY = 8 * 10**6  # each takes several times its size on its way to JSON


def refusal(status: int, code: str, error: str, retry_after: float = 1.0) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": str(math.ceil(retry_after))}}.get(status)
    body = orjson.dumps({"success": False, "code": code, "error": error.encode(errors="replace").decode()})
    return Response(body, status, headers, "application/json")


class AccessControl:
    def __init__(self, app: ASGIApp, key: str | None, slots: int, open_paths: Collection[str]) -> None:
        self._app, self._key, self._slots, self._open_paths = app, key, ScrapeSlots(slots), open_paths
        self._memory = ByteBudget(_BODIES_IN_MEMORY)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or (scope["path"] in self._open_paths and scope["method"] != "POST"):
            return await self._app(scope, receive, send)
        if stop := self._check(scope):
            return await stop(scope, receive, send)
        if scope["method"] != "POST":
            return await self._app(scope, receive, send)
        body = await _read(receive, MAX_LIST_BYTES if scope["path"] in _LIST_PATHS else MAX_REQUEST_BYTES)
        if isinstance(body, Response):
            return await body(scope, receive, send)

        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            """After the body, the only message is that the client has hung up."""
            return unread.pop() if unread else await receive()

        if scope["path"] not in SCRAPE_PATHS + MAP_PATHS:  # a crawl can be paused however busy the slots are
            return await self._app(scope, replay, send)
        if not self._slots.take(clock.now()):
            with recorder() as batch:
                batch.add("scrapes:busy")
            return await refusal(503, "no_slot", "all slots are busy")(scope, receive, send)
        return await self._in_slot(scope, replay, send)

    def _check(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if self._key is not None:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(token.strip().encode(), self._key.encode()):
                return refusal(401, "unauthorized", "send PGCRAWL_API_KEY as `Authorization: Bearer KEY`")
        elif not _is_from_this_machine(headers.get("host", "localhost")):
            return refusal(403, "forbidden", "without PGCRAWL_API_KEY, only programs on this machine are served")
        if scope["method"] == "POST" and not headers.get("content-type", "").lower().startswith("application/json"):
            return refusal(415, "bad_request", "send JSON, with `Content-Type: application/json`")
        return None

    async def _in_slot(self, scope: Scope, replay: Receive, send: Send) -> None:
        """The slot is held until the answer has left, so a client that does not read cannot pile answers up."""

        async def send_in_pieces(message: Message) -> None:
            if status := message.get("status"):
                with recorder() as batch:
                    batch.add(f"scrapes:{_OUTCOMES.get(status, 'refused')}")
                    if scope["path"] in SCRAPE_PATHS:  # a map takes many requests' time
                        batch.observe("scrape_seconds", clock.now() - began)
            if len(data := message.get("body", b"")) <= _PIECE:
                return await send(message)
            with contextlib.suppress(TimeoutError):  # the server then hangs up
                async with asyncio.timeout(_WRITE_SECONDS):
                    for start in range(0, len(data), _PIECE):
                        more = start + _PIECE < len(data)
                        await send({"type": message["type"], "body": data[start : start + _PIECE], "more_body": more})
            return None

        hold, began = Hold(self._memory), clock.now()
        try:
            await self._app({**scope, "hold": hold}, replay, send_in_pieces)
        finally:
            hold.release()
            self._slots.give_back(clock.now() - began)


@functools.lru_cache(maxsize=16)
def _is_from_this_machine(host: str) -> bool:
    """A web page that the operator visits can reach loopback too, under a host name of its own."""
    with contextlib.suppress(ValueError):
        return is_loopback(URL(f"//{host}").hostname or "")
    return False


async def _read(receive: Receive, most: int) -> bytes | Response:
    body = bytearray()
    message: Message = {"more_body": True}
    try:
        async with asyncio.timeout(_READ_SECONDS):
            while message.get("more_body"):
                body += (message := await receive()).get("body", b"")
                if len(body) > most:
                    return refusal(413, "bad_request", f"a request may have at most {most:,} bytes")
    except TimeoutError:
        stop = refusal(408, "bad_request", "the request did not arrive in time")
        stop.headers["Connection"] = "close"
        return stop
    return bytes(body)
