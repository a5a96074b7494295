"""Groups samples of like length, so that jagged attention becomes a few batched matrix products.

Shapes: R rows, H heads, E head width, G samples of a block, M its queries, N its keys.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...features.arrays import Ints, offsets_of
from .packing import Gathered, Move, Packing, Sliced
from .prefixes import Prefixes

BLOCK_SCORES = 300_000
"""About how many scores of one head a block holds, so that they stay in the processor's cache."""

# Costs are in scores. A tiny product is as dear as one this much longer on each side ...
_EDGE = 16
# ... and one more block is as dear as this much padding.
_BLOCK_COST = 50_000


@dataclass(frozen=True)
class Block:
    """Samples padded to the same number of queries and keys."""

    samples: int
    queries: int
    keys: int
    visible_GM: Tensor
    """0 for a query that is padding."""
    clear: int
    """No real query is barred from a real key among this many leading ones."""

    def mask(self, first: int = 0) -> Tensor:
        """[G, 1, M, N - first] whether a query reads each key from `first` on."""
        columns = torch.arange(first, self.keys, device=self.visible_GM.device)
        return columns < self.visible_GM[:, None, :, None]


def plan_blocks(prefixes: Prefixes, device: torch.device) -> "Blocks | OneBlock":
    if prefixes.samples == 1 and prefixes.visible.any():
        rows = prefixes.keys_read
        if np.array_equal(prefixes.key_position[rows], rows - rows[0]):
            return OneBlock(prefixes, int(rows[0]), len(rows), device)
    return Blocks(prefixes, device)


class OneBlock:
    """`Blocks` for one sample whose keys lie in order, as in serving, at a fraction of the cost."""

    def __init__(self, prefixes: Prefixes, first: int, keys: int, device: torch.device) -> None:
        queries, least = len(prefixes.visible), int(prefixes.visible.min())
        m, n = round_length(queries), round_length(keys)
        visible = np.zeros((1, m), np.int64)
        visible[0, :queries] = prefixes.visible
        clear = least if least < keys else n
        self.blocks = [Block(1, m, n, torch.from_numpy(visible).to(device), clear)]
        self._queries = [(1, m)], 0, queries, queries
        self._keys = [(1, n)], first, first + keys, len(prefixes.key_position)

    def queries(self, heads: int) -> Packing:
        return Sliced(heads, *self._queries)

    def keys(self, heads: int) -> Packing:
        return Sliced(heads, *self._keys)


class Blocks:
    """The blocks of one batch. A sample in which nothing is read is in none."""

    def __init__(self, prefixes: Prefixes, device: torch.device) -> None:
        self._prefixes, self._device = prefixes, device
        order, members, shapes = _plan(prefixes.query_counts, prefixes.key_counts)
        self._counts, self._queries, self._keys = shapes.T
        # For each sample, its block and its place in that block.
        self._block = np.full(prefixes.samples, -1)
        self._block[order] = np.repeat(np.arange(len(members)), members)
        self._place = np.zeros(prefixes.samples, np.int64)
        self._place[order] = np.arange(len(order)) - np.repeat(offsets_of(members)[:-1], members)
        self._rows = np.flatnonzero(prefixes.key_counts[prefixes.query_sample])

        sample, visible = prefixes.query_sample[self._rows], prefixes.visible[self._rows]
        sizes = self._counts * self._queries
        padded = np.zeros(sizes.sum(), np.int64)
        slots = self._slots(sample, prefixes.query_position[self._rows], self._queries, 1)
        padded[slots[0]] = visible
        clear = self._keys.copy()
        barred = visible < prefixes.key_counts[sample]
        np.minimum.at(clear, self._block[sample[barred]], visible[barred])
        parts = torch.from_numpy(padded).to(device).split(sizes.tolist()) if len(sizes) else ()
        self.blocks = [
            Block(count, queries, keys, part.view(count, queries), first)
            for (count, queries, keys), part, first in zip(
                shapes.tolist(), parts, clear.tolist(), strict=True
            )
        ]

    def queries(self, heads: int) -> Packing:
        sample, position = self._prefixes.query_sample, self._prefixes.query_position
        return self._packing(self._rows, sample, position, self._queries, heads)

    def keys(self, heads: int) -> Packing:
        sample, position = self._prefixes.key_sample, self._prefixes.key_position
        return self._packing(self._prefixes.keys_read, sample, position, self._keys, heads)

    def _slots(self, sample: Ints, position: Ints, lengths: Ints, heads: int) -> Ints:
        """[H, rows] where each head of each row lies once packed."""
        block = self._block[sample]
        length = lengths[block]
        start = offsets_of(self._counts * lengths)[block] + self._place[sample] * length
        slots: Ints = heads * start + position + np.arange(heads)[:, None] * length
        return slots

    def _packing(
        self, rows: Ints, sample: Ints, position: Ints, lengths: Ints, heads: int
    ) -> Packing:
        packed = self._slots(sample[rows], position[rows], lengths, heads)
        plain = rows * heads + np.arange(heads)[:, None]
        return Gathered(
            heads,
            list(zip(self._counts.tolist(), lengths.tolist(), strict=True)),
            Move.between(plain, packed, heads * int(self._counts @ lengths), self._device),
            Move.between(packed, plain, heads * len(sample), self._device),
        )


def _plan(queries: Ints, keys: Ints) -> tuple[Ints, Ints, Ints]:
    """The samples in block order, how many each block holds, and each block's padded (G, M, N)."""
    order = np.flatnonzero(keys)
    classes = _level(keys[order]) * 1000 + _level(queries[order])
    by_class = np.argsort(classes, kind="stable")
    order = order[by_class]
    starts = np.flatnonzero(np.diff(classes[by_class], prepend=-1))
    groups: list[tuple[int, int, int]] = []
    for group in zip(
        np.diff(starts, append=len(order)).tolist(),
        np.maximum.reduceat(queries[order], starts).tolist(),
        np.maximum.reduceat(keys[order], starts).tolist(),
        strict=True,
    ):
        if groups:
            last = groups[-1]
            joined = (last[0] + group[0], max(last[1], group[1]), max(last[2], group[2]))
            if _cost(*joined) < _cost(*last) + _cost(*group) + _BLOCK_COST:
                groups[-1] = joined
                continue
        groups.append(group)

    members, shapes = [], []
    for count, most_queries, most_keys in groups:
        m, n = round_length(most_queries), round_length(most_keys)
        room = _round_count(max(1, BLOCK_SCORES // _cost(1, m, n)))
        for first in range(0, count, room):
            members.append(min(room, count - first))
            shapes.append((_round_count(members[-1]), m, n))
    return order, np.array(members, np.int64), np.array(shapes, np.int64).reshape(-1, 3)


def _level(lengths: Ints) -> Ints:
    return (4 * np.log2(lengths + _EDGE)).astype(np.int64)


def _cost(samples: int, queries: int, keys: int) -> int:
    return samples * (queries + _EDGE) * (keys + _EDGE)


# In bf16, PyTorch generates machine code for each new shape of a product, which takes longer than
# a small product does. Rounding makes shapes recur from one batch to the next.


def round_length(length: int) -> int:
    step = 2 if length <= 4 else 4 if length <= 16 else 8 if length <= 512 else 32
    return -(-length // step) * step


def _round_count(count: int) -> int:
    step = 1 << max(0, count.bit_length() - 3)
    return -(-count // step) * step
