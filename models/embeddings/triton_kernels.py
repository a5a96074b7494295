"""The GPU forms of `kernels.read_rows` and `kernels.adagrad`. Importing this needs Triton."""

import triton
import triton.language as tl
from torch import Tensor

_TILE = 2048
"""How many numbers one program handles."""


def read_rows(out: Tensor, rows: Tensor, chunk: Tensor, first: int) -> None:
    if len(rows):
        grid, shape = _launch(len(rows), chunk.shape[1])
        _read_rows[grid](out, rows, chunk, first, len(chunk), len(rows), **shape)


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
    if len(rows):
        grid, shape = _launch(len(rows), chunk.shape[1])
        tensors = (chunk, squares, rows, fresh, vectors, gradients)
        _adagrad[grid](*tensors, rate, caution, first, len(chunk), len(rows), **shape)


def _launch(count: int, width: int) -> tuple[tuple[int], dict[str, int]]:
    columns = triton.next_power_of_2(width)
    rows = max(1, min(_TILE // columns, 256))
    return (triton.cdiv(count, rows),), {"WIDTH": width, "ROWS": rows, "COLUMNS": columns}


@triton.jit(do_not_specialize=["first", "size", "count"])  # type: ignore[untyped-decorator]
def _read_rows(  # type: ignore[no-untyped-def]
    out,
    rows,
    chunk,
    first,
    size,
    count,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    n = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    row = tl.load(rows + n, mask=n < count, other=0) - first
    inside = (n < count) & (row >= 0) & (row < size)
    column = tl.arange(0, COLUMNS)[None, :]
    mask = inside[:, None] & (column < WIDTH)
    vector = tl.load(chunk + row[:, None] * WIDTH + column, mask=mask, other=0.0)
    tl.store(out + n[:, None] * WIDTH + column, vector, mask=mask)


@triton.jit(do_not_specialize=["first", "size", "count"])  # type: ignore[untyped-decorator]
def _adagrad(  # type: ignore[no-untyped-def]
    chunk,
    squares,
    rows,
    fresh,
    vectors,
    gradients,
    rate,
    caution,
    first,
    size,
    count,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    n = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    row = tl.load(rows + n, mask=n < count, other=0) - first
    inside = (n < count) & (row >= 0) & (row < size)
    column = tl.arange(0, COLUMNS)[None, :]
    mask = inside[:, None] & (column < WIDTH)
    vector = tl.load(vectors + n[:, None] * WIDTH + column, mask=mask, other=0.0)
    gradient = tl.load(gradients + n[:, None] * WIDTH + column, mask=mask, other=0.0)
    kept = tl.load(fresh + n, mask=inside, other=1) == 0
    total = tl.load(squares + row, mask=inside & kept, other=0.0)
    total += tl.sum(gradient * gradient, axis=1) / WIDTH
    step = rate / tl.sqrt(total + caution)
    tl.store(chunk + row[:, None] * WIDTH + column, vector - step[:, None] * gradient, mask=mask)
    # Several threads may hold one row's sum: none may store it while another has yet to load it.
    tl.debug_barrier()
    tl.store(squares + row, total, mask=inside)
