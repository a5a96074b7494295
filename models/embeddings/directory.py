"""Decides which keys have rows: admission by count, and eviction from a full table."""

import math
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ...features.arrays import Flags, Ints
from ...features.errors import UsageError
from .index import COUNT, LOAD, ROW, SEEN, SLOT_BYTES, Index

_KEYS_PER_ROW = 2
"""The index also counts keys that wait for admission, at least as many as there are rows."""
BYTES_PER_ROW = math.ceil(2 * SLOT_BYTES * _KEYS_PER_ROW / LOAD) + 8
"""At the peak, when a rebuild holds two indexes, a flag for each slot, and the free rows."""
MAX_ROWS = 2**30
_EVICTED_SHARE = 8
"""A full table frees one part in this many, so that evictions are rare."""
_SPARED = np.iinfo(np.int64).max


class Directory:
    """What it keeps depends on keys, counts and steps alone, so a resumed run evicts the same."""

    def __init__(self, capacity: int, admit_after: int, evict: Literal["age", "count"]) -> None:
        self.capacity = capacity
        self._admit_after = admit_after
        self._evict_by = evict
        self.index = Index.empty(2)
        self.keys = 0
        self.rows = 0
        self.admitted = 0
        self.evicted = 0
        self._free = np.zeros(0, np.int32)

    @property
    def extent(self) -> int:
        """No row at or past this has been used."""
        return self.rows + len(self._free)

    def visit(self, keys: Ints, step: int, counted: bool = True) -> tuple[Ints, Flags]:
        """The row of each distinct key, or -1, and whether it was given just now.

        A row of an earlier step may be given away at once: steps read and write rows in order.
        """
        slots = self._enter(keys)
        entries = self.index.entries
        counts = entries[:, COUNT][slots] + np.int32(counted)
        entries[:, COUNT][slots] = counts
        entries[:, SEEN][slots] = step
        rows = entries[:, ROW][slots].astype(np.int64)
        fresh = (rows < 0) & (counts >= self._admit_after)
        rows[fresh] = given = self._give_rows(keys[fresh], step)
        self.admitted += len(given)
        return rows, fresh

    def restore(self, keys: Ints, saved: NDArray[np.int32]) -> Ints:
        """Enters keys with their saved entries. Returns new rows for those that had one."""
        slots = self._enter(keys)
        self.index.entries[slots, COUNT:] = saved[:, COUNT:]
        return self._give_rows(keys[saved[:, ROW] >= 0], step=-1)

    def _enter(self, keys: Ints) -> Ints:
        if len(keys) > self.capacity:
            raise UsageError(
                f"One batch holds {len(keys):,} different ids, and the table has room for "
                f"{self.capacity:,}. Raise train.embeddings.memory or lower train.batch_size."
            )
        most = _KEYS_PER_ROW * self.capacity
        if self.keys + len(keys) > most:
            self._evict(self.keys + len(keys) - most, with_rows=False, step=-1)
        needed = int((self.keys + len(keys)) / LOAD) + 1
        if needed > len(self.index.keys):
            self.index = self.index.rebuilt(min(2 * needed, int(most / LOAD) + 1))
        slots = self.index.slots(keys, insert=True)
        seen = self.index.entries[:, SEEN]
        self.keys += int(np.count_nonzero(seen[slots] == 0))
        return slots

    def _give_rows(self, keys: Ints, step: int) -> Ints:
        if self.rows + len(keys) > self.capacity:
            self._evict(self.rows + len(keys) - self.capacity, with_rows=True, step=step)
        reused = self._free[: len(keys)]
        unused = self.extent + np.arange(len(keys) - len(reused))
        rows = np.concatenate([reused, unused], dtype=np.int64)
        self._free = self._free[len(keys) :]
        self.rows += len(keys)
        self.index.entries[:, ROW][self.index.slots(keys)] = rows
        return rows

    def _evict(self, needed: int, with_rows: bool, step: int) -> None:
        """Drops keys that have rows, or keys that wait, but none that `step` uses."""
        dropped = self._least_wanted(needed + self.capacity // _EVICTED_SHARE, with_rows, step)
        self.keys -= int(np.count_nonzero(dropped))
        if with_rows:
            freed = self.index.entries[:, ROW][dropped]
            self._free = np.append(self._free, freed)
            self.rows -= len(freed)
            self.evicted += len(freed)
        self.index = self.index.rebuilt(len(self.index.keys), dropped)

    def _least_wanted(self, count: int, with_rows: bool, step: int) -> Flags:
        worth = np.empty(len(self.index.keys), np.int64)
        for block in self.index.blocks():
            keys = self.index.keys[block]
            row, batches, seen = self.index.entries[block].T.astype(np.int64)
            batches = np.minimum(batches, 0x7FFF)
            rank = seen << 15 | batches if self._evict_by == "age" else batches << 31 | seen
            eligible = (keys != 0) & ((row >= 0) == with_rows) & (seen != step)
            worth[block] = np.where(eligible, rank << 16 | keys & 0xFFFF, _SPARED)
        last = min(count, len(worth)) - 1
        dropped: Flags = worth <= min(np.partition(worth, last)[last], _SPARED - 1)
        return dropped
