"""Which keys each query reads. Shapes: M queries, N keys, S samples."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ...features.arrays import Ints, offsets_of


def on_host(indices: Tensor) -> Ints:
    """One of the index tensors of `Inputs`, for planning in NumPy."""
    return indices.cpu().numpy()


@dataclass(frozen=True)
class Prefixes:
    """A query reads the first `visible` keys of its sample. Rows may come in any order."""

    samples: int
    query_sample: Ints
    """[M]"""
    visible: Ints
    """[M]"""
    key_sample: Ints
    """[N]"""
    key_position: Ints
    """[N] each key's place in its sample, from 0; negative for a row that is in no prefix."""
    own: int = 0
    """The last `own` queries also read one key each: the last `own` keys, in the same order."""

    @cached_property
    def query_counts(self) -> Ints:
        """[S]"""
        return np.bincount(self.query_sample, minlength=self.samples)

    @cached_property
    def query_position(self) -> Ints:
        """[M] each query's place among those of its sample."""
        order = np.argsort(self.query_sample, kind="stable")
        position = np.empty_like(order)
        position[order] = np.arange(len(order))
        return position - offsets_of(self.query_counts)[self.query_sample]

    @cached_property
    def key_counts(self) -> Ints:
        """[S] how many of a sample's keys some query reads."""
        counts = np.zeros(self.samples, np.int64)
        np.maximum.at(counts, self.query_sample, self.visible)
        return counts

    @cached_property
    def keys_read(self) -> Ints:
        """The rows of the keys that lie in some query's prefix."""
        position = self.key_position
        return np.flatnonzero((position >= 0) & (position < self.key_counts[self.key_sample]))

    def mask(self) -> Tensor:
        """[M, N] the whole mask, which only references and tests need."""
        mask = (
            (self.query_sample[:, None] == self.key_sample)
            & (self.key_position >= 0)
            & (self.key_position < self.visible[:, None])
        )
        last = np.arange(-self.own, 0)
        mask[last, last] = True
        return torch.from_numpy(mask)
