"""One worker's part of the merged table of one width: directory, vectors and optimiser state."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...features.arrays import Floats, Ints
from ...features.ids import combine
from ..training.config import EmbeddingsConfig
from ..workers import Workers
from .directory import BYTES_PER_ROW, MAX_ROWS, Directory
from .index import ROW, SEEN, Index, owner_of
from .kernels import adagrad, add_rows, read_rows
from .keys import KeySpace

CHUNK_BYTES = 256 << 20
INITIAL_SPREAD = 0.02
_RESTORE_BYTES = 16 << 20


def row_bytes(width: int) -> int:
    """What one row takes from the memory cap."""
    return 4 * (width + 1) + BYTES_PER_ROW


@dataclass(frozen=True)
class SavedTable:
    """One worker's table as it is stored; the arrays are usually mapped from a file."""

    index: Index
    chunks: tuple[Tensor, ...]
    squares: tuple[Tensor, ...]
    defaults: Tensor
    """[sources, width] the vector of an id that has no row."""
    default_squares: Tensor

    def tensors(self) -> dict[str, Tensor]:
        return {
            "keys": torch.from_numpy(self.index.keys),
            "entries": torch.from_numpy(self.index.entries),
            "defaults": self.defaults,
            "default_squares": self.default_squares,
            **{f"vectors.{n}": chunk for n, chunk in enumerate(self.chunks)},
            **{f"squares.{n}": squares for n, squares in enumerate(self.squares)},
        }

    @staticmethod
    def from_tensors(tensors: Mapping[str, Tensor]) -> "SavedTable":
        numbers = range(sum(name.startswith("vectors.") for name in tensors))
        return SavedTable(
            Index(tensors["keys"].numpy(), tensors["entries"].numpy()),
            tuple(tensors[f"vectors.{n}"] for n in numbers),
            tuple(tensors[f"squares.{n}"] for n in numbers),
            tensors["defaults"],
            tensors["default_squares"],
        )

    def read(self, rows: Ints) -> tuple[Tensor, Tensor]:
        """The vectors and sums of squares of some rows."""
        vectors, squares = torch.empty(len(rows), self.defaults.shape[1]), torch.empty(len(rows), 1)
        read_chunks(vectors, torch.from_numpy(rows), self.chunks)
        read_chunks(squares, torch.from_numpy(rows), tuple(part[:, None] for part in self.squares))
        return vectors, squares[:, 0]


@dataclass(frozen=True)
class Visit:
    """What the host has worked out for the distinct keys that one step asks of this worker."""

    rows: Tensor
    """Where each key's vector is stored after the step; -1 for a key that waits for admission."""
    origins: Tensor
    """Where it is read from: its row, or, counted from the end, its source's default."""
    fresh: Tensor
    fresh_positions: Tensor
    noise: Tensor
    extent: int


class Table:
    """Vectors lie in chunks, so that growing copies none.

    A new row starts at its field's default plus a little noise hashed from the seed and the key.
    The default learns from every id that has no row yet, so it fits the ids that serving has not
    seen. It is replicated.
    """

    def __init__(
        self, space: KeySpace, capacity: int, config: EmbeddingsConfig, seed: int, workers: Workers
    ) -> None:
        self.space = space
        self.directory = Directory(min(capacity, MAX_ROWS), config.admit_after, config.evict)
        self._caution = config.caution
        self._workers = workers
        self._salts = combine(np.arange(-(-space.width // 4)), seed)
        self._chunk_rows = max(1, CHUNK_BYTES // (4 * space.width))
        self.chunks: list[Tensor] = []
        self._squares: list[Tensor] = []
        count, device = len(space.sources), workers.device
        self.defaults = torch.zeros(count, space.width, device=device)
        self._default_squares = torch.zeros(count, device=device)
        self._default_rows = torch.arange(count, device=device)
        self._never_fresh = torch.zeros(count, dtype=torch.bool, device=device)

    @property
    def nbytes(self) -> int:
        index = self.directory.index
        vectors = self.directory.extent * 4 * (self.space.width + 1)
        return index.keys.nbytes + index.entries.nbytes + vectors

    def visit(self, keys: Ints, step: int, counted: bool) -> Visit:
        """The host's part of a look-up. It touches no vector, so it may run steps ahead."""
        rows, fresh = self.directory.visit(keys, step, counted)
        default = self.space.source_of(keys) - len(self.defaults)
        origins = np.where(fresh | (rows < 0), default, rows)
        arrays = (rows, origins, fresh, np.flatnonzero(fresh), self._noise(keys[fresh]))
        rows_, origins_, fresh_, positions, noise = map(self._workers.upload, arrays)
        return Visit(rows_, origins_, fresh_, positions, noise, self.directory.extent)

    def read(self, visit: Visit) -> Tensor:
        self._grow(visit.extent)
        vectors = self.defaults.new_empty(len(visit.rows), self.space.width)
        read_rows(vectors, visit.origins, self.defaults, -len(self.defaults))
        read_chunks(vectors, visit.origins, tuple(self.chunks))
        add_rows(vectors, visit.fresh_positions, visit.noise)
        return vectors

    def update(self, visit: Visit, vectors: Tensor, gradients: Tensor, rate: float) -> None:
        """`vectors` is what `read` gave. Every worker must call this at every step."""
        step = (vectors, gradients, rate, self._caution)
        for first, chunk, squares in self._parts():
            adagrad(chunk, squares, first, visit.rows, visit.fresh, *step)

        count = len(self.defaults)
        by_source = gradients.new_zeros(count + 1, self.space.width)
        add_rows(by_source, (visit.origins + count).clamp_(max=count), gradients)
        step = (self.defaults, self._workers.sum(by_source[:count]), rate, self._caution)
        rows, fresh = self._default_rows, self._never_fresh
        adagrad(self.defaults, self._default_squares, 0, rows, fresh, *step)

    def saved(self) -> SavedTable:
        """On a CPU this copies nothing, and holds only until the next step."""
        extent = self.directory.extent
        return SavedTable(
            self.directory.index,
            tuple(chunk[: extent - first].cpu() for first, chunk, _ in self._parts()),
            tuple(squares[: extent - first].cpu() for first, _, squares in self._parts()),
            self.defaults.cpu(),
            self._default_squares.cpu(),
        )

    def restore(self, saved: SavedTable, seen_after: int = 0) -> None:
        """Takes this worker's keys, unless they were last seen at or before step `seen_after`."""
        self.defaults.copy_(saved.defaults)
        self._default_squares.copy_(saved.default_squares)
        size = min(self.directory.capacity, _RESTORE_BYTES // row_bytes(self.space.width))
        parts = -(-len(saved.index.keys) // size)
        for part in range(parts):
            # Strided: neighbouring slots have like hashes, and would pile up in the new index.
            keys, entries = saved.index.keys[part::parts].copy(), saved.index.entries[part::parts]
            mine = owner_of(keys, self._workers.count) == self._workers.rank
            mine &= (keys != 0) & (entries[:, SEEN] > seen_after)
            entries = entries[mine]
            rows = self.directory.restore(keys[mine], entries)
            vectors, sums = saved.read(entries[entries[:, ROW] >= 0, ROW].astype(np.int64))
            self._grow(self.directory.extent)
            for first, chunk, squares in self._parts():
                inside = torch.from_numpy((rows >= first) & (rows < first + len(chunk)))
                local = (torch.from_numpy(rows)[inside] - first).to(chunk.device)
                chunk[local] = vectors[inside].to(chunk.device)
                squares[local] = sums[inside].to(chunk.device)

    def _parts(self) -> Iterator[tuple[int, Tensor, Tensor]]:
        for n, (chunk, squares) in enumerate(zip(self.chunks, self._squares, strict=True)):
            yield n * self._chunk_rows, chunk, squares

    def _grow(self, extent: int) -> None:
        # On a CPU, the pages of a chunk take memory only once they are written.
        while (first := len(self.chunks) * self._chunk_rows) < extent:
            rows = min(self._chunk_rows, self.directory.capacity - first)
            self.chunks.append(self.defaults.new_empty(rows, self.space.width))
            self._squares.append(self.defaults.new_empty(rows))

    def _noise(self, keys: Ints) -> Floats:
        bits = combine(keys[:, None], self._salts).view(np.int16)[:, : self.space.width]
        return bits * np.float32(INITIAL_SPREAD / 2**15)


def read_chunks(out: Tensor, rows: Tensor, chunks: tuple[Tensor, ...]) -> None:
    """Fills `out` where `rows` is not negative."""
    first = 0
    for chunk in chunks:
        read_rows(out, rows, chunk, first)
        first += len(chunk)
