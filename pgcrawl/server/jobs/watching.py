"""The WebSocket on which Firecrawl's watchers get a job's documents as they come."""

import asyncio
import contextlib
import functools
import hmac
from typing import Any

import orjson
from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from models.errors import PgcrawlError
from pgcrawl.server.database_slots import DatabaseSlots
from pgcrawl.server.jobs import job_replies
from pgcrawl.server.jobs.job_routes import BATCHES, CRAWLS, VERSIONS
from pgcrawl.server.jobs.lifetime import JobRefused

_MOST_WATCHERS = 100
_LOOK_SECONDS, _SEND_SECONDS = 0.25, 60.0
_TRY_AGAIN_LATER = 1013  # the clients then poll


def _is_allowed(socket: WebSocket, key: str | None) -> bool:
    """JavaScript can send the key only as a subprotocol. Without one, web pages are refused, which send an Origin."""
    if key is None:
        return "origin" not in socket.headers
    offered = [*socket.scope["subprotocols"], socket.headers.get("authorization", "").partition(" ")[2].strip()]
    return any(hmac.compare_digest(one.encode(), key.encode()) for one in offered)


async def _send(socket: WebSocket, kind: str, **fields: Any) -> None:
    await asyncio.wait_for(socket.send_text(orjson.dumps({"type": kind, **fields}).decode()), _SEND_SECONDS)


async def _follow(socket: WebSocket, job: str, reading: DatabaseSlots) -> None:
    """A client stops at the first status that is final, so that comes only after the last document."""
    sent, is_first = 0, True
    while True:
        reply = await reading.ask(functools.partial(job_replies.status, name=job, skip=sent))
        documents, reply["data"] = reply["data"], []
        if is_first:
            await _send(socket, "catchup", data=reply | {"status": "scraping"})
        for document in documents:
            await _send(socket, "document", data=document)
        sent, is_first = sent + len(documents), False
        if sent < reply["completed"]:
            continue
        if reply["status"] != "scraping":
            return await _send(socket, "done" if reply["status"] == "completed" else "catchup", data=reply)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(socket.receive(), _LOOK_SECONDS)
            return None  # a watcher sends nothing, except that it leaves


def routes(reading: DatabaseSlots, key: str | None) -> APIRouter:
    router, room = APIRouter(), asyncio.Semaphore(_MOST_WATCHERS)

    async def watch(socket: WebSocket, id: str) -> None:
        if not _is_allowed(socket, key):
            return await socket.close()
        await socket.accept(next(iter(socket.scope["subprotocols"]), None))
        with contextlib.suppress(WebSocketDisconnect, TimeoutError, RuntimeError):  # it has left, or does not read
            if room.locked():
                return await socket.close(_TRY_AGAIN_LATER)
            try:
                async with room:
                    await _follow(socket, id, reading)
            except JobRefused as error:
                await _send(socket, "error", error=str(error))
            except PgcrawlError:
                return await socket.close(_TRY_AGAIN_LATER)
            await socket.close()
        return None

    for path in (f"{version}{kind}/{{id}}" for version in VERSIONS for kind in (CRAWLS, BATCHES)):
        router.websocket(path)(watch)
    return router
