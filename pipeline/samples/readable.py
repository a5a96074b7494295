"""Stored samples as one readable row for each impression."""

import datetime as dt
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...features import packing
from ...features.arrays import Floats, Ints, owners, ranges
from ...features.derived import CLOCK_TEXTS
from ...features.draft import expand
from ...features.layout import Side
from ...features.progress import Progress, silent
from ...features.samples import Fields
from ...features.spec import FeatureSpec, Group
from ..parts import write_whole
from ..tables import CleanTables
from .table import SampleTable
from .vocabulary import Vocabulary

ROWS, TOKENS = 8192, 1 << 22
"""The most rows and history tokens at a time: every row repeats its history."""


def readable_schema(spec: FeatureSpec) -> pa.Schema:
    types = dict.fromkeys(("user", "item", "request"), pa.string())
    types["time"] = pa.timestamp("ms", "UTC")
    for task in spec.layout.tasks:
        types[task.name] = pa.float32() if task.numeric else pa.int8()
    types["history"] = pa.list_(pa.string())
    counts = {
        name
        for each in spec.cross + spec.item_stats
        for name in each.names[: len(each.actions) * len(each.over)]
    }
    for side in (spec.layout.user, spec.layout.candidate):
        types |= {each.name: pa.string() for each in side.categorical}
        types |= {f.name: pa.int64() if f.name in counts else pa.float32() for f in side.numeric}
        types |= {each.name: pa.list_(pa.string()) for each in side.tags}
        types |= {each.name: pa.list_(pa.float32()) for each in side.vectors}
    if spec.weight:
        types.setdefault(spec.weight, pa.float32())
    return pa.schema(types)


def readable_rows(
    samples: SampleTable,
    tables: CleanTables,
    first_day: dt.date | None = None,
    last_day: dt.date | None = None,
) -> Iterator[pa.Table]:
    """Tables of `readable_schema`, in the order of the stored samples."""
    spec, schema, day = samples.spec, readable_schema(samples.spec), None
    words = _vocabularies(tables, "users", spec.user) | _vocabularies(tables, "items", spec.item)
    words |= dict.fromkeys(spec.clock, Vocabulary.of([pa.array(CLOCK_TEXTS)]))
    for unit in samples.units(first_day, last_day):
        if unit.day != day:
            day = unit.day
            words |= _vocabularies(tables, "impressions", spec.context, day)
        yield from _unit_rows(spec, samples.block(unit), words, schema)


def write_readable(
    samples: SampleTable,
    tables: CleanTables,
    output: Path,
    first_day: dt.date | None = None,
    last_day: dt.date | None = None,
    progress: Progress = silent,
) -> int:
    """Streams `readable_rows` to a Parquet file, which appears only once it is whole."""
    total = sum(unit.candidates for unit in samples.units(first_day, last_day))

    def reported() -> Iterator[pa.Table]:
        done = 0
        for rows in readable_rows(samples, tables, first_day, last_day):
            yield rows
            done += len(rows)
            progress(done, total)

    write_whole(reported(), readable_schema(samples.spec), output)
    return total


def _vocabularies(
    tables: CleanTables, table: str, group: Group, day: dt.date | None = None
) -> dict[str, Vocabulary]:
    return {
        each.name: Vocabulary.of_column(tables, table, each, day, day)
        for each in group.categorical + group.tags
        if each.column
    }


def _unit_rows(
    spec: FeatureSpec, block: packing.Block, words: Mapping[str, Vocabulary], schema: pa.Schema
) -> Iterator[pa.Table]:
    draft, ids = packing.unpack(spec, block), packing.row_ids(spec, block)
    samples = expand(spec, draft)
    sample = owners(samples.candidate_offsets)
    step = min(ROWS, TOKENS // int(samples.visible.max(initial=1)))
    for start in range(0, samples.candidates, step):
        rows = np.arange(start, min(start + step, samples.candidates))
        columns = {
            name: ids[name][start : start + step] for name in ("user", "item", "request", "time")
        }
        for origin, group in (("user", spec.user), ("item", spec.item)):
            columns |= {each.name: columns[origin] for each in group.categorical if not each.column}
        columns |= zip(spec.labels, map(_numbers, samples.labels[rows].T), strict=True)
        offsets, tokens = ranges(samples.history_offsets[sample[rows]], samples.visible[rows])
        columns["history"] = _lists(offsets, block.items.take(draft.history_row[tokens]))
        columns |= _side(spec.layout.user, samples.user.take(sample[rows]), words)
        columns |= _side(spec.layout.candidate, samples.candidate.take(rows), words)
        for names in spec.id_crosses:
            parts = [columns[name] for name in names]
            joined = pc.binary_join_element_wise(*parts, "|", null_handling="replace")
            columns["_x_".join(names)] = joined
        if spec.weight:
            columns.setdefault(spec.weight, pa.array(samples.weight[rows]))
        yield pa.table([columns[name] for name in schema.names], schema.names).cast(
            schema, safe=False
        )


def _side(side: Side, fields: Fields, words: Mapping[str, Vocabulary]) -> dict[str, pa.Array]:
    columns = {
        feature.name: words[feature.name].text(hashes)
        for feature, hashes in zip(side.categorical, fields.categorical.T, strict=True)
        if feature.name in words
    }
    for feature, values in zip(side.numeric, fields.numeric.T, strict=True):
        columns[feature.name] = _numbers(values)
    for feature, bags in zip(side.tags, fields.tags, strict=True):
        columns[feature.name] = _lists(bags.offsets, words[feature.name].text(bags.values))
    start = 0
    for feature in side.vectors:
        values, start = fields.vectors[:, start : start + feature.width], start + feature.width
        flat, absent = pa.array(values.ravel()), pa.array(np.isnan(values[:, 0]))
        lists = pa.FixedSizeListArray.from_arrays(flat, feature.width, mask=absent)
        columns[feature.name] = lists.cast(pa.list_(pa.float32()))
    return columns


def _numbers(values: Floats) -> pa.Array:
    return pa.array(values, mask=np.isnan(values))


def _lists(offsets: Ints, values: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(offsets.astype(np.int32), values)
