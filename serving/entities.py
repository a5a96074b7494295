"""Versions of users and items, from the store's rows to the kernel's arrays.

A table of versions has `key`, `time`, and a column `kind:name` for each entry of a `Row`.
"""

import math
from collections.abc import Mapping, Sequence

import pyarrow as pa

from ..features.fields import posted_fields, read_fields
from ..features.spec import Group, Kind
from ..features.text import number_of, text_of
from ..features.versions import Versions
from .store.publication import Publication, Source
from .store.records import Row, Update, keys_and_times

_TYPES = {"text": pa.string(), "number": pa.float64(), "vector": pa.list_(pa.float32())}


def entry(kind: Kind, column: str) -> str:
    return f"{kind}:{column}"


def versions_of_table(group: Group, table: pa.Table) -> Versions:
    fields = read_fields(group, len(table), lambda column, kind: table[entry(kind, column)])
    return Versions.of(group, table["key"].to_numpy(), table["time"].to_numpy(), fields)


def versions_of_rows(group: Group, found: Sequence[Update]) -> Versions:
    def read(column: str, kind: Kind) -> pa.Array:
        return pa.array([each.row.get(entry(kind, column)) for each in found], _TYPES[kind])

    return Versions.of(group, *keys_and_times(found), read_fields(group, len(found), read))


def newest(found: Sequence[Update], time: int) -> Update | None:
    """The version that holds at a time. Of two with one time, the later in the list."""
    holding = (each for each in reversed(found) if each.time <= time)
    return max(holding, key=lambda each: each.time, default=None)


def posted_row(publication: Publication, source: Source, values: Mapping[str, object]) -> Row:
    """The entries for some posted columns. Raises `ValueError` naming one that is wrong."""
    kinds = publication.columns(source)
    separators: dict[str, str] = {}
    for spec in publication.specs:
        separators |= spec.separators(source)
        group = spec.user if source == "users" else spec.catalog
        posted_fields(group, 1, {column: [value] for column, value in values.items()})
    row: Row = {}
    for column, value in values.items():
        if column not in kinds:
            known = ", ".join(sorted(kinds)) or "there are none"
            raise ValueError(f'"{column}" is not among the features of the {source} ({known})')
        for kind in kinds[column]:
            if kind == "text":
                row[entry(kind, column)] = text_of(value, separators.get(column))
            elif kind == "number":
                row[entry(kind, column)] = None if math.isnan(n := number_of(value)) else n
            else:
                listed = value if isinstance(value, list) else []
                row[entry(kind, column)] = [number_of(each) for each in listed] or None
    return row


def source_values(row: Row) -> dict[str, object]:
    """A row by source column, as a file would have it. Text wins, as it holds the most."""
    entries = sorted(row, key=lambda name: name.startswith("text:"))
    return {name.partition(":")[2]: row[name] for name in entries}
