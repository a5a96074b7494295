"""Ids are text; the kernel and the models see a stable 64-bit hash of that text.

Stored tables and models depend on these functions: changing one changes the formats.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .arrays import Ints, compiled

MISSING = 0
"""The hash of a null or empty value. No text hashes to it."""


@compiled
def scramble(value: Any) -> Any:
    """MurmurHash3's finaliser: a one-to-one mix of a `uint64` or an array of them."""
    value = (value ^ (value >> np.uint64(33))) * np.uint64(0xFF51AFD7ED558CCD)
    value = (value ^ (value >> np.uint64(33))) * np.uint64(0xC4CEB9FE1A85EC53)
    return value ^ (value >> np.uint64(33))


@compiled
def _hash_strings(offsets: Ints, data: NDArray[np.uint8], hashes: NDArray[np.uint64]) -> None:
    for row in range(len(hashes)):
        if offsets[row] < offsets[row + 1]:
            state = np.uint64(0xCBF29CE484222325)
            for position in range(offsets[row], offsets[row + 1]):
                state = (state ^ np.uint64(data[position])) * np.uint64(0x100000001B3)
            hashes[row] = max(scramble(state), np.uint64(1))


def hash_ids(texts: pa.Array | pa.ChunkedArray | Sequence[str | None]) -> Ints:
    """The hash of each text: FNV-1a over its UTF-8 bytes, then `scramble`."""
    if isinstance(texts, pa.ChunkedArray):
        return np.concatenate([np.zeros(0, np.int64), *map(hash_ids, texts.chunks)])
    if isinstance(texts, pa.DictionaryArray):
        known: Ints = np.append(hash_ids(texts.dictionary), MISSING)
        places: Ints = pc.fill_null(texts.indices.cast(pa.int64()), -1).to_numpy()
        return known[places]
    if isinstance(texts, pa.Array):
        strings = texts.cast(pa.large_string())
    else:
        strings = pa.array(texts, pa.large_string())
    if strings.null_count:
        strings = pc.fill_null(strings, "")
    hashes = np.zeros(len(strings), np.uint64)
    _, offsets, data = strings.buffers()
    if len(strings) and data is not None:
        starts = np.frombuffer(offsets, np.int64)[strings.offset :]
        contents = np.frombuffer(data, np.uint8)
        # Read-only either way, so that Numba compiles one version.
        starts.flags.writeable = contents.flags.writeable = False
        _hash_strings(starts, contents, hashes)
    return hashes.view(np.int64)


@lru_cache(maxsize=4096)
def hash_id(text: str) -> int:
    """The hash of one text, such as an action's name."""
    return int(hash_ids([text])[0])


def combine(first: Ints, second: Ints | int) -> Ints:
    """A hash of each ordered pair. The arguments broadcast."""
    left = np.asarray(first, np.int64).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    joined = left + np.asarray(second, np.int64).view(np.uint64)
    mixed: NDArray[np.uint64] = scramble(joined.ravel())
    return mixed.view(np.int64).reshape(joined.shape)
