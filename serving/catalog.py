"""The items: the published versions, mapped into memory, under the few posted since."""

import numpy as np

from ..features.arrays import Ints, ranges
from ..features.sorting import distinct
from ..features.spec import FeatureSpec
from ..features.versions import Versions
from .entities import newest, versions_of_rows, versions_of_table
from .mapped import MappedFiles
from .store.records import Row, Update, key_bounds

ITEMS = "items"


class Catalog:
    def __init__(self, files: MappedFiles, spec: FeatureSpec) -> None:
        self._group = spec.catalog
        self._table = files.table(ITEMS)
        self._published = files.versions(
            f"catalog-{self._group.fingerprint()}",
            lambda: versions_of_table(self._group, self._table),
        )
        self._posted = Versions.empty(self._group)
        self._rows: dict[int, list[Update]] = {}

    def add(self, posted: list[Update]) -> None:
        for each in posted:
            self._rows.setdefault(each.key, []).append(each)
        parts = [self._posted, versions_of_rows(self._group, posted)]
        self._posted = Versions.merge(self._group, parts)

    def covering(self, *items: Ints) -> Versions:
        """Versions that are complete for these items."""
        if not self._rows:
            return self._published
        keys = distinct(np.concatenate(items))
        if not len((posted := _only(self._posted, keys)).key):
            return self._published
        return Versions.merge(self._group, [_only(self._published, keys), posted])

    def rows(self, keys: Ints, times: Ints) -> list[Row]:
        """The values of each item at its time; empty for one that is not known."""
        places = self._published.rows(keys, times)
        known = places < len(self._table)
        published = iter(self._table.take(places[known]).to_pylist())
        rows = []
        for key, time, is_known in zip(keys.tolist(), times.tolist(), known, strict=True):
            found = self._rows.get(key, [])
            if is_known:
                row = next(published)
                found = [Update(row.pop("key"), row.pop("time"), row), *found]
            rows.append(holding.row if (holding := newest(found, time)) else {})
        return rows


def _only(versions: Versions, keys: Ints) -> Versions:
    starts, stops = key_bounds(versions.key, keys)
    _, rows = ranges(starts, stops - starts)
    fields = versions.fields.take(np.append(rows, len(versions.key)))
    return Versions(versions.key[rows], versions.time[rows], fields)
