"""Batch scoring on Ray Data. Tasks read their own parts, so every row is scored exactly once."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...features.arrays import Floats, Ints, owners
from ...features.samples import Samples
from ...features.spec import FeatureSpec
from ...models.config import Precision
from ...models.metrics import Outcomes
from ...models.records import TaskMetrics
from ...models.storage import Folder
from ..parts import read_parts, write_parts
from .rows import Part, Rows
from .slices import slice_columns
from .snapshot import Snapshot

if TYPE_CHECKING:
    from ...models.model import Model


@dataclass(frozen=True)
class Scorer:
    """A model as tasks are given it. A worker loads it once for all the tasks of one job."""

    bundle: Folder
    precision: Precision = "auto"
    device: str = "cpu"
    job: str = field(default_factory=lambda: uuid.uuid4().hex)

    def model(self) -> "Model":
        return _load(self)


@lru_cache(maxsize=1)
def _load(scorer: Scorer) -> "Model":
    from ...models.bundle import load_bundle

    return load_bundle(scorer.bundle, scorer.precision, scorer.device)


@dataclass(frozen=True)
class Scores:
    """Scored rows with all that metrics need, as flat columns."""

    spec: FeatureSpec
    columns: Mapping[str, NDArray[Any]]

    @staticmethod
    def read(folder: Folder, spec: FeatureSpec) -> "Scores":
        table = pa.concat_tables(read_parts(folder))
        return Scores(spec, {name: table[name].to_numpy() for name in table.column_names})

    def __len__(self) -> int:
        return len(self.columns["key"])

    def take(self, rows: Ints) -> "Scores":
        return Scores(self.spec, {name: values[rows] for name, values in self.columns.items()})

    def predicted(self, task: str) -> Floats:
        return self.columns[f"score:{task}"]

    def outcomes(self, task: str) -> Outcomes:
        parts = (self.columns[name] for name in (f"label:{task}", "weight", "user", "group"))
        labels, weight, users, groups = parts
        return Outcomes.of(labels, weight, users, groups, self.spec.labels[task].numeric)

    def measure(self, task: str) -> TaskMetrics:
        by: Literal["request", "user"] = "request" if self.spec.requests else "user"
        return self.outcomes(task).measure(self.predicted(task), by, self.spec.sampled)

    def metrics(self) -> dict[str, TaskMetrics]:
        return {task: self.measure(task) for task in self.spec.labels}

    def paired(self, other: "Scores") -> tuple["Scores", "Scores"]:
        """The rows that both hold, in one order."""
        ours, theirs = self.columns["key"], other.columns["key"]
        if np.array_equal(ours, theirs):
            return self, other
        _, here, there = np.intersect1d(ours, theirs, return_indices=True)
        return self.take(here), other.take(there)


def score_rows(snapshot: Snapshot, scorer: Scorer, rows: Rows, folder: Folder) -> int:
    """Writes what `Scores.read` reads. Returns the number of rows."""
    make = partial(_scored, scorer, rows)
    return write_parts(make, rows.tasks(), folder, snapshot.compute.score, snapshot.progress)


def score_columns(spec: FeatureSpec, samples: Samples, scores: Floats) -> dict[str, NDArray[Any]]:
    columns: dict[str, NDArray[Any]] = {
        "key": samples.key,
        "user": samples.user_hash[owners(samples.candidate_offsets)],
        "group": samples.group,
        "weight": samples.weight,
    }
    for place, task in enumerate(spec.labels):
        columns[f"label:{task}"] = np.ascontiguousarray(samples.labels[:, place])
        columns[f"score:{task}"] = np.ascontiguousarray(scores[:, place])
    return columns


def _scored(scorer: Scorer, rows: Rows, parts: tuple[Part, ...]) -> pa.Table:
    model, tables = scorer.model(), []
    for part in parts:
        samples = rows.read(part)
        columns = score_columns(model.spec, samples, model.score(samples))
        columns["day"] = np.full(samples.candidates, part.unit.day.toordinal(), np.int32)
        tables.append(pa.table(columns | slice_columns(model, samples)))
    return pa.concat_tables(tables)
