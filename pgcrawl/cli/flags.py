"""Flags that several commands share, and the checks on a crawl's flags."""

import getpass
import ipaddress
import math
import re
import sys
from typing import Annotated, Any

import typer

from models.errors import UsageError
from models.options import is_rate
from tasks.policy.requests import complaint
from tasks.policy.seeds import basic_authorization

SCOPES = ("prefix", "host", "subdomains", "any")

CrawlName = Annotated[str, typer.Argument(metavar="NAME", help="The crawl, as `pgcrawl status` lists it.")]
Output = Annotated[
    str | None, typer.Option("--output", "-o", metavar="FILE", help="A .jsonl or .csv file, or - for standard output.")
]
Format = Annotated[str | None, typer.Option("--format", metavar="F", help="jsonl or csv. Default: by the extension.")]
Fields = Annotated[
    str | None,
    typer.Option(
        metavar="A,B", help="The fields to write. Beyond the default ones: seed, parent, headers, html, text, links."
    ),
]


def check_name(name: str | None) -> None:
    if name is not None and not (0 < len(name) <= 100 and name.isprintable()):
        raise UsageError("--name must have 1 to 100 printable characters")


def check_encoding(name: str | None) -> None:
    try:
        b"text".decode(name or "ascii", "replace")
    except (LookupError, UnicodeError):
        raise UsageError(f"--seeds-encoding {name!r} is unknown: write it like utf-8, cp1252 or shift_jis") from None


def header_lines(headers: list[str], auth: str | None) -> list[str]:
    """No message repeats a value, since it may be a secret."""
    for line in headers:
        if not re.fullmatch(r"[A-Za-z0-9_-]+:[ -~]*", line):
            raise UsageError("--header must be one line of ASCII text, like 'Accept-Language: de'")
        if problem := complaint("GET", {line.partition(":")[0]: ""}):
            raise UsageError(f"--header is wrong: {problem}")
    if auth is None:
        return headers
    if ":" not in auth:
        if not sys.stdin.isatty():
            raise UsageError("--auth has no password, and there is no terminal to ask on: write it like user:password")
        auth += ":" + getpass.getpass(f"Password for {auth}: ")
    return [*headers, f"Authorization: {basic_authorization(auth.encode())}"]


def proxies(given: list[str]) -> list[str]:
    urls = [url if "://" in url else f"http://{url}" for url in given]
    for url in urls:
        from tasks.fetch.errors import ProxyFailed
        from tasks.fetch.proxy import parse_proxy

        try:
            parse_proxy(url)
        except ProxyFailed as error:
            raise UsageError(f"--proxy is wrong: {error}") from None
    return urls


def _check_rate(flag: str, rate: str | None) -> None:
    if rate is not None and not is_rate(rate):
        raise UsageError(f"{flag} {rate!r} is not a rate: write it like 5/s, 30/m or 100/h, or 0 for no limit")


def _check_seconds(flag: str, seconds: float | None, most: float) -> None:
    if seconds is not None and not (math.isfinite(seconds) and 0 < seconds <= most):
        raise UsageError(f"{flag} must be more than 0 and at most {most:.0f} seconds")


def _network(text: str) -> str:
    try:
        return str(ipaddress.ip_network(text.partition("%")[0], strict=False))
    except ValueError:
        raise UsageError(f"--allow-network {text!r} is not a network: write it like 10.0.0.0/8") from None


def _rate_for(delay: float) -> str:
    if delay == 0:
        return "0"
    _check_seconds("--delay", delay, 86400)
    return f"{1 / max(delay, 1e-6):.12f}".rstrip("0").rstrip(".") + "/s"


def given_options(delay: float | None, **flags: Any) -> dict[str, Any]:
    """The crawl options that were given, checked and in the form that `crawls` stores."""
    given: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in flags.items()
        if value not in (None, [])
    }
    if delay is not None:
        if "rate_limit" in given:
            raise UsageError("--delay and --rate-limit say the same thing: give only one")
        given["rate_limit"] = _rate_for(delay)
    if given.get("scope", "host") not in SCOPES:
        raise UsageError(f"--scope {given['scope']!r} is unknown: choose from {', '.join(SCOPES)}")
    _check_rate("--rate-limit", given.get("rate_limit"))
    _check_rate("--total-rate-limit", given.get("total_rate_limit"))
    _check_seconds("--timeout", given.get("timeout"), 3600)
    _check_seconds("--max-seconds-per-domain", given.get("max_seconds_per_domain"), 10**9)
    for flag in ("include", "exclude"):
        for glob in given.get(flag, ()):
            if not glob.startswith(("/", "*", "http")):
                raise UsageError(f"--{flag} {glob!r} can match no URL: start it with / for a path, or write '*{glob}*'")
    if (agent := given.get("user_agent")) is not None and not (agent and agent.isascii() and agent.isprintable()):
        raise UsageError("--user-agent must be one line of ASCII text")
    if "allow_networks" in given:
        given["allow_networks"] = tuple(map(_network, given["allow_networks"]))
    return given
