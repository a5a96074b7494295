"""The baseline that needs no model: each item's label rate in the training rows, smoothed."""

from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from ...features.arrays import Ints
from ...features.ids import hash_ids
from ...models.storage import Folder
from ..parts import read_parts, scratch, write_parts
from .rows import Part, Rows
from .scoring import score_columns
from .snapshot import Snapshot

_PRIOR_ROWS = 20
"""An item's rate starts as if this many rows had shown the overall one."""


def score_historical(snapshot: Snapshot, training: Rows, holdout: Rows, folder: Folder) -> None:
    """Writes the holdout's scores as `score_rows` does."""
    run, progress = snapshot.compute.run, snapshot.progress
    with scratch(snapshot.workspace, "historical") as work:
        write_parts(partial(_totals, training), training.tasks(), work / "totals", run, progress)
        write_parts(_merged, [work / "totals"], work / "merged", run)
        write_parts(partial(_scored, work / "merged", holdout), holdout.tasks(), folder, run)


def _items(rows: Rows, part: Part) -> Ints:
    return hash_ids(rows.table.read_ids(part.unit)["item"])[part.start : part.stop]


def _totals(rows: Rows, parts: tuple[Part, ...]) -> pa.Table:
    frames = []
    for part in parts:
        samples, columns = rows.read(part), {}
        for task, labels in enumerate(samples.labels.T.astype(np.float64)):
            columns[f"rows{task}"] = np.where(np.isnan(labels), 0.0, samples.weight.astype(float))
            columns[f"sum{task}"] = np.nan_to_num(labels) * samples.weight
        frames.append(pl.DataFrame({"item": _items(rows, part), **columns}))
    return pl.concat(frames).group_by("item").sum().to_arrow()


def _merged(folder: Folder) -> pa.Table:
    parts = map(pl.DataFrame, read_parts(folder))
    merged = next(parts)
    for part in parts:
        merged = pl.concat([merged, part]).group_by("item").sum()
    return merged.to_arrow()


def _scored(merged: Folder, rows: Rows, parts: tuple[Part, ...]) -> pa.Table:
    totals, tables = pl.DataFrame(next(read_parts(merged))), []
    for part in parts:
        samples, items = rows.read(part), pl.DataFrame({"item": _items(rows, part)})
        found = items.join(totals, on="item", how="left", maintain_order="left").fill_null(0)
        scores = np.empty_like(samples.labels)
        for task in range(scores.shape[1]):
            above, below = f"sum{task}", f"rows{task}"
            overall = float(totals[above].sum()) / (float(totals[below].sum()) or 1.0)
            scores[:, task] = (found[above] + _PRIOR_ROWS * overall) / (found[below] + _PRIOR_ROWS)
        tables.append(pa.table(score_columns(rows.table.spec, samples, scores)))
    return pa.concat_tables(tables)
