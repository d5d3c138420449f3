"""Tells whether two texts are nearly the same, by MinHash over runs of five words. The values are stored."""

import hashlib
import re
import struct
import zlib
from typing import NamedTuple

SIMILAR = 0.9  # the share of all runs that both texts have
_RUN, _SKETCH = 5, 256
_BANDS, _BINS_PER_BAND = 12, 6  # at 0.9, two texts then share a band 9,998 times in 10,000
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Han, where each character counts as a word
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")


class Fingerprint(NamedTuple):
    sketch: bytes  # the smallest hashes, from which likeness is estimated
    bands: list[int]  # to look candidates up by


def fingerprint(text: str, crawl: str) -> Fingerprint:
    words = _WORD.findall(text.lower())
    runs = (" ".join(words[n : n + _RUN]) for n in range(max(len(words) - _RUN + 1, 1 if words else 0)))
    hashes = sorted({zlib.crc32(run.encode()) * 0x9E3779B1 & 0xFFFFFFFF for run in runs})
    least = {value % (_BANDS * _BINS_PER_BAND): value for value in reversed(hashes)}
    bands = []
    for band in range(_BANDS):
        values = [least.get(band * _BINS_PER_BAND + n) for n in range(_BINS_PER_BAND)]
        if any(value is not None for value in values):
            digest = hashlib.sha256(f"{crawl} {values}".encode()).digest()
            bands.append(int.from_bytes(digest[:8], "big", signed=True))
    return Fingerprint(struct.pack(f"<{min(len(hashes), _SKETCH)}I", *hashes[:_SKETCH]), bands)


def likeness(one: bytes, other: bytes) -> float:
    first, second = (set(struct.unpack(f"<{len(sketch) // 4}I", sketch)) for sketch in (one, other))
    sample = sorted(first | second)[:_SKETCH]
    return len((first & second).intersection(sample)) / len(sample) if sample else 0.0
