"""Turns Scrapy's settings into a crawl's options, for the parts of Scrapy that pgcrawl replaces."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from models.errors import UsageError
from pgcrawl.option_checks import RANGES, check_count, rate_for
from tasks.policy.urls import normalise

T = TypeVar("T")

MOST_BYTES, LONGEST_TIMEOUT = RANGES["max_bytes"][1], 3600
_MOST_AT_ONCE, _UNLIMITED = RANGES["concurrency"][1], RANGES["total_concurrency"][1]
_FLAG_SETTINGS = {"user_agent": "USER_AGENT", "timeout": "DOWNLOAD_TIMEOUT", "retries": "RETRY_TIMES"}


def read(getter: Callable[[str], T], name: str) -> T:
    try:
        return getter(name)
    except (TypeError, ValueError) as error:
        raise UsageError(f"the setting {name} is wrong: {error}") from None


def is_set(settings: Any, name: str) -> bool:
    """By the project, the spider or `-s`."""
    return bool(settings.getpriority(name))


def is_removed(settings: Any, setting: str, component: str) -> bool:
    return any(
        order is None and getattr(key, "__name__", str(key)).rpartition(".")[2] == component
        for key, order in read(settings.getdict, setting).items()
    )


def turns_robots_off(settings: Any) -> bool:
    """Scrapy's own default of False does not count."""
    is_off = is_set(settings, "ROBOTSTXT_OBEY") and not read(settings.getbool, "ROBOTSTXT_OBEY")
    return is_off or is_removed(settings, "DOWNLOADER_MIDDLEWARES", "RobotsTxtMiddleware")


def _count(settings: Any, name: str) -> int:
    return check_count(f"the setting {name}", read(settings.getint, name), 0, 2**63 - 1)


def _at_once(settings: Any, asked: int) -> int:
    """AutoThrottle spaces its requests so that, on average, its target is open at once."""
    limits = [asked, _count(settings, "CONCURRENT_REQUESTS"), _MOST_AT_ONCE]
    if read(settings.getbool, "AUTOTHROTTLE_ENABLED"):
        limits.append(math.ceil(read(settings.getfloat, "AUTOTHROTTLE_TARGET_CONCURRENCY")))
    return min(limit for limit in limits if limit > 0)


def _agent(value: object) -> str | None:
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value or "")
    return "".join(character for character in text if " " <= character <= "~").strip() or None


def options_of(settings: Any, spider: Any) -> dict[str, Any]:
    rate = rate_for("the setting DOWNLOAD_DELAY", read(settings.getfloat, "DOWNLOAD_DELAY"))
    per_address = _count(settings, "CONCURRENT_REQUESTS_PER_IP")
    headers = {str(name).lower(): value for name, value in read(settings.getdict, "DEFAULT_REQUEST_HEADERS").items()}
    agent = _agent(headers.get("user-agent") or getattr(spider, "user_agent", settings["USER_AGENT"]))
    timeout = float(getattr(spider, "download_timeout", 0)) or read(settings.getfloat, "DOWNLOAD_TIMEOUT")
    size = getattr(spider, "download_maxsize", None) or _count(settings, "DOWNLOAD_MAXSIZE")
    retries = _count(settings, "RETRY_TIMES") * read(settings.getbool, "RETRY_ENABLED")
    return {
        "rate_limit": rate,
        "concurrency": _at_once(settings, per_address or _count(settings, "CONCURRENT_REQUESTS_PER_DOMAIN")),
        "total_concurrency": min(_count(settings, "CONCURRENT_REQUESTS"), _UNLIMITED) or None,
        "address_rate_limit": rate if per_address else "0",
        "address_concurrency": min(per_address, _UNLIMITED) or _UNLIMITED,
        "retries": 0
        if is_removed(settings, "DOWNLOADER_MIDDLEWARES", "RetryMiddleware")
        else min(retries, RANGES["retries"][1]),
        "timeout": timeout if 0 < timeout < LONGEST_TIMEOUT else LONGEST_TIMEOUT,
        "max_bytes": min(size, MOST_BYTES) or MOST_BYTES,
        "user_agent": agent,
        "robots_agent": _agent(settings["ROBOTSTXT_USER_AGENT"]) or agent,
        "ignore_robots": turns_robots_off(settings),
    }


def domain_of_slot(slot: object) -> str | None:
    url = normalise(f"http://{slot}/") if "." in str(slot) or slot == "localhost" else None
    return url.domain if url and not url.port and url.target == "/" else None


def slot_limits(settings: Any) -> list[dict[str, Any]]:
    limits = {}
    for slot, own in read(settings.getdict, "DOWNLOAD_SLOTS").items():
        label = f"DOWNLOAD_SLOTS[{slot!r}]"
        if not isinstance(own, Mapping):
            raise UsageError(f"{label} must be a dict with delay or concurrency")
        delay, at_once = own.get("delay"), own.get("concurrency")
        if domain := domain_of_slot(slot):
            limits[domain] = {
                "domain": domain,
                "rate_limit": None if delay is None else rate_for(f"the delay of {label}", delay),
                "concurrency": at_once and _at_once(settings, check_count(label, at_once, 1, _UNLIMITED)),
            }
    return list(limits.values())


def settings_for_flags(settings: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """Scrapy's middlewares put these on each request, where they would win over the crawl's options."""
    found = {setting: given[option] for option, setting in _FLAG_SETTINGS.items() if option in given}
    if given.get("retries"):
        found["RETRY_ENABLED"] = True
    replaced = {line.partition(":")[0].lower() for line in given.get("headers", ())}
    replaced |= {"user-agent"} if "user_agent" in given else set()
    defaults = settings.getdict("DEFAULT_REQUEST_HEADERS")
    if len(kept := {name: value for name, value in defaults.items() if name.lower() not in replaced}) < len(defaults):
        found["DEFAULT_REQUEST_HEADERS"] = kept
    return found
