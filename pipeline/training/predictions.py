"""Batch scores for logged impressions, as one Parquet file."""

import datetime as dt
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...features.errors import UsageError
from ...features.spec import FeatureSpec
from ...models.config import Precision
from ...models.records import Version
from ..parts import read_parts, scratch, write_parts, write_whole
from .holdout import describe, span_of
from .recipe import Recipe
from .rows import Part, Rows
from .scoring import Scorer
from .snapshot import Snapshot

_IDS = ("user", "item", "request", "time")


def write_predictions(
    snapshot: Snapshot,
    record: Version,
    output: Path,
    first: dt.date | None = None,
    last: dt.date | None = None,
    precision: Precision = "auto",
) -> int:
    """Features come from the version's own settings. Returns the number of rows."""
    spec = Recipe.of(record).spec
    if not spec.timed and (first or last):
        raise UsageError("The impressions have no time, so --from and --to cannot choose days.")
    table = snapshot.samples(spec)
    days = [day for day in table.days() if (first or day) <= day <= (last or day)]
    if not days:
        held = f"cover {describe(span_of(table, table.days()))}" if table.days() else "are empty"
        raise UsageError(
            f"There is no impression from {first or 'the start'} to {last or 'the end'}: "
            f"the logs {held}. Change --from or --to."
        )
    rows = Rows.of(table, span_of(table, days))
    scorer = Scorer(snapshot.registry.bundle(record.version), precision, snapshot.compute.device)
    with scratch(snapshot.workspace, "predictions") as folder:
        make = partial(_predicted, scorer, rows)
        count = write_parts(make, rows.tasks(), folder, snapshot.compute.score, snapshot.progress)
        write_whole(read_parts(folder), _schema(spec), output)
    return count


def _schema(spec: FeatureSpec) -> pa.Schema:
    ids = zip(_IDS, (*[pa.string()] * 3, pa.timestamp("ms", "UTC")), strict=True)
    labels = [(n, pa.float32() if label.numeric else pa.int8()) for n, label in spec.labels.items()]
    return pa.schema([*ids, *labels, *((f"p_{name}", pa.float32()) for name in spec.labels)])


def _predicted(scorer: Scorer, rows: Rows, parts: tuple[Part, ...]) -> pa.Table:
    model, tables = scorer.model(), []
    for part in parts:
        samples, ids = rows.read(part), rows.table.read_ids(part.unit)
        labels = [pa.array(column, mask=np.isnan(column)) for column in samples.labels.T]
        columns = [*ids.select(_IDS).columns, *labels, *map(pa.array, model.score(samples).T)]
        schema = _schema(model.spec)
        tables.append(pa.table(columns, names=schema.names).cast(schema))
    return pa.concat_tables(tables)
