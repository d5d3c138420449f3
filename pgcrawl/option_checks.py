"""Checks the options that a person gives a crawl, and puts them in the form that `crawls` stores."""

import ipaddress
import math
import re
from collections.abc import Iterable
from typing import Any

from models.errors import UsageError
from models.options import CrawlOptions, duration, is_rate
from tasks.policy.actions import checked_actions, is_selector
from tasks.policy.identity import TRACKING_PARAMETERS
from tasks.policy.rendering import MAX_SCROLLS, MODES
from tasks.policy.requests import complaint
from tasks.policy.seeds import basic_authorization

SCOPES = ("prefix", "host", "subdomains", "any")
# Each flag of `crawl` that sets an option, by what it takes.
RANGES = {
    "max_depth": (0, 2**31 - 1),
    "max_pages": (1, 2**63 - 1),
    "max_pages_per_domain": (1, 2**63 - 1),
    "concurrency": (1, 256),
    "total_concurrency": (1, 2**31 - 1),
    "address_concurrency": (1, 2**31 - 1),
    "retries": (0, 100),
    "max_bytes": (1, 500_000_000),
    "scroll": (0, MAX_SCROLLS),
}
_SWITCHES = (
    "sitemaps",
    "ignore_tracking",
    "allow_traps",
    "ignore_robots",
    "follow_unsafe",
    "obey_nofollow",
    "check_links",
    "assets",
    "screenshot",
    "load_media",
)
_LISTS = ("include", "exclude", "ignore_param", "allow_network", "header", "proxy")
_TEXTS = (
    "scope",
    "rate_limit",
    "total_rate_limit",
    "address_rate_limit",
    "user_agent",
    "auth",
    "recrawl",
    "render",
    "wait_for",
)
_MOST_SECONDS = {"delay": 86400, "timeout": 3600, "max_seconds_per_domain": 10**9}
FLAGS = (*RANGES, *_SWITCHES, *_LISTS, *_TEXTS, *_MOST_SECONDS, "actions")
_TEN_YEARS = 10 * 365 * 86400


def check_name(name: str | None, label: str = "--name") -> None:
    if name is not None and not (0 < len(name) <= 100 and name.isprintable()):
        raise UsageError(f"{label} must have 1 to 100 printable characters")


def check_count(label: str, value: Any, least: int, most: int) -> int:
    if not (isinstance(value, int) and least <= value <= most):
        raise UsageError(f"{label} must be a whole number from {least} to {most:,}")
    return value


def check_selectors(flag: str, given: Iterable[str] | str | None) -> tuple[str, ...]:
    selectors = (given,) if isinstance(given, str) else tuple(given or ())
    for selector in selectors:
        if not is_selector(selector):
            raise UsageError(f"{flag} {selector!r} is not a CSS selector")
    return selectors


def _check_seconds(label: str, seconds: Any, most: float) -> float:
    if not (isinstance(seconds, int | float) and math.isfinite(seconds) and 0 < seconds <= most):
        raise UsageError(f"{label} must be more than 0 and at most {most:.0f} seconds")
    return seconds


def rate_for(label: str, delay: Any) -> str:
    if delay == 0:
        return "0"
    delay = _check_seconds(label, delay, _MOST_SECONDS["delay"])
    return f"{1 / max(delay, 1e-6):.12f}".rstrip("0").rstrip(".") + "/s"


def _header_lines(headers: tuple[str, ...], auth: str | None) -> tuple[str, ...]:
    """No message repeats a value, since it may be a secret."""
    for line in headers:
        if not re.fullmatch(r"[A-Za-z0-9_-]+:[ -~]*", line):
            raise UsageError("--header must be one line of ASCII text, like 'Accept-Language: de'")
        if problem := complaint("GET", {line.partition(":")[0]: ""}):
            raise UsageError(f"--header is wrong: {problem}")
    if auth is not None and ":" not in auth:
        raise UsageError("--auth has no password, and there is no terminal to ask on: write it like user:password")
    return headers if auth is None else (*headers, f"Authorization: {basic_authorization(auth.encode())}")


def _proxy(url: str) -> str:
    from tasks.fetch.failures import ProxyFailed
    from tasks.fetch.proxy import parse_proxy

    url = url if "://" in url else f"http://{url}"
    try:
        parse_proxy(url)
    except ProxyFailed as error:
        raise UsageError(f"--proxy is wrong: {error}") from None
    return url


def _network(text: str) -> str:
    try:
        return str(ipaddress.ip_network(text.partition("%")[0], strict=False))
    except ValueError:
        raise UsageError(f"--allow-network {text!r} is not a network: write it like 10.0.0.0/8") from None


def _actions(given: Any) -> tuple[dict[str, Any], ...]:
    try:
        return tuple(checked_actions([given] if isinstance(given, str | dict) else given))
    except ValueError as error:
        raise UsageError(str(error)) from None


def _typed(name: str, value: Any) -> Any:
    flag = "--" + name.replace("_", "-")
    if name not in FLAGS:
        raise UsageError(f"there is no option {name!r}: choose from {', '.join(sorted(FLAGS))}")
    if name == "actions":
        return _actions(value)
    if name in RANGES:
        return check_count(flag, value, *RANGES[name])
    if name in _MOST_SECONDS:
        return rate_for(flag, value) if name == "delay" else _check_seconds(flag, value, _MOST_SECONDS[name])
    if name in _LISTS:
        return tuple(map(str, value)) if isinstance(value, list | tuple | set) else (str(value),)
    if name.endswith("rate_limit") and not is_rate(str(value)):
        raise UsageError(f"{flag} {value!r} is not a rate: write it like 5/s, 30/m or 100/h, or 0 for no limit")
    return bool(value) if name in _SWITCHES else str(value)


def given_options(flags: dict[str, Any]) -> dict[str, Any]:
    """From the flags of `crawl`, written with underscores. One that was not given is None or False."""
    given = {name: _typed(name, value) for name, value in flags.items() if value is not None and value is not False}
    if "delay" in given:
        if "rate_limit" in given:
            raise UsageError("--delay and --rate-limit say the same thing: give only one")
        given["rate_limit"] = given.pop("delay")
    if given.get("scope", "host") not in SCOPES:
        raise UsageError(f"--scope {given['scope']!r} is unknown: choose from {', '.join(SCOPES)}")
    for flag in ("include", "exclude"):
        for glob in given.get(flag, ()):
            if not glob.startswith(("/", "*", "http")):
                raise UsageError(f"--{flag} {glob!r} can match no URL: start it with / for a path, or write '*{glob}*'")
    if (agent := given.get("user_agent")) is not None and not (agent and agent.isascii() and agent.isprintable()):
        raise UsageError("--user-agent must be one line of ASCII text")
    if "recrawl" in given:
        given["recrawl_seconds"] = seconds = duration(given.pop("recrawl"))
        if seconds is None or not 1 <= seconds <= _TEN_YEARS:
            raise UsageError("--recrawl must be from a second to ten years: write it like 7d, 12h or 30m")
    _check_rendering(given)
    tracking = TRACKING_PARAMETERS if given.pop("ignore_tracking", False) else ()
    given["ignore_params"] = (*given.pop("ignore_param", ()), *tracking)
    given["headers"] = _header_lines(given.pop("header", ()), given.pop("auth", None))
    given["proxies"] = tuple(map(_proxy, given.pop("proxy", ())))
    given["allow_networks"] = tuple(map(_network, given.pop("allow_network", ())))
    return {name: value for name, value in given.items() if value != ()}


def _check_rendering(given: dict[str, Any]) -> None:
    """A flag that needs a browser asks for one."""
    if given.get("render", "never") not in MODES:
        raise UsageError(f"--render {given['render']!r} is unknown: choose from {', '.join(MODES)}")
    if "wait_for" in given and not is_selector(given["wait_for"]):
        raise UsageError(f"--wait-for {given['wait_for']!r} is not a CSS selector: write it like '#results li'")
    for name in ("wait_for", "scroll", "screenshot", "actions"):
        if given.get(name) and given.setdefault("render", "always") != "always":
            flag = name.replace("_", "-").removesuffix("s")
            raise UsageError(f"--{flag} has every page rendered, so it does not go with --render {given['render']}")


def check_combination(options: CrawlOptions) -> None:
    if options.is_steered and options.check_links:
        raise UsageError("--check-links follows every link, but a spider chooses its own: give only one")
    if options.load_media and options.render == "never" and options.spider is None:
        raise UsageError("--load-media is for rendered pages: add --render always, or use --assets")
    if options.recrawl_seconds and options.max_seconds_per_domain:
        raise UsageError("--recrawl goes on for good, so --max-seconds-per-domain would end it: give only one")
