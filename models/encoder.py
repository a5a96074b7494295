"""The state fitted on training data, and how it turns samples into what an architecture reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..features.arrays import Flags, Floats, Ints, compiled, owners
from ..features.layout import Layout, Origin, Side
from ..features.samples import Bags, Fields, Samples
from .architecture import Field, Inputs, Place, Schema, Values
from .products import with_products

EDGES = 32
"""The most quantile edges of one numeric feature."""
_ROWS_PER_BUCKET = 1000
_FIT_ROWS = 50_000
_DENSE_LIMIT = 6.0
"""Standard deviations. A wild value at serving time must not swamp the other features."""
_AGE_BUCKETS = 64
_AGE_EDGES_MS = 1000 * 2 ** np.arange(4, 30, dtype=np.int64)

_Owner = Literal["user", "candidate"]


@dataclass(frozen=True)
class Encoded:
    """A batch on the host, before its embeddings are looked up."""

    tags: Mapping[Place, tuple[Bags, ...]]
    inputs: Inputs
    """With nothing embedded yet."""

    def moved(self, upload: Callable[[Tensor], Tensor]) -> Inputs:
        """The offsets and counts stay on the host, where attention is planned."""
        inputs = self.inputs
        return replace(
            inputs,
            user_dense=upload(inputs.user_dense),
            candidate_dense=upload(inputs.candidate_dense),
            sample=upload(inputs.sample),
        )

    def after(self, tokens: int) -> "Encoded":
        """A batch of one sample, without its leading history tokens."""
        inputs = self.inputs
        rest = replace(
            inputs,
            history_offsets=torch.from_numpy(np.array([0, len(inputs.history_visible) - tokens])),
            history_visible=inputs.history_visible[tokens:],
            values=replace(inputs.values, history_TF=inputs.values.history_TF[tokens:]),
        )
        return Encoded(self.tags, rest)


class Encoder:
    """Bucket edges, scales and base rates. They stay fixed across warm starts."""

    def __init__(self, layout: Layout, state: Mapping[str, NDArray[Any]]) -> None:
        self.layout = layout
        self.state = dict(state)

    @staticmethod
    def fit(layout: Layout, samples: Samples, share: float = 1.0) -> "Encoder":
        """Fits on `samples`, a random `share` of the training data."""
        state = _fit_labels(layout, samples)
        for owner, fields in (("user", samples.user), ("candidate", samples.candidate)):
            state |= {f"{owner}.{name}": value for name, value in _fit_side(fields, share).items()}
        columns = [*samples.history.T, samples.history_action]
        state["history.distinct"] = np.array([_distinct(column, share) for column in columns])
        return Encoder(layout, state)

    @cached_property
    def schema(self) -> Schema:
        layout, history = self.layout, []
        if layout.history:
            *counts, actions = self.state["history.distinct"].tolist()
            for feature, count in zip(layout.history, counts, strict=True):
                history.append(Field(feature.name, "categorical", feature.origin, count))
            history.append(Field("history_action", "action", "user", actions))
            history.append(Field("history_age", "age", "user", 2 * len(_AGE_EDGES_MS)))
        return Schema(
            user=_fields(layout.user, self.state["user.distinct"]),
            history=tuple(history),
            candidate=_fields(layout.candidate, self.state["candidate.distinct"]),
            user_dense=_dense_origins(layout.user),
            candidate_dense=_dense_origins(layout.candidate),
            tasks=layout.tasks,
        )

    def encode(self, samples: Samples) -> Encoded:
        user, user_dense = self._side("user", samples.user)
        candidate, candidate_dense = self._side("candidate", samples.candidate)
        history, history_visible = _history(samples)
        sample = owners(samples.candidate_offsets)
        arrays: dict[str, NDArray[Any]] = {
            "user_dense": user_dense,
            "candidate_dense": candidate_dense,
            "history_offsets": samples.history_offsets,
            "history_visible": history_visible,
            "long": samples.long,
            "candidate_offsets": samples.candidate_offsets,
            "visible": samples.visible,
            "sample": sample,
        }
        # Arrow's buffers are read-only, which PyTorch has no tensors for.
        tensors = {name: torch.from_numpy(_writable(array)) for name, array in arrays.items()}
        return Encoded(
            {"user": samples.user.tags, "history": (), "candidate": samples.candidate.tags},
            Inputs(embedded={}, values=Values(user, history, candidate, sample), **tensors),
        )

    @cached_property
    def numeric_tasks(self) -> Flags:
        return np.array([task.numeric for task in self.layout.tasks])

    def weights(self, samples: Samples) -> Floats:
        """[C, L] each label's weight in the loss. Only ratios of row weights matter."""
        rows = samples.weight / self.state["mean_weight"]
        return np.where(np.isnan(samples.labels), 0, rows[:, None])

    def targets(self, labels: Floats) -> Floats:
        """Labels as the loss wants them: amounts are standardised, and unknown ones are 0."""
        amounts = (labels - self.state["label_mean"]) / self.state["label_scale"]
        return np.where(np.isnan(labels), 0, np.where(self.numeric_tasks, amounts, labels))

    @property
    def base_logits(self) -> Floats:
        """Added to an architecture's logits, so that an untrained model predicts the base rate."""
        return self.state["base_logits"]

    def predictions(self, logits: Floats) -> Floats:
        """Probabilities, or amounts in the label's own unit."""
        shifted = with_products(
            torch.from_numpy(logits + self.base_logits), self.schema.tasks
        ).numpy()
        amounts = shifted * self.state["label_scale"] + self.state["label_mean"]
        chances = 1 / (1 + np.exp(np.minimum(-shifted, 80)))
        predicted: Floats = np.where(self.numeric_tasks, amounts, chances)
        return predicted

    def _side(self, owner: _Owner, fields: Fields) -> tuple[Ints, Floats]:
        rows, first = fields.categorical.shape
        count = fields.numeric.shape[1]
        values = np.empty((rows, first + count + len(fields.tags)), np.int64)
        values[:, :first] = fields.categorical
        numeric = _writable(fields.numeric)
        dense = _compressed(numeric, fields.vectors)
        edges, mean, scale = (self.state[f"{owner}.{name}"] for name in ("edges", "mean", "scale"))
        _bucket_and_scale(numeric, edges, values, first, dense, mean, scale)
        for column, bags in enumerate(fields.tags, first + count):
            values[:, column] = np.diff(np.append(0, np.cumsum(bags.values))[bags.offsets])
        return values, dense


@compiled
def _bucket_and_scale(
    numeric: Floats,
    edges: Floats,
    values: Ints,
    first: int,
    dense: Floats,
    mean: Floats,
    scale: Floats,
) -> None:
    """Fills the bucket columns of `values`, with 0 for a missing number, and scales `dense`."""
    for row in range(len(numeric)):
        for column in range(numeric.shape[1]):
            value = numeric[row, column]
            bucket = 1
            for edge in range(EDGES):
                bucket += value > edges[column, edge]
            values[row, first + column] = bucket if value == value else 0
        for column in range(dense.shape[1]):
            scaled = (dense[row, column] - mean[column]) / scale[column]
            limited = min(max(scaled, -_DENSE_LIMIT), _DENSE_LIMIT)
            dense[row, column] = limited if scaled == scaled else 0.0


def _writable(array: NDArray[Any]) -> NDArray[Any]:
    return array if array.flags.writeable and array.flags.c_contiguous else array.copy()


def _compressed(numeric: Floats, vectors: Floats) -> Floats:
    logs = np.copysign(np.log1p(np.abs(numeric)), numeric)
    return np.concatenate([logs, vectors], axis=1, dtype=np.float32)


def _history(samples: Samples) -> tuple[Ints, Ints]:
    """Each token's field values, and how many leading tokens it reads."""
    offsets, times = samples.history_offsets, samples.history_time
    lengths = np.diff(offsets)
    # Ages count from the cut, not from the candidate, so that all candidates share the tokens.
    since_cut = times - np.repeat(samples.cut, lengths)
    values = np.empty((len(times), samples.history.shape[1] + 2), np.int64)
    values[:, :-2] = samples.history
    values[:, -2] = samples.history_action
    values[:, -1] = _AGE_EDGES_MS.searchsorted(np.abs(since_cut)) + _AGE_BUCKETS * (since_cut >= 0)

    # Strictly before: a real-time action does not read the others of its own millisecond.
    first_of_time = np.arange(len(times))
    first_of_time[1:][times[1:] == times[:-1]] = 0
    earlier = np.maximum.accumulate(first_of_time) - np.repeat(offsets[:-1], lengths)
    return values, np.maximum(earlier, np.repeat(samples.long, lengths))


def _fields(side: Side, distinct: Ints) -> tuple[Field, ...]:
    fields = [
        *(Field(feature.name, "categorical", feature.origin) for feature in side.categorical),
        *(Field(feature.name, "bucket", feature.origin) for feature in side.numeric),
        *(Field(feature.name, "tags", feature.origin) for feature in side.tags),
    ]
    counts = zip(fields, distinct.tolist(), strict=True)
    return tuple(Field(field.name, field.kind, field.origin, count) for field, count in counts)


def _dense_origins(side: Side) -> tuple[Origin, ...]:
    features = side.numeric + side.vectors
    return tuple(feature.origin for feature in features for _ in range(feature.width))


def _fit_side(fields: Fields, share: float) -> dict[str, NDArray[Any]]:
    rows = len(fields.numeric)
    chosen = np.random.default_rng(0).permutation(rows)[:_FIT_ROWS]
    numeric = fields.numeric[chosen]
    buckets = int(np.clip(rows / share / _ROWS_PER_BUCKET, 4, EDGES))
    edges = np.full((numeric.shape[1], EDGES), np.inf, np.float32)
    for column, values in zip(edges, numeric.T, strict=True):
        found = _quantile_edges(values[np.isfinite(values)], buckets)
        column[: len(found)] = found
    mean, scale = _moments(_compressed(numeric, fields.vectors[chosen]))
    distinct = [
        *(_distinct(column, share) for column in fields.categorical.T),
        *(np.isfinite(edges).sum(axis=1) + 1),
        *(_distinct(bags.values, share) for bags in fields.tags),
    ]
    return {"edges": edges, "mean": mean, "scale": scale, "distinct": np.array(distinct, np.int64)}


def _quantile_edges(values: Floats, buckets: int) -> Floats:
    """Counts are mostly 0, so the least value gets a bucket and the others share the rest."""
    if not len(values):
        return values
    least = values.min()
    above = values[values > least]
    shares = np.arange(1, buckets) / buckets
    quantiles = np.quantile(above, shares, method="lower") if len(above) else above
    edges: Floats = np.setdiff1d(np.append(quantiles, least), values.max())
    return edges


def _moments(columns: Floats, weight: Floats | None = None) -> tuple[Floats, Floats]:
    """The mean and deviation of each column's finite values; a constant column has deviation 1."""
    known = np.isfinite(columns)
    weights = known * (1.0 if weight is None else weight[:, None].astype(np.float64))
    total = np.maximum(weights.sum(axis=0), 1e-30)
    values = np.where(known, columns, 0).astype(np.float64)
    mean = (values * weights).sum(axis=0) / total
    deviation = np.sqrt(((values - mean) ** 2 * weights).sum(axis=0) / total)
    constant = deviation <= 1e-6 * np.abs(mean) + 1e-30
    return mean.astype(np.float32), np.where(constant, 1, deviation).astype(np.float32)


def _fit_labels(layout: Layout, samples: Samples) -> dict[str, NDArray[Any]]:
    mean, scale = _moments(samples.labels, samples.weight)
    floor = 0.5 / (np.isfinite(samples.labels).sum(axis=0) + 1)
    given = [1 if task.factor is None else mean[task.factor] for task in layout.tasks]
    rate = np.clip(mean / np.maximum(given, floor), floor, 1 - floor)
    logits = np.where([task.numeric for task in layout.tasks], 0, np.log(rate / (1 - rate)))
    return {
        "label_mean": mean,
        "label_scale": scale,
        "base_logits": logits.astype(np.float32),
        "mean_weight": samples.weight.mean(keepdims=True),
    }


def _distinct(values: Ints, share: float) -> int:
    """Scales up the values seen once, which are the sign of more to come."""
    counts = np.unique(values[: 20 * _FIT_ROWS], return_counts=True)[1]
    return int(len(counts) + (counts == 1).sum() * (share**-0.5 - 1))
