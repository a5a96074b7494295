"""The text behind the hashes that samples hold."""

import datetime as dt
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...features.arrays import Ints
from ...features.fields import split_tags
from ...features.ids import hash_ids
from ...features.sorting import SortedKeys
from ...features.spec import Column
from ..tables import CleanTables, payload


@dataclass(frozen=True)
class Vocabulary:
    index: SortedKeys
    texts: pa.Array

    @staticmethod
    def of(parts: Iterable[pa.Array]) -> "Vocabulary":
        strings = pa.chunked_array([part.cast(pa.string()) for part in parts], pa.string())
        texts = pc.unique(strings).drop_null()
        hashes = hash_ids(texts)
        order = np.argsort(hashes)
        return Vocabulary(SortedKeys(hashes[order]), texts.take(order))

    @staticmethod
    def of_column(
        tables: CleanTables,
        table: str,
        column: Column,
        first_day: dt.date | None = None,
        last_day: dt.date | None = None,
    ) -> "Vocabulary":
        """The values of a categorical column, or the single tags of a tag column."""
        name = payload("text", column.column or "")
        rows = tables.read(
            table, [name], first_day=first_day, last_day=last_day, dictionaries=[name]
        )
        parts = [chunk.dictionary for chunk in rows[name].chunks]
        if column.separator:
            parts = [split_tags(part, column.separator)[1] for part in parts]
        return Vocabulary.of(parts)

    def text(self, hashes: Ints) -> pa.Array:
        """Null for a missing or unknown value."""
        rows = self.index.find(hashes)
        return self.texts.take(pa.array(rows, mask=rows < 0))


def context_texts(
    tables: CleanTables, column: str, first_day: dt.date | None, last_day: dt.date | None
) -> dict[int, str]:
    """The text of each hash that a categorical impression column holds on those days."""
    named = Column(name=column, column=column)
    found = Vocabulary.of_column(tables, "impressions", named, first_day, last_day)
    return dict(zip(found.index.key.tolist(), found.texts.to_pylist(), strict=True))
