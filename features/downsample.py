"""Dropping candidates from samples, and negative down-sampling that stays calibrated."""

from dataclasses import replace

import numpy as np

from .arrays import Flags
from .ids import combine
from .samples import Samples


def select(samples: Samples, keep: Flags) -> Samples:
    """The candidates for which `keep` is true. A sample left with none is dropped."""
    if keep.all():
        return samples
    rows = np.flatnonzero(keep)
    offsets = np.searchsorted(rows, samples.candidate_offsets)
    return samples.with_candidates(rows, offsets).take(np.flatnonzero(np.diff(offsets)))


def downsample(samples: Samples, keep_share: float, seed: int = 0) -> Samples:
    """Keeps a share of the rows whose main label is 0, for training.

    Each kept negative weighs `1 / keep_share` as much, so every task's expected loss is unchanged
    and predictions need no correction. The choice depends only on the seed and the row's key.
    """
    if keep_share >= 1:
        return samples
    negative = samples.labels[:, 0] == 0
    draw = (combine(samples.key, seed).view(np.uint64) >> np.uint64(11)) / 2.0**53
    weight = np.where(negative, samples.weight / np.float32(keep_share), samples.weight)
    return select(replace(samples, weight=weight), ~negative | (draw < keep_share))
