"""Permutation importance: how much the main task's loss rises when one feature is shuffled."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ...features.arrays import Ints, owners
from ...features.layout import Side
from ...features.samples import Fields, Samples
from ...models.metrics import Outcomes
from ...models.records import Importance

if TYPE_CHECKING:
    from ...models.model import Model

_BUDGET = (20_000, 1_000_000)
"""Rows scored over all features: as many as the holdout has, within these limits."""
_LEAST_ROWS = 200


def sample_size(model: "Model", holdout_rows: int) -> int:
    layout = model.spec.layout
    features = 1 + sum(
        len(side.categorical + side.numeric + side.tags + side.vectors)
        for side in (layout.user, layout.candidate)
    )
    return max(min(max(holdout_rows, _BUDGET[0]), _BUDGET[1]) // features, _LEAST_ROWS)


def importance(model: "Model", samples: Samples, seed: int = 0) -> tuple[Importance, ...]:
    """Most important first. History is blanked, as one user's cannot stand in for another's."""
    users = samples.user_hash[owners(samples.candidate_offsets)]
    numeric = model.spec.layout.tasks[0].numeric
    outcomes = Outcomes.of(samples.labels[:, 0], samples.weight, users, samples.group, numeric)
    intact, found = outcomes.loss(model.score(samples)[:, 0]), []
    for name, damaged in _damaged(model, samples, np.random.default_rng(seed)):
        loss = outcomes.loss(model.score(damaged)[:, 0])
        if intact is not None and loss is not None:
            found.append(Importance(feature=name, loss=outcomes.interval(loss - intact)))
    return tuple(sorted(found, key=lambda each: -each.loss.value))


def _damaged(
    model: "Model", samples: Samples, random: np.random.Generator
) -> Iterator[tuple[str, Samples]]:
    layout = model.spec.layout
    for name, fields in _shuffled(layout.user, samples.user, random.permutation(len(samples))):
        yield name, replace(samples, user=fields)
    order = random.permutation(samples.candidates)
    for name, fields in _shuffled(layout.candidate, samples.candidate, order):
        yield name, replace(samples, candidate=fields)
    if layout.history:
        yield (
            "history",
            replace(
                samples,
                long=np.zeros_like(samples.long),
                visible=np.zeros_like(samples.visible),
                history_offsets=np.zeros_like(samples.history_offsets),
                history_time=samples.history_time[:0],
                history_action=samples.history_action[:0],
                history=samples.history[:0],
            ),
        )


def _shuffled(side: Side, fields: Fields, order: Ints) -> Iterator[tuple[str, Fields]]:
    for kind in ("categorical", "numeric", "vectors"):
        intact, start = getattr(fields, kind), 0
        for feature in getattr(side, kind):
            columns, values = slice(start, start + feature.width), intact.copy()
            values[:, columns] = intact[order, columns]
            yield feature.name, replace(fields, **{kind: values})
            start += feature.width
    for place, feature in enumerate(side.tags):
        tags = (*fields.tags[:place], fields.tags[place].take(order), *fields.tags[place + 1 :])
        yield feature.name, replace(fields, tags=tags)
