"""The one sample layout that every model trains and serves on.

A sample is one user in one window: the profile, one copy of the history, and the candidates.
Shapes: S samples, T history tokens, C candidates, R rows of either side, L labels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .arrays import Floats, Ints, join_offsets, take_runs


@dataclass(frozen=True)
class Bags:
    """A list of hashes for each row."""

    offsets: Ints
    values: Ints

    def take(self, rows: Ints) -> "Bags":
        offsets, positions = take_runs(self.offsets, rows)
        return Bags(offsets, self.values[positions])

    @staticmethod
    def concatenate(parts: Sequence["Bags"]) -> "Bags":
        return Bags(join_offsets([part.offsets for part in parts]), _joined(parts, "values"))


@dataclass(frozen=True)
class Fields:
    """Raw feature values, in the order of the layout's `Side`."""

    categorical: Ints
    """[R, features] hashes; `MISSING` where there is no value."""
    numeric: Floats
    """[R, features]; NaN where there is no value."""
    tags: tuple[Bags, ...]
    vectors: Floats
    """[R, total width], side by side; NaN where there is no value."""

    def take(self, rows: Ints) -> "Fields":
        return Fields(
            self.categorical.take(rows, axis=0),
            self.numeric.take(rows, axis=0),
            tuple(bags.take(rows) for bags in self.tags),
            self.vectors.take(rows, axis=0),
        )

    @staticmethod
    def concatenate(parts: Sequence["Fields"]) -> "Fields":
        return Fields(
            _joined(parts, "categorical"),
            _joined(parts, "numeric"),
            tuple(map(Bags.concatenate, zip(*(part.tags for part in parts), strict=True))),
            _joined(parts, "vectors"),
        )


@dataclass(frozen=True)
class Samples:
    """Many samples as flat arrays with offsets. Times are epoch milliseconds."""

    user_hash: Ints
    """[S]"""
    cut: Ints
    """[S] long history is strictly before this time; real-time actions are at or after it."""
    long: Ints
    """[S] how many of the sample's tokens are long history."""
    user: Fields

    history_offsets: Ints
    """[S + 1] a sample's tokens are its long history, then its real-time actions, oldest first."""
    history_time: Ints
    """[T]"""
    history_action: Ints
    """[T] the hash of the action's name."""
    history: Ints
    """[T, features] the item and its categories as of the action."""

    candidate_offsets: Ints
    """[S + 1]"""
    time: Ints
    """[C] the request's time."""
    visible: Ints
    """[C] how many of its sample's leading tokens a candidate sees; never below `long`."""
    candidate: Fields
    labels: Floats
    """[C, L] NaN where unknown."""
    weight: Floats
    """[C]"""
    group: Ints
    """[C] the hash of the request, or of the user where the logs have no requests."""
    key: Ints
    """[C] a hash that tells this row from every other, and is the same after a rebuild."""

    def __len__(self) -> int:
        return len(self.cut)

    @property
    def candidates(self) -> int:
        return len(self.time)

    def take(self, samples: Ints) -> "Samples":
        """The chosen samples, whole, in the order given."""
        history_offsets, tokens = take_runs(self.history_offsets, samples)
        candidate_offsets, rows = take_runs(self.candidate_offsets, samples)
        chosen: dict[str, Any] = {
            name: getattr(self, name).take(positions, axis=0)
            for names, positions in ((_SAMPLE, samples), (_TOKEN, tokens), (_CANDIDATE, rows))
            for name in names
        }
        return Samples(
            user=self.user.take(samples),
            candidate=self.candidate.take(rows),
            history_offsets=history_offsets,
            candidate_offsets=candidate_offsets,
            **chosen,
        )

    def with_candidates(self, rows: Ints, offsets: Ints) -> "Samples":
        """The same users and histories, with the candidates `rows` dealt to them by `offsets`."""
        chosen = {name: getattr(self, name)[rows] for name in _CANDIDATE}
        return replace(
            self, candidate_offsets=offsets, candidate=self.candidate.take(rows), **chosen
        )

    @staticmethod
    def concatenate(parts: Sequence["Samples"]) -> "Samples":
        return Samples(
            user=Fields.concatenate([part.user for part in parts]),
            candidate=Fields.concatenate([part.candidate for part in parts]),
            history_offsets=join_offsets([part.history_offsets for part in parts]),
            candidate_offsets=join_offsets([part.candidate_offsets for part in parts]),
            **{name: _joined(parts, name) for name in _SAMPLE + _TOKEN + _CANDIDATE},
        )


_SAMPLE = ("user_hash", "cut", "long")
_TOKEN = ("history_time", "history_action", "history")
_CANDIDATE = ("time", "visible", "labels", "weight", "group", "key")


def _joined(parts: Sequence[object], name: str) -> Any:
    return np.concatenate([getattr(part, name) for part in parts])
