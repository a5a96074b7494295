"""The versions of users or items, joined as of a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .arrays import Ints
from .fields import missing_fields
from .samples import Fields
from .sorting import SortedKeys
from .spec import Group


@dataclass(frozen=True)
class Versions:
    """Flat arrays sorted by key, then time. A version holds from its time, inclusive.

    Users have the columns of the spec's `user`, and items those of its `catalog`.
    """

    key: Ints
    time: Ints
    fields: Fields
    """One row for each version, then one of missing values."""

    @staticmethod
    def of(group: Group, key: Ints, time: Ints, fields: Fields) -> "Versions":
        """From rows in any order. Of two with the same key and time, the later row holds."""
        order = np.lexsort((time, key))
        joined = Fields.concatenate([fields.take(order), missing_fields(group, 1)])
        return Versions(key[order], time[order], joined)

    @staticmethod
    def empty(group: Group) -> "Versions":
        return Versions(np.zeros(0, np.int64), np.zeros(0, np.int64), missing_fields(group, 1))

    @staticmethod
    def merge(group: Group, parts: Sequence["Versions"]) -> "Versions":
        return Versions.of(
            group,
            np.concatenate([part.key for part in parts]),
            np.concatenate([part.time for part in parts]),
            Fields.concatenate([part.fields.take(np.arange(len(part.key))) for part in parts]),
        )

    def rows(self, keys: Ints, times: Ints) -> Ints:
        """The row of `fields` for each key at its time."""
        rows = self._index.find(keys, times)
        rows[rows < 0] = len(self.key)
        return rows

    def at(self, group: Group, rows: Ints, ids: Ints) -> Fields:
        """The fields of some rows, with `ids` as the id feature: an id needs no version."""
        fields = self.fields.take(rows)
        for place, each in enumerate(group.categorical):
            if each.column is None:
                fields.categorical[:, place] = ids
        return fields

    @cached_property
    def _index(self) -> SortedKeys:
        return SortedKeys(self.key, self.time)
