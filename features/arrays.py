"""Array types, and the operations on flat arrays with offsets that jagged data needs."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Flags = NDArray[np.bool_]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled(function: _Function) -> _Function:
    """Compiles with Numba, cached on disk and free of the interpreter lock."""
    return cast(_Function, numba.njit(cache=True, nogil=True)(function))


def offsets_of(lengths: NDArray[np.integer]) -> Ints:
    """Where each run starts, followed by the total."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def owners(offsets: Ints) -> Ints:
    """For each element, the run that holds it."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def ranges(starts: Ints, lengths: Ints) -> tuple[Ints, Ints]:
    """The offsets and the joined positions of the runs `start ... start + length`."""
    offsets = offsets_of(lengths)
    return offsets, np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


def take_runs(offsets: Ints, runs: Ints) -> tuple[Ints, Ints]:
    """The new offsets of the chosen runs, and the old positions of their elements."""
    starts = offsets[runs]
    return ranges(starts, offsets[runs + 1] - starts)


def join_offsets(parts: Sequence[Ints]) -> Ints:
    """The offsets of several jagged arrays laid end to end."""
    return offsets_of(np.concatenate([np.diff(part) for part in parts]))
