"""Samples in the compact form that the kernel makes and the sample table stores.

A draft names each item once, and leaves out all that can be worked out again. `expand` gives the
samples that models read, the same way for stored samples and for a request.
"""

from dataclasses import dataclass

import numpy as np

from .arrays import Floats, Ints
from .derived import clock, counter_values, cross_ids
from .ids import MISSING, combine, hash_id
from .kernel import Counts
from .samples import Fields, Samples
from .spec import FeatureSpec


@dataclass(frozen=True)
class Draft:
    """Fields named as in `Samples` mean the same. Shapes: R item rows, T tokens, C candidates."""

    user_hash: Ints
    cut: Ints
    long: Ints
    user: Fields

    categories: Ints
    """[R, the categorical columns of the spec's catalog]"""
    details: Fields
    """The numbers, tags and vectors of the leading item rows, which are the candidates'."""

    history_offsets: Ints
    history_time: Ints
    history_action: Ints
    """[T] a position in the spec's `actions`."""
    history_row: Ints

    candidate_offsets: Ints
    time: Ints
    visible: Ints
    row: Ints
    context: Fields
    counts: Counts
    labels: Floats
    weight: Floats
    request: Ints
    """[C] the hash of the request's id, or `MISSING`."""
    shown: Ints
    """[C] the row's own time, which is at or after its request's."""
    repeat: Ints
    """[C] how many rows before it have the same user, request, time and item."""

    def identities(self) -> tuple[Ints, Ints]:
        """Each candidate's `group` and `key`."""
        user = np.repeat(self.user_hash, np.diff(self.candidate_offsets))
        group = np.where(self.request == MISSING, user, combine(user, self.request))
        item = combine(self.categories[:, 0][self.row], self.repeat)
        return group, combine(combine(group, self.shown), item)


def expand(spec: FeatureSpec, draft: Draft) -> Samples:
    places = [spec.catalog_position(each.column) for each in spec.item.categorical]
    details, context = draft.details.take(draft.row), draft.context
    categorical = np.concatenate(
        [
            draft.categories.take(draft.row, axis=0)[:, places],
            context.categorical,
            clock(spec, draft.time),
            np.empty((len(draft.row), len(spec.id_crosses)), np.int64),
        ],
        axis=1,
    )
    categorical = np.ascontiguousarray(categorical)
    cross_ids(spec, draft.user.categorical, draft.candidate_offsets, categorical)
    numeric = [details.numeric, context.numeric, counter_values(spec, draft.counts).T]
    actions = np.array([hash_id(action) for action in spec.history_actions], np.int64)
    group, key = draft.identities()
    return Samples(
        user_hash=draft.user_hash,
        cut=draft.cut,
        long=draft.long,
        user=draft.user,
        history_offsets=draft.history_offsets,
        history_time=draft.history_time,
        history_action=actions[draft.history_action],
        history=draft.categories[:, : len(spec.layout.history)].take(draft.history_row, axis=0),
        candidate_offsets=draft.candidate_offsets,
        time=draft.time,
        visible=draft.visible,
        candidate=Fields(
            categorical,
            np.ascontiguousarray(np.concatenate(numeric, axis=1)),
            details.tags + context.tags,
            np.concatenate([details.vectors, context.vectors], axis=1),
        ),
        labels=draft.labels,
        weight=draft.weight,
        group=group,
        key=key,
    )
