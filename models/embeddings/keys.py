"""Table merging: all fields of one width share one table, and a key's high bits name its field."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...features.arrays import Ints, owners
from ...features.errors import UsageError
from ..architecture import Lookup, Schema
from ..encoder import Encoded
from .kernels import add_rows

_OWN_KEYS_DISTINCT = 1_000_000


class Source(NamedTuple):
    """What one range of keys belongs to. A look-up with keys of its own has no field."""

    table: str
    field: str
    kind: str


@dataclass(frozen=True)
class _Bags:
    """The tags of one column of a look-up. Their keys begin at `start`."""

    column: int
    start: int
    offsets: Ints

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + int(self.offsets[-1]))


@dataclass(frozen=True)
class _Block:
    """The [rows, columns] keys of one look-up."""

    name: str
    span: slice
    shape: tuple[int, ...]
    bags: tuple[_Bags, ...]


@dataclass(frozen=True)
class Request:
    """All the keys of one width that a batch needs, and how their vectors form its look-ups."""

    keys: Ints
    blocks: tuple[_Block, ...]

    def split(self, vectors: Tensor) -> Iterator[tuple[str, Tensor]]:
        """From one vector for each key to [rows, fields, width] for each look-up."""
        for block in self.blocks:
            embedded = vectors[block.span].view(*block.shape, vectors.shape[1])
            for bags in block.bags:
                tags = vectors[bags.span]
                embedded[:, bags.column] = len(tags) and functional.embedding_bag(
                    torch.arange(len(tags), device=tags.device),
                    tags,
                    torch.tensor(bags.offsets[:-1], device=tags.device),
                )
            yield block.name, embedded

    def add_gradients(self, total: Tensor, rows: Tensor, embedded: Mapping[str, Tensor]) -> None:
        """The reverse of `split`: adds the gradient of the n-th key to `total[rows[n]]`."""
        for block in self.blocks:
            gradient = embedded[block.name].grad if block.name in embedded else None
            if gradient is None:
                continue
            for bags in block.bags:
                sizes = torch.as_tensor(np.diff(bags.offsets), device=total.device)
                owner = torch.as_tensor(owners(bags.offsets), device=total.device)
                shares = gradient[:, bags.column] / sizes.clamp(min=1)[:, None]
                add_rows(total, rows[bags.span], shares.index_select(0, owner))
                gradient[:, bags.column] = 0
            add_rows(total, rows[block.span], gradient.flatten(0, 1).contiguous())


class KeySpace:
    """Numbers the sources of one width, and makes their keys. No key is 0."""

    def __init__(self, schema: Schema, lookups: Mapping[str, Lookup], width: int) -> None:
        self.width = width
        self._lookups = {name: lookup for name, lookup in lookups.items() if lookup.width == width}
        found = {name: _columns(schema, name, lookup) for name, lookup in self._lookups.items()}
        distinct: dict[Source, int] = {}
        for _, source, count, _ in (column for columns in found.values() for column in columns):
            distinct[source] = max(distinct.get(source, 0), count)
        self.sources = sorted(distinct)
        self.distinct = sum(distinct.values())
        self._shift = 63 - max(len(self.sources), 1).bit_length()
        self._mask = (1 << self._shift) - 1
        prefix = {source: n << self._shift for n, source in enumerate(self.sources, 1)}
        self._columns = {
            name: (
                np.array([column.position for column in columns], np.int64),
                np.array([prefix[column.source] for column in columns], np.int64),
                [(n, column.bags) for n, column in enumerate(columns) if column.bags is not None],
            )
            for name, columns in found.items()
        }

    def source_of(self, keys: Ints) -> Ints:
        """Each key's position in `sources`."""
        return (keys >> self._shift) - 1

    def id_of(self, keys: Ints) -> Ints:
        """The low bits of the value that made each key; the same in every table of this width."""
        return keys & self._mask

    def keys_of(self, source: int, values: Ints) -> Ints:
        return values & self._mask | (source + 1) << self._shift

    def request(self, batch: Encoded) -> Request:
        values = batch.inputs.values
        by_place = {
            "user": values.user_SF,
            "history": values.history_TF,
            "candidate": values.candidate_CF,
        }
        parts, blocks, start = [], [], 0
        for name, lookup in self._lookups.items():
            positions, prefixes, tagged = self._columns[name]
            if lookup.keys:
                keys = lookup.keys(values) & self._mask
            else:
                keys = by_place[lookup.place].take(positions, axis=1)
                keys &= self._mask
            keys |= prefixes
            span = slice(start, start + keys.size)
            start, bags, tag_keys = span.stop, [], []
            for column, number in tagged:
                tags = batch.tags[lookup.place][number]
                keys[:, column] = prefixes[column]  # A stand-in, which `split` overwrites.
                tag_keys.append(tags.values & self._mask | prefixes[column])
                bags.append(_Bags(column, start, tags.offsets))
                start += len(tags.values)
            parts += [keys.ravel(), *tag_keys]
            blocks.append(_Block(name, span, keys.shape, tuple(bags)))
        return Request(np.concatenate(parts), tuple(blocks))


def key_spaces(schema: Schema, lookups: Mapping[str, Lookup]) -> list[KeySpace]:
    """One for each width, narrowest first."""
    widths = sorted({lookup.width for lookup in lookups.values()})
    return [KeySpace(schema, lookups, width) for width in widths]


class _Column(NamedTuple):
    position: int
    source: Source
    distinct: int
    bags: int | None
    """Which of its place's tag features this is."""


def _columns(schema: Schema, name: str, lookup: Lookup) -> list[_Column]:
    if lookup.keys:
        return [_Column(0, Source(lookup.table, "", "own"), _OWN_KEYS_DISTINCT, None)]
    fields = getattr(schema, lookup.place)
    first_tag = sum(field.kind != "tags" for field in fields)
    known = {
        field.name: _Column(
            position,
            Source(lookup.table, field.name, field.kind),
            field.distinct,
            position - first_tag if field.kind == "tags" else None,
        )
        for position, field in enumerate(fields)
    }
    for field in lookup.fields:
        if field not in known:
            raise UsageError(
                f'The look-up "{name}" asks for the {lookup.place} field "{field}". '
                f"Choose from: {', '.join(known) or 'none'}."
            )
    return [known[field] for field in lookup.fields]
