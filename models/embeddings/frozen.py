"""The tables in scoring: read in place from a bundle's files, and never inserted into."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from ...features.arrays import Flags, Floats, Ints
from ..encoder import Encoded
from .index import ROW, owner_of
from .kernels import read_rows
from .keys import KeySpace
from .table import SavedTable, read_chunks


class FrozenTables:
    """`shards` holds, for each width, the tables of the workers that trained the model."""

    def __init__(
        self, spaces: Sequence[KeySpace], shards: Mapping[int, Sequence[SavedTable]]
    ) -> None:
        self.spaces = tuple(spaces)
        self._shards = shards
        self._chunks = {
            width: tuple(chunk for table in tables for chunk in table.chunks)
            for width, tables in shards.items()
        }
        self.lookups = 0
        """How many ids have been looked up; buckets and other made-up values do not count."""
        self.unknown = 0
        """How many of those had no vector of their own."""
        self._is_id = {
            space.width: np.array([source.kind == "categorical" for source in space.sources], bool)
            for space in spaces
        }

    @property
    def nbytes(self) -> int:
        tables = (table for tables in self._shards.values() for table in tables)
        return sum(tensor.nbytes for table in tables for tensor in table.tensors().values())

    @property
    def parameters(self) -> int:
        """The numbers in the vectors that ids hold."""
        return sum(
            width * int(np.count_nonzero(table.index.entries[:, ROW] >= 0))
            for width, tables in self._shards.items()
            for table in tables
        )

    def embed(self, batch: Encoded, device: torch.device) -> dict[str, Tensor]:
        embedded: dict[str, Tensor] = {}
        for space in self.spaces:
            request = space.request(batch)
            embedded.update(request.split(self._read(space, request.keys).to(device)))
        return embedded

    def knows(self, field: str, values: Ints) -> Flags:
        """Whether each value of a field has a vector of its own."""
        for space in self.spaces:
            for number, source in enumerate(space.sources):
                if source.field == field:
                    return self._rows(self._shards[space.width], space.keys_of(number, values)) >= 0
        return np.zeros(len(values), bool)

    def vectors(self, table: str, field: str, width: int) -> tuple[Ints, Floats]:
        """The sorted ids of one field that training has moved, and their vectors."""
        space = next(space for space in self.spaces if space.width == width)
        wanted = [n for n, source in enumerate(space.sources) if source[:2] == (table, field)]
        ids, vectors = [], []
        for shard in self._shards[width]:
            keys, rows = shard.index.keys, shard.index.entries[:, ROW]
            chosen = (rows >= 0) & np.isin(space.source_of(keys), wanted)
            found, squares = shard.read(rows[chosen].astype(np.int64))
            moved = squares.numpy() > 0
            ids.append(space.id_of(keys[chosen][moved]))
            vectors.append(found.numpy()[moved])
        order = np.argsort(np.concatenate(ids))
        return np.concatenate(ids)[order], np.concatenate(vectors)[order]

    def _read(self, space: KeySpace, keys: Ints) -> Tensor:
        shards = self._shards[space.width]
        rows = self._rows(shards, keys)
        sources, absent = space.source_of(keys), np.flatnonzero(rows < 0)
        is_id = self._is_id[space.width]
        self.lookups += int(np.count_nonzero(is_id[sources]))
        self.unknown += int(np.count_nonzero(is_id[sources[absent]]))

        defaults = shards[0].defaults
        rows[absent] = sources[absent] - len(defaults)
        vectors, origins = torch.empty(len(keys), space.width), torch.from_numpy(rows)
        if len(absent):
            read_rows(vectors, origins, defaults, -len(defaults))
        read_chunks(vectors, origins, self._chunks[space.width])
        return vectors

    @staticmethod
    def _rows(shards: Sequence[SavedTable], keys: Ints) -> Ints:
        """Rows are numbered through the chunks of all shards."""
        if len(shards) == 1:
            return shards[0].index.rows(keys)
        rows, owners, first = np.empty_like(keys), owner_of(keys, len(shards)), 0
        for rank, shard in enumerate(shards):
            mine = np.flatnonzero(owners == rank)
            found = shard.index.rows(keys[mine])
            rows[mine] = np.where(found < 0, -1, found + first)
            first += sum(map(len, shard.chunks))
        return rows
