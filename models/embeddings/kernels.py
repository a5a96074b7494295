"""Moving and updating embedding rows: Numba on a CPU, Triton on a GPU, PyTorch as the reference.

A chunk holds the rows `first ... first + len(chunk)`. Kernels skip the rows of other chunks.
"""

from functools import cache
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from ...features.arrays import Flags, Floats, Ints, compiled


def add_rows(total: Tensor, rows: Tensor, parts: Tensor) -> None:
    """`total[rows[n]] += parts[n]`, where rows may repeat."""
    if total.is_cpu:
        _add_rows(total.numpy(), rows.numpy(), parts.numpy())
    else:
        total.index_add_(0, rows, parts)


def read_rows(out: Tensor, rows: Tensor, chunk: Tensor, first: int) -> None:
    """`out[n] = chunk[rows[n] - first]`."""
    if out.is_cpu:
        _read_rows(out.numpy(), rows.numpy(), chunk.numpy(), first)
    elif _has_triton():
        from . import triton_kernels

        triton_kernels.read_rows(out, rows, chunk, first)
    else:
        read_rows_reference(out, rows, chunk, first)


def adagrad(
    chunk: Tensor,
    squares: Tensor,
    first: int,
    rows: Tensor,
    fresh: Tensor,
    vectors: Tensor,
    gradients: Tensor,
    rate: float,
    caution: float,
) -> None:
    """Row-wise Adagrad in one pass: stores each of `vectors`, less its step, in its own row.

    A `fresh` row starts its sum of squares anew, whichever id held it before.
    """
    tensors = (rows, fresh, vectors, gradients)
    if chunk.is_cpu:
        arrays = (tensor.numpy() for tensor in tensors)
        _adagrad(chunk.numpy(), squares.numpy(), first, rate, caution, *arrays)
    elif _has_triton():
        from . import triton_kernels

        triton_kernels.adagrad(chunk, squares, first, *tensors, rate, caution)
    else:
        adagrad_reference(chunk, squares, first, *tensors, rate, caution)


def read_rows_reference(out: Tensor, rows: Tensor, chunk: Tensor, first: int) -> None:
    inside = (rows >= first) & (rows < first + len(chunk))
    out[inside] = chunk[rows[inside] - first]


def adagrad_reference(
    chunk: Tensor,
    squares: Tensor,
    first: int,
    rows: Tensor,
    fresh: Tensor,
    vectors: Tensor,
    gradients: Tensor,
    rate: float,
    caution: float,
) -> None:
    inside = (rows >= first) & (rows < first + len(chunk))
    local, gradients = rows[inside] - first, gradients[inside]
    total = torch.where(fresh[inside], 0.0, squares[local]) + gradients.square().mean(dim=1)
    squares[local] = total
    chunk[local] = vectors[inside] - rate * gradients / (total + caution).sqrt()[:, None]


@cache
def _has_triton() -> bool:
    return find_spec("triton") is not None


@compiled
def _add_rows(total: Floats, rows: Ints, parts: Floats) -> None:
    for n in range(len(rows)):
        row = np.uint64(rows[n])
        for column in range(parts.shape[1]):
            total[row, column] += parts[n, column]


@compiled
def _read_rows(out: Floats, rows: Ints, chunk: Floats, first: int) -> None:
    for n in range(len(rows)):
        row = rows[n] - first
        if 0 <= row < len(chunk):
            for column in range(out.shape[1]):
                out[n, column] = chunk[np.uint64(row), column]


@compiled
def _adagrad(
    chunk: Floats,
    squares: Floats,
    first: int,
    rate: float,
    caution: float,
    rows: Ints,
    fresh: Flags,
    vectors: Floats,
    gradients: Floats,
) -> None:
    width = chunk.shape[1]
    for n in range(len(rows)):
        row = rows[n] - first
        if 0 <= row < len(chunk):
            square = np.float32(0)
            for column in range(width):
                square += gradients[n, column] * gradients[n, column]
            total = square / width + (0.0 if fresh[n] else squares[row])
            squares[row] = total
            step = np.float32(rate / np.sqrt(total + caution))
            for column in range(width):
                chunk[np.uint64(row), column] = vectors[n, column] - step * gradients[n, column]
