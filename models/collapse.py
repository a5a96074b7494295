"""Measures of embedding collapse (arXiv 2310.04400).

Each takes a table's Gram matrix `T^T T`, which is small however many rows the table has.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from ..features.arrays import Doubles

_ROWS_AT_ONCE = 65_536
_NULL = 1e-6
"""A singular value this far below the largest is rounding, and no direction of the table."""


def gram(table: NDArray[np.floating]) -> Doubles:
    total = np.zeros((table.shape[1], table.shape[1]))
    for first in range(0, len(table), _ROWS_AT_ONCE):
        rows = table[first : first + _ROWS_AT_ONCE].astype(np.float64)
        total += rows.T @ rows
    return total


def spectrum(grams: Doubles) -> Doubles:
    """The singular values, largest first, of one table or of each in a stack."""
    rising: Doubles = np.sqrt(np.linalg.eigvalsh(grams).clip(min=0))
    return rising[..., ::-1]


def abundance(grams: Doubles) -> Doubles:
    """Information abundance: the sum of the singular values over the largest; 0 for all zeros."""
    values = spectrum(grams)
    ratio: Doubles = values.sum(axis=-1) / np.maximum(values[..., 0], np.finfo(float).tiny)
    return ratio


def diversity(joined: Doubles, sets: Sequence[slice]) -> float:
    """One minus the mean cosine of the principal angles between two sets' columns, over all pairs.

    `joined` is the Gram matrix of the sets side by side.
    """

    def orthonormalising(columns: slice) -> Doubles:
        squares, directions = np.linalg.eigh(joined[columns, columns])
        real = squares > _NULL**2 * squares.max()
        scaled: Doubles = directions[:, real] / np.sqrt(squares[real])
        return scaled

    bases = [(columns, orthonormalising(columns)) for columns in sets]
    cosines = [
        np.linalg.svd(left.T @ joined[rows, columns] @ right, compute_uv=False).mean()
        for (rows, left), (columns, right) in combinations(bases, 2)
        if left.size and right.size
    ]
    return max(0.0, 1 - float(np.mean(cosines))) if cosines else 0.0
