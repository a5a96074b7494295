"""Rough sizes of a run, from samples of its sources."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ...features.spec import FeatureSpec
from ..ingest.schema import payload
from ..ingest.target import Target
from ..samples.plan import TASK_BYTES
from .sample import Sample

_PROCESS_BYTES = 400 << 20
# Sorting holds the rows, their copy and the keys.
_COPIES = 3
# A vector of 32 float32, its optimiser state and its place in the index.
_ID_BYTES = 160


@dataclass(frozen=True)
class Estimate:
    candidates: int
    """Rows to learn from, sampled negatives included."""
    worker_bytes: int
    """The peak of one worker in the data steps."""
    ids: int
    """Distinct values of all categorical features."""
    embedding_bytes: int


def estimate(spec: FeatureSpec, samples: Mapping[str, Sample]) -> Estimate:
    shown = samples["impressions"]
    copies = 1 + max(label.negatives or 0 for label in spec.labels.values())
    held = sum(each.rows.nbytes * _scale(each) for each in samples.values())
    layout = spec.layout.candidate
    width = 8 * len(layout.categorical) + 4 * len(layout.numeric)
    building = held + shown.estimated_rows * copies * width
    peak = _COPIES * max(min(held, Target.task_bytes), min(building, TASK_BYTES))
    ids = 0
    for table, role, group in (
        ("users", "user", spec.user),
        ("items", "item", spec.item),
        ("impressions", "", spec.context),
    ):
        for each in group.categorical + group.tags:
            if each.column:
                ids += _distinct(samples[table], payload("text", each.column))
            else:
                listed = _distinct(samples[table], "key") if table in samples else 0
                ids += max(listed, _distinct(shown, role))
    return Estimate(shown.estimated_rows * copies, int(_PROCESS_BYTES + peak), ids, ids * _ID_BYTES)


def _scale(sample: Sample) -> float:
    return max(sample.estimated_rows / max(len(sample.rows), 1), 1)


def _distinct(sample: Sample, column: str) -> int:
    """Each value seen once stands for the square root of the scale, as in Charikar's estimator."""
    counts: pa.Array = pc.value_counts(sample.rows[column].drop_null()).field("counts")
    once = int((counts.to_numpy() == 1).sum())
    return round(len(counts) - once + once * math.sqrt(_scale(sample)))
