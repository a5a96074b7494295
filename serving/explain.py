"""The features of a request as they went into the model, with hashes turned back into text."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ..features.derived import CLOCK_TEXTS, with_serving_values
from ..features.fields import split_tags
from ..features.ids import MISSING, hash_ids
from ..features.layout import Side
from ..features.samples import Fields
from ..features.sorting import LATEST
from ..features.text import text_of
from .facts import Built, Facts


@dataclass(frozen=True)
class Explanation:
    user: dict[str, Any]
    """The profile, and the history's items, actions and times, oldest first."""
    items: list[dict[str, Any]]


def explain(facts: Facts, built: Built) -> Explanation:
    spec = facts.spec
    samples = with_serving_values(spec, built.samples)
    texts = _texts(facts, built)
    (user,) = _readable(spec.layout.user, samples.user, texts)
    if spec.history_actions:
        user["history"] = facts.names(samples.history[:, 0])
        user["history_action"] = [texts[each] for each in samples.history_action.tolist()]
        user["history_time"] = samples.history_time.tolist()
    return Explanation(user, _readable(spec.layout.candidate, samples.candidate, texts))


def _texts(facts: Facts, built: Built) -> dict[int, str | None]:
    """Every text that a hash in the sample can have come from, by that hash."""
    spec, query = facts.spec, built.query
    times = np.full(len(built.items), query.time if spec.timed else LATEST)
    rows = [built.profile, *facts.item_rows(built.items, times)]
    found = {value for row in rows for value in row.values() if isinstance(value, str)}
    known: set[str | None] = {query.user, *query.items, *found}
    for column in spec.context.categorical + spec.context.tags:
        values = query.column(column.column or "")
        known |= {column.fixed, *(text_of(value, column.separator or None) for value in values)}
    for separator in {
        each.separator for each in spec.user.tags + spec.item.tags + spec.context.tags
    }:
        known |= set(split_tags(pa.array(known, pa.string()), separator)[1].to_pylist())
    listed = [*known, *CLOCK_TEXTS, *spec.history_actions]
    return dict(zip(hash_ids(listed).tolist(), listed, strict=True)) | {MISSING: None}


def _readable(side: Side, fields: Fields, texts: Mapping[int, str | None]) -> list[dict[str, Any]]:
    def named(hashes: Iterable[int]) -> list[str | None]:
        # An id cross has no text of its own.
        return [texts.get(each, f"#{each % 2**64:016x}") for each in hashes]

    def plain(numbers: Iterable[float]) -> list[float | None]:
        return [None if math.isnan(each) else each for each in numbers]

    columns: list[list[Any]] = [named(column) for column in fields.categorical.T.tolist()]
    columns += [plain(column) for column in fields.numeric.T.tolist()]
    for bags in fields.tags:
        columns.append([named(bag.tolist()) for bag in np.split(bags.values, bags.offsets[1:-1])])
    edges = np.cumsum([each.width for each in side.vectors], dtype=np.int64)
    for matrix in np.split(fields.vectors, edges, axis=1)[:-1]:
        columns.append([None if math.isnan(row[0]) else row for row in matrix.tolist()])
    names = [each.name for each in side.categorical + side.numeric + side.tags + side.vectors]
    rows = range(len(fields.categorical))
    return [
        {name: column[row] for name, column in zip(names, columns, strict=True)} for row in rows
    ]
