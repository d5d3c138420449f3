"""How bodies are stored."""

import sys
from collections import deque

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["compress", "decompress", "zstd"]

_idle: deque[zstd.ZstdCompressor] = deque(maxlen=4)  # making one costs a third of a small page


def compress(body: bytes) -> bytes:
    try:
        compressor = _idle.pop()
    except IndexError:
        compressor = zstd.ZstdCompressor(level=1)
    data = compressor.compress(body, zstd.ZstdCompressor.FLUSH_FRAME)
    _idle.append(compressor)
    return data


def decompress(data: bytes) -> bytes:
    return zstd.decompress(data)
