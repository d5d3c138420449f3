"""Keeps a browser registered that someone else runs, for as long as it answers."""

import contextlib
import time
from collections.abc import Callable
from urllib.parse import urlsplit

import requests

from models.errors import PgcrawlError, UsageError
from models.settings import get_settings
from pgcrawl.browser.node import Registration, describe_node
from tasks.render.driver import Links, run
from tasks.render.interface import NodeLost

_BEAT_SECONDS = 1.0
_PATIENCE = 15.0


def host_of(endpoint: str) -> str:
    with contextlib.suppress(ValueError):
        parts = urlsplit(endpoint)
        if parts.scheme in ("ws", "wss", "http", "https") and parts.hostname and parts.port != 0:
            return parts.hostname
    raise UsageError("--endpoint must be a ws, wss, http or https URL, like ws://browserless:3000?token=SECRET")


async def _protocol_of(endpoint: str) -> str:
    links, problems = Links(_PATIENCE), []
    for protocol in ("cdp", "playwright") if "playwright" not in endpoint.lower() else ("playwright", "cdp"):
        try:
            await (await links.get(endpoint, protocol)).check()
        except NodeLost as loss:
            problems.append(f"as {protocol}: {loss}")
        else:
            return protocol
        finally:
            await links.forget(endpoint)
    raise PgcrawlError(f"no Chromium answers at --endpoint ({'; '.join(problems)})")


def _answers(endpoint: str) -> bool:
    """Any HTTP response will do. A real session could start a browser there, and be paid for."""
    parts = urlsplit(endpoint)
    home = f"{parts.scheme.replace('ws', 'http')}://{parts.netloc.rpartition('@')[2]}/"
    with contextlib.suppress(requests.RequestException), requests.Session() as session:
        session.trust_env = False
        seconds, verify = get_settings().short_lease_seconds / 2, str(get_settings().ca_bundle or "") or True
        session.get(home, timeout=seconds, allow_redirects=False, stream=True, verify=verify).close()
        return True
    return False


def keep_registered(endpoint: str, tabs: int, goes_on: Callable[[], bool], tell: Callable[[str], None]) -> None:
    node = describe_node("outside", host_of(endpoint), run(_protocol_of(endpoint)), tabs)
    registration, was_up, row = Registration(node), None, None
    try:
        while goes_on():
            if is_up := _answers(endpoint):
                row = registration.beat(endpoint, anew=row is not None and row.endpoint is None)
            else:
                registration.withdraw()
            if is_up != was_up:
                state = (
                    f"is registered as {node.name}, with {tabs} tabs" if is_up else "does not answer, and is dropped"
                )
                tell(f"The browser at {host_of(endpoint)} ({node.protocol}) {state}.")
            was_up = is_up
            time.sleep(_BEAT_SECONDS)
    finally:
        registration.withdraw()
