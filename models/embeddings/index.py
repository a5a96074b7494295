"""The compact hash index from keys to rows. It lives on the host, whatever the device."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...features.arrays import Flags, Ints, compiled
from ...features.ids import scramble
from ..allocator import return_freed_memory

ROW, COUNT, SEEN = range(3)
"""The columns of `Index.entries`: the key's row or -1, its batches so far, and its latest step."""
LOAD = 0.75
SLOT_BYTES = 20
_BLOCK = 1 << 16


@dataclass(frozen=True)
class Index:
    """Open addressing with linear probing. A slot with key 0 is empty, and one always is."""

    keys: Ints
    entries: NDArray[np.int32]

    @staticmethod
    def empty(slots: int) -> "Index":
        entries = np.zeros((slots, 3), np.int32)
        entries[:, ROW] = -1
        return Index(np.zeros(slots, np.int64), entries)

    def slots(self, keys: Ints, insert: bool = False) -> Ints:
        """Where each key is. An absent key gets an empty slot, which it takes if `insert`."""
        slots = np.empty(len(keys), np.int64)
        _probe(self.keys, keys, insert, slots)
        return slots

    def rows(self, keys: Ints) -> Ints:
        """Each key's row, or -1."""
        return self.entries[:, ROW][self.slots(keys)].astype(np.int64)

    def blocks(self) -> Iterator[slice]:
        """Covers the slots in parts, so that a pass over a large index needs little memory."""
        return (slice(start, start + _BLOCK) for start in range(0, len(self.keys), _BLOCK))

    def rebuilt(self, slots: int, dropped: Flags | None = None) -> "Index":
        """The same entries, less those in `dropped` slots. No vector moves."""
        if slots > _BLOCK:
            return_freed_memory()
        index = Index.empty(slots)
        for block in self.blocks():
            kept = self.keys[block] != 0
            if dropped is not None:
                kept &= ~dropped[block]
            index.entries[index.slots(self.keys[block][kept], True)] = self.entries[block][kept]
        return index


def owner_of(keys: Ints, workers: int) -> NDArray[np.uint16]:
    """The worker that holds each key. It comes from other bits of the hash than the slot does."""
    hashes: NDArray[np.uint64] = scramble(keys.view(np.uint64))
    low = hashes & np.uint64(0xFFFFFFFF)
    return (low * np.uint64(workers) >> np.uint64(32)).astype(np.uint16)


def deduplicate(keys: Ints) -> tuple[Ints, Ints]:
    """The distinct keys in order of first appearance, and each key's position among them."""
    distinct, inverse = np.empty((2, len(keys)), np.int64)
    seen = np.zeros(2 * len(keys) + 1, np.int32)
    return distinct[: _deduplicate(keys, seen, distinct, inverse)], inverse


@compiled
def _probe(table: Ints, keys: Ints, insert: bool, slots: Ints) -> None:
    size = np.uint64(len(table))
    for n in range(len(keys)):
        slots[n] = (scramble(np.uint64(keys[n])) >> np.uint64(32)) * size >> np.uint64(32)
    for n in range(len(keys)):
        slot = slots[n]
        while table[slot] != keys[n] and table[slot] != 0:
            slot = slot + 1 if slot + 1 < len(table) else 0
        if insert:
            table[slot] = keys[n]
        slots[n] = slot


@compiled
def _deduplicate(keys: Ints, seen: NDArray[np.int32], distinct: Ints, inverse: Ints) -> int:
    size, count = np.uint64(len(seen)), 0
    for n in range(len(keys)):
        slot = np.int64((scramble(np.uint64(keys[n])) >> np.uint64(32)) * size >> np.uint64(32))
        while seen[slot] != 0 and distinct[seen[slot] - 1] != keys[n]:
            slot = slot + 1 if slot + 1 < len(seen) else np.int64(0)
        if seen[slot] == 0:
            distinct[count] = keys[n]
            count += 1
            seen[slot] = count
        inverse[n] = seen[slot] - 1
    return count
