"""What the Public Suffix List says about a host name. The list is bundled, and loaded only when it is needed."""

import functools
from typing import Any

from tasks.policy.urls import literal_address


@functools.cache
def _suffixes(accept_unknown: bool) -> Any:
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList(accept_unknown=accept_unknown)


def is_public_suffix(domain: str) -> bool:
    """Like `com` or `co.uk`, under which unrelated sites live."""
    return bool(_suffixes(True).is_public(domain))


@functools.lru_cache(maxsize=4096)
def is_top_level_domain(label: str) -> bool:
    return _suffixes(False).publicsuffix(f"a.{label}") is not None


def is_same_site(one: str, other: str) -> bool:
    """Like www.example.com and api.example.com, which have one owner."""
    if one == other or literal_address(one) or literal_address(other):
        return one == other
    return bool((_suffixes(True).privatesuffix(one) or one) == _suffixes(True).privatesuffix(other))


def with_parents(domain: str) -> list[str]:
    labels = domain.split(".")
    return [".".join(labels[n:]) for n in range(len(labels))]
