"""The GPU kernel of MTGR's attention, in Triton. Scores never leave the chip's shared memory.

One program handles one tile of one head of one sample, and finds its rows through a table, so the
tensors need no padding or reordering. The backward pass works the scores out again, in two kernels
that each own the rows they write: no atomics, and so the same gradients on every run.

Shapes: M queries, N keys, H heads, E head width.
"""

from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from ...features.arrays import Ints, offsets_of, owners
from .prefixes import Prefixes


@triton.jit  # type: ignore[untyped-decorator]
def _tile(
    rows: tl.tensor, at: tl.tensor, end: tl.tensor, E: tl.constexpr, WIDE: tl.constexpr
) -> tl.tuple:
    """Where this head of the rows listed at `at` lies in [rows, H, E], and what is real."""
    row = tl.load(rows + at, mask=at < end, other=0)
    channel = tl.arange(0, WIDE)
    where = (row[:, None] * tl.num_programs(1) + tl.program_id(1)) * E + channel[None, :]
    return where, (at < end)[:, None] & (channel < E)[None, :]


@triton.jit  # type: ignore[untyped-decorator]
def _silu_slope(scores: tl.tensor) -> tl.tensor:
    gate = tl.sigmoid(scores)
    return gate * (1 + scores * (1 - gate))


@triton.jit  # type: ignore[untyped-decorator]
def _by_query(
    Q: tl.tensor,
    K: tl.tensor,
    V: tl.tensor,
    Grad: tl.tensor,
    Out: tl.tensor,
    tiles: tl.tensor,
    query_rows: tl.tensor,
    key_rows: tl.tensor,
    visible: tl.tensor,
    E: tl.constexpr,
    WIDE: tl.constexpr,
    TILE: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    """Writes the output of a tile of queries, or in the backward pass their gradient."""
    tile = tiles + 4 * tl.program_id(0)
    query_end, key_start, key_end = tl.load(tile + 1), tl.load(tile + 2), tl.load(tile + 3)
    queries = tl.load(tile) + tl.arange(0, TILE)
    q_at, q_real = _tile(query_rows, queries, query_end, E, WIDE)
    q = tl.load(Q + q_at, mask=q_real, other=0.0)
    if BACKWARD:
        grad = tl.load(Grad + q_at, mask=q_real, other=0.0)
    reach = tl.load(visible + queries, mask=queries < query_end, other=0)
    total = tl.zeros((TILE, WIDE), tl.float32)
    for first in range(0, tl.max(reach, 0), TILE):
        positions = first + tl.arange(0, TILE)
        k_at, k_real = _tile(key_rows, key_start + positions, key_end, E, WIDE)
        k = tl.load(K + k_at, mask=k_real, other=0.0)
        v = tl.load(V + k_at, mask=k_real, other=0.0)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee")
        reads = positions[None, :] < reach[:, None]
        if BACKWARD:
            dweights = tl.dot(grad, tl.trans(v), input_precision="ieee")
            dscores = tl.where(reads, dweights * _silu_slope(scores), 0.0)
            total = tl.dot(dscores.to(k.dtype), k, total, input_precision="ieee")
        else:
            weights = tl.where(reads, scores * tl.sigmoid(scores), 0.0)
            total = tl.dot(weights.to(v.dtype), v, total, input_precision="ieee")
    tl.store(Out + q_at, total.to(q.dtype), mask=q_real)


@triton.jit  # type: ignore[untyped-decorator]
def _by_key(
    Q: tl.tensor,
    K: tl.tensor,
    V: tl.tensor,
    Grad: tl.tensor,
    DK: tl.tensor,
    DV: tl.tensor,
    tiles: tl.tensor,
    query_rows: tl.tensor,
    key_rows: tl.tensor,
    visible: tl.tensor,
    key_position: tl.tensor,
    E: tl.constexpr,
    WIDE: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Writes the gradients of a tile of keys and values."""
    tile = tiles + 4 * tl.program_id(0)
    key_end, query_start, query_end = tl.load(tile + 1), tl.load(tile + 2), tl.load(tile + 3)
    keys = tl.load(tile) + tl.arange(0, TILE)
    positions = tl.load(key_position + keys, mask=keys < key_end, other=0)
    k_at, k_real = _tile(key_rows, keys, key_end, E, WIDE)
    k = tl.load(K + k_at, mask=k_real, other=0.0)
    v = tl.load(V + k_at, mask=k_real, other=0.0)
    dk = tl.zeros((TILE, WIDE), tl.float32)
    dv = tl.zeros((TILE, WIDE), tl.float32)
    for first in range(query_start, query_end, TILE):
        queries = first + tl.arange(0, TILE)
        q_at, q_real = _tile(query_rows, queries, query_end, E, WIDE)
        q = tl.load(Q + q_at, mask=q_real, other=0.0)
        grad = tl.load(Grad + q_at, mask=q_real, other=0.0)
        reach = tl.load(visible + queries, mask=queries < query_end, other=0)
        # Keys run down and queries across, so only loaded tiles are ever transposed.
        scores = tl.dot(k, tl.trans(q), input_precision="ieee")
        reads = positions[:, None] < reach[None, :]
        weights = tl.where(reads, scores * tl.sigmoid(scores), 0.0)
        dv = tl.dot(weights.to(grad.dtype), grad, dv, input_precision="ieee")
        dweights = tl.dot(v, tl.trans(grad), input_precision="ieee")
        dscores = tl.where(reads, dweights * _silu_slope(scores), 0.0)
        dk = tl.dot(dscores.to(q.dtype), q, dk, input_precision="ieee")
    tl.store(DK + k_at, dk.to(k.dtype), mask=k_real)
    tl.store(DV + k_at, dv.to(v.dtype), mask=k_real)


class FusedKernel:
    """The sum of `silu(q . k) * v` over each query's prefix, and its gradients."""

    def __init__(self, prefixes: Prefixes, device: torch.device) -> None:
        self._device = device
        self._query_offsets = offsets_of(prefixes.query_counts)
        self._key_offsets = offsets_of(prefixes.key_counts)
        query_rows = np.argsort(prefixes.query_sample, kind="stable")
        keys = prefixes.keys_read
        position = prefixes.key_position[keys]
        order = np.argsort(self._key_offsets[prefixes.key_sample[keys]] + position, kind="stable")
        # Rows stay 64-bit: times H * E they pass 2^31 in a large batch.
        self._tables = (
            torch.from_numpy(query_rows).to(device),
            torch.from_numpy(keys[order]).to(device),
            self._int32(prefixes.visible[query_rows]),
        )
        self._key_position = self._int32(position[order])
        self._tiles: dict[int, tuple[Tensor, Tensor]] = {}

    def forward(self, q: Tensor, k: Tensor, v: Tensor, training: bool) -> tuple[Tensor, Any]:
        """The sums [M, H, E], and what `backward` needs."""
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        return self._run_by_query(q, k, v, None), (q, k, v)

    def backward(self, grad: Tensor, state: Any) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v = state
        dk, dv = torch.zeros_like(k), torch.zeros_like(v)
        if len(self._key_position):
            settings = _settings(q)
            tiles = self._tiles_of(settings["TILE"])[1]
            with torch.cuda.device_of(q):
                _by_key[len(tiles), q.shape[1]](
                    q, k, v, grad, dk, dv, tiles, *self._tables, self._key_position, **settings
                )
        return self._run_by_query(q, k, v, grad), dk, dv

    def _run_by_query(self, q: Tensor, k: Tensor, v: Tensor, grad: Tensor | None) -> Tensor:
        if not len(self._key_position):
            return torch.zeros_like(q)
        out, settings = torch.empty_like(q), _settings(q)
        tiles = self._tiles_of(settings["TILE"])[0]
        tensors = (q, k, v, q if grad is None else grad, out)
        with torch.cuda.device_of(q):
            _by_query[len(tiles), q.shape[1]](
                *tensors, tiles, *self._tables, BACKWARD=grad is not None, **settings
            )
        return out

    def _tiles_of(self, size: int) -> tuple[Tensor, Tensor]:
        """The tiles of queries and the tiles of keys."""
        if size not in self._tiles:
            self._tiles[size] = (
                self._int32(_tiles(self._query_offsets, self._key_offsets, size)),
                self._int32(_tiles(self._key_offsets, self._query_offsets, size)),
            )
        return self._tiles[size]

    def _int32(self, values: Ints) -> Tensor:
        return torch.from_numpy(values.astype(np.int32)).to(self._device)


def _tiles(own: Ints, other: Ints, size: int) -> Ints:
    """[tiles, 4] a tile's first row, the end of its sample, and that sample's run of `other`."""
    offsets = offsets_of(-(-np.diff(own) // size))
    sample = owners(offsets)
    first = own[sample] + (np.arange(len(sample)) - offsets[sample]) * size
    return np.stack([first, own[sample + 1], other[sample], other[sample + 1]], axis=1)


def _settings(q_MHE: Tensor) -> dict[str, int]:
    """Tiles of at most 16 KB, so that the handful in use take under 99 KB of shared memory."""
    width = q_MHE.shape[2]
    wide = max(16, triton.next_power_of_2(width))
    tile = min(64, max(16, 16_384 // (wide * q_MHE.element_size())))
    warps = 8 if wide >= 128 else 4
    return {"E": width, "WIDE": wide, "TILE": tile, "num_warps": warps, "num_stages": 2}
