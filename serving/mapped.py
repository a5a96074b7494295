"""Published tables as files on this machine, which its replicas map and so share."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..features.samples import Bags, Fields
from ..features.versions import Versions
from .store.online import OnlineStore
from .store.publication import Publication


def table_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    return bytes(sink.getvalue())


class MappedFiles:
    """One generation's. Those of older ones are deleted, which does not disturb their readers."""

    def __init__(self, store: OnlineStore, publication: Publication) -> None:
        self._store, self._generation = store, publication.generation
        self._folder = store.scratch / f"{publication.generation}-{publication.key}"
        self._folder.mkdir(parents=True, exist_ok=True)
        for other in store.scratch.iterdir():
            if int(other.name.partition("-")[0]) < publication.generation - 1:
                shutil.rmtree(other, ignore_errors=True)

    def table(self, name: str) -> pa.Table:
        """A table that was published under this name."""
        return self._mapped(name, lambda: self._store.file(self._generation, name))

    def versions(self, name: str, make: Callable[[], Versions]) -> Versions:
        """What `make` gives, which is called only if no other replica has done so."""

        def content() -> bytes:
            made = make()
            fields = made.fields
            arrays: list[NDArray[Any]] = [made.key, made.time]
            arrays += [fields.categorical, fields.numeric, fields.vectors]
            arrays += [array for bags in fields.tags for array in (bags.offsets, bags.values)]
            whole = [pa.LargeListArray.from_arrays([0, each.size], each.ravel()) for each in arrays]
            return table_bytes(pa.table(whole, [str(place) for place in range(len(whole))]))

        columns = self._mapped(name, content).columns
        key, time, *rest = (column.chunk(0).values.to_numpy() for column in columns)
        rows = len(key) + 1
        categorical, numeric, vectors = (np.reshape(a, (rows, len(a) // rows)) for a in rest[:3])
        tags = tuple(map(Bags, rest[3::2], rest[4::2]))
        return Versions(key, time, Fields(categorical, numeric, tags, vectors))

    def _mapped(self, name: str, content: Callable[[], bytes]) -> pa.Table:
        path = self._folder / f"{name}.arrow"
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=self._folder) as unfinished:
                (draft := Path(unfinished, name)).write_bytes(content())
                draft.replace(path)
        return pa.ipc.open_file(pa.memory_map(str(path))).read_all()
