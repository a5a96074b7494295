"""The ways that evaluation splits the holdout: new ids, history length and context columns."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ...features.arrays import Ints, owners
from ...features.ids import MISSING
from ...features.samples import Samples
from ...features.spec import FeatureSpec

if TYPE_CHECKING:
    from ...models.model import Model

_HISTORY_STARTS = (0, 1, 5, 20, 100)
_HISTORY_NAMES = ("0", "1-4", "5-19", "20-99", "100+")
_MOST_VALUES = 12
_MOST_COLUMNS = 32


def slice_columns(model: "Model", samples: Samples) -> dict[str, NDArray[Any]]:
    """What `slices` needs to know about each row."""
    spec, columns = model.spec, dict[str, NDArray[Any]]()
    for place, each in enumerate(spec.user.categorical):
        if each.column is None:
            known = model.knows(each.name, np.ascontiguousarray(samples.user.categorical[:, place]))
            columns["new:user"] = ~known[owners(samples.candidate_offsets)]
    categorical = samples.candidate.categorical
    for place, each in enumerate(spec.item.categorical):
        if each.column is None:
            columns["new:item"] = ~model.knows(
                each.name, np.ascontiguousarray(categorical[:, place])
            )
    if spec.history_actions:
        band = np.searchsorted(_HISTORY_STARTS, samples.visible, side="right") - 1
        columns["history"] = band.astype(np.int8)
    first = len(spec.item.categorical)
    for place, each in enumerate(spec.context.categorical[:_MOST_COLUMNS], first):
        columns[f"context:{each.name}"] = np.ascontiguousarray(categorical[:, place])
    return columns


def slices(
    spec: FeatureSpec,
    columns: Mapping[str, NDArray[Any]],
    texts: Callable[[str], Mapping[int, str]],
) -> Iterator[tuple[str, str, Ints]]:
    """What the rows are split by, one value, and its rows. `texts` names a column's hashes."""
    for side in ("user", "item"):
        if (new := columns.get(f"new:{side}")) is not None:
            yield side, "known", np.flatnonzero(~new)
            yield side, "new", np.flatnonzero(new)
    if "history" in columns:
        for band, name in enumerate(_HISTORY_NAMES):
            yield "history length", name, np.flatnonzero(columns["history"] == band)
    for each in spec.context.categorical[:_MOST_COLUMNS]:
        hashes = columns[f"context:{each.name}"]
        values, counts = np.unique(hashes, return_counts=True)
        common = values[np.argsort(-counts, kind="stable")[:_MOST_VALUES]]
        names = {**texts(each.column or each.name), MISSING: "(missing)"}
        for value in common.tolist():
            yield f"context: {each.name}", names.get(value, "?"), np.flatnonzero(hashes == value)
        yield f"context: {each.name}", "(others)", np.flatnonzero(~np.isin(hashes, common))
