"""The stored form of samples: a block of them is one Parquet row.

Its numbers are one safetensors value, each integer array in the narrowest type that holds its
range. Parquet's nested columns spend time on every element; a binary value is only compressed.
"""

import json
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy
from numpy.typing import NDArray

from .arrays import Ints, offsets_of, owners
from .draft import Draft
from .ids import hash_ids
from .samples import Bags, Fields
from .spec import FeatureSpec, Group

_TEXTS = ("users", "items", "requests", "versions")
SCHEMA = pa.schema([("arrays", pa.binary()), *((name, pa.list_(pa.string())) for name in _TEXTS)])

_PLAIN = ("user_hash", "cut", "long", "time", "visible", "row", "repeat")
_PLAIN_TOKENS = ("history_time", "history_action", "history_row")
_OFFSETS = ("history_offsets", "candidate_offsets")


@dataclass(frozen=True)
class Block:
    arrays: bytes
    users: pa.Array
    """For each sample."""
    items: pa.Array
    """For each item row."""
    requests: pa.Array
    """For each run of candidates that share a request and a serving version."""
    versions: pa.Array

    @staticmethod
    def of(row: pa.Table) -> "Block":
        return Block(row["arrays"][0].as_py(), *(row[name][0].values for name in _TEXTS))

    def row(self) -> pa.Table:
        ends = pa.py_buffer(np.array([0, len(self.arrays)], np.int32))
        arrays = pa.Array.from_buffers(pa.binary(), 1, [None, ends, pa.py_buffer(self.arrays)])
        lists = [pa.ListArray.from_arrays([0, len(texts)], texts) for texts in self._texts()]
        return pa.table([arrays, *lists], schema=SCHEMA)

    def checksum(self) -> int:
        total = zlib.crc32(self.arrays)
        for texts in self._texts():
            total = zlib.crc32(hash_ids(texts).data, total)
        return total

    def _texts(self) -> list[pa.Array]:
        return [getattr(self, name).cast(pa.string()) for name in _TEXTS]


def pack(draft: Draft, runs: Ints) -> bytes:
    """The `arrays` of a block. `runs` holds the offsets of the runs that have request text."""
    writer = _Writer()
    for name in _PLAIN + _PLAIN_TOKENS:
        writer.integers(name, getattr(draft, name))
    for name in _OFFSETS:
        writer.integers(name, np.diff(getattr(draft, name)))
    writer.integers("runs", np.diff(runs))
    writer.integers("shown", draft.shown - draft.time)
    for place, counts in enumerate(draft.counts):
        writer.integers(f"counts.{place}", counts)
    # The first column is the hash of the item's text, which is stored.
    writer.columns("categories", draft.categories[:, 1:])
    writer.columns("labels", draft.labels)
    writer.floats("weight", draft.weight)
    for name in ("user", "details", "context"):
        writer.fields(name, getattr(draft, name))
    return writer.finish()


def unpack(spec: FeatureSpec, block: Block) -> Draft:
    reader = _Reader(block.arrays)
    plain = {name: reader.integers(name) for name in _PLAIN + _PLAIN_TOKENS}
    offsets = {name: offsets_of(reader.integers(name)) for name in _OFFSETS}
    size = len(plain["time"])
    height = sum(name.startswith("counts.") for name in reader.narrowed)
    counts = np.empty((height, size), np.int32)
    for place in range(height):
        counts[place] = reader.integers(f"counts.{place}")
    return Draft(
        **plain,
        **offsets,
        user=reader.fields("user", spec.user),
        details=reader.fields("details", spec.item),
        context=reader.fields("context", spec.context),
        categories=np.column_stack([hash_ids(block.items), reader.columns("categories")]),
        counts=counts,
        labels=reader.columns("labels"),
        weight=reader.floats("weight", size),
        request=np.repeat(hash_ids(block.requests), reader.integers("runs")),
        shown=plain["time"] + reader.integers("shown"),
    )


def row_ids(spec: FeatureSpec, block: Block) -> pa.Table:
    """Each candidate's ids as text, and its own time."""
    reader = _Reader(block.arrays)
    runs = owners(offsets_of(reader.integers("runs")))
    shown = reader.integers("time") + reader.integers("shown")
    time = pa.timestamp("ms", "UTC")
    return pa.table(
        {
            "user": block.users.take(owners(offsets_of(reader.integers("candidate_offsets")))),
            "item": block.items.take(reader.integers("row")),
            "request": block.requests.take(runs),
            "version": block.versions.take(runs),
            "time": pa.array(shown, time) if spec.timed else pa.nulls(len(shown), time),
        }
    )


class _Writer:
    def __init__(self) -> None:
        self.arrays: dict[str, NDArray[Any]] = {}
        self.planes: list[NDArray[np.uint8]] = []
        self.index: dict[str, tuple[int, int, int]] = {}

    def integers(self, name: str, values: NDArray[Any]) -> None:
        """Stored as the distance from the least, in planes of bytes: the high ones compress."""
        low, high = (int(values.min()), int(values.max())) if len(values) else (0, 0)
        width = -(-(high - low).bit_length() // 8)
        shifted = values - low if low else values
        for place in range(width):
            self.planes.append((shifted >> (8 * place) if place else shifted).astype(np.uint8))
        self.index[name] = low, width, len(values)

    def floats(self, name: str, values: NDArray[np.float32]) -> None:
        """A constant is stored once."""
        self.arrays[name] = np.ascontiguousarray(
            values[:1] if (values == values[:1]).all() else values
        )

    def columns(self, name: str, matrix: NDArray[Any]) -> None:
        self.arrays[name] = np.ascontiguousarray(matrix.T)

    def fields(self, name: str, fields: Fields) -> None:
        self.columns(f"{name}.categorical", fields.categorical)
        self.columns(f"{name}.numeric", fields.numeric)
        self.arrays[f"{name}.vectors"] = np.ascontiguousarray(fields.vectors)
        for place, bags in enumerate(fields.tags):
            self.integers(f"{name}.sizes.{place}", np.diff(bags.offsets))
            self.arrays[f"{name}.tags.{place}"] = np.ascontiguousarray(bags.values)

    def finish(self) -> bytes:
        # One tensor for all the integers, since safetensors spends time on each.
        planes = np.concatenate([np.zeros(0, np.uint8), *self.planes])
        index = np.frombuffer(json.dumps(self.index).encode(), np.uint8)
        return safetensors.numpy.save({**self.arrays, "planes": planes, "index": index})


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.arrays: dict[str, NDArray[Any]] = safetensors.numpy.load(content)
        self.narrowed: dict[str, tuple[int, NDArray[np.uint8]]] = {}
        start = 0
        for name, (low, width, size) in json.loads(self.arrays["index"].tobytes()).items():
            planes = self.arrays["planes"][start : start + width * size]
            self.narrowed[name], start = (low, planes.reshape(width, size)), start + width * size

    def integers(self, name: str) -> Ints:
        low, planes = self.narrowed[name]
        values = np.full(planes.shape[1], low, np.int64)
        for place, plane in enumerate(planes):
            values += plane.astype(np.int64) << (8 * place) if place else plane
        return values

    def floats(self, name: str, size: int) -> NDArray[np.float32]:
        return np.broadcast_to(self.arrays[name], size).copy()

    def columns(self, name: str) -> NDArray[Any]:
        return np.ascontiguousarray(self.arrays[name].T)

    def fields(self, name: str, group: Group) -> Fields:
        tags = tuple(
            Bags(
                offsets_of(self.integers(f"{name}.sizes.{place}")),
                self.arrays[f"{name}.tags.{place}"],
            )
            for place in range(len(group.tags))
        )
        categorical, numeric = self.columns(f"{name}.categorical"), self.columns(f"{name}.numeric")
        return Fields(categorical, numeric, tags, self.arrays[f"{name}.vectors"])
