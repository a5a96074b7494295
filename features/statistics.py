"""Item statistics: all users' actions on an item or one of its attributes, over whole days."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .arrays import Ints
from .ids import MISSING, combine, hash_id
from .kernel import Counts, counter_rows
from .section import DAY_MS
from .sorting import EARLIEST, SortedKeys, distinct, run_offsets
from .spec import Counter, FeatureSpec
from .times import day_end, day_number, day_start


def count_keys(column: str | None, values: Ints) -> Ints:
    """The keys under which daily counts are kept, for the hashes of an item column's values.

    The column None is the item itself. A missing value gives `MISSING`, which is never counted.
    """
    if column is None:
        return values
    return np.where(values == MISSING, MISSING, combine(values, hash_id(column)))


@dataclass(frozen=True)
class DailyCounts:
    """How often an action happened under a key on a day. Rows may repeat; they add up."""

    key: Ints
    day: Ints
    """The `day_number` of the day, in the project's zone."""
    action: Ints
    """The hash of the action's name."""
    count: Ints
    known: Ints | None = None
    """When the row arrived, if that was after its day ended; else any earlier time."""

    @staticmethod
    def concatenate(parts: Sequence["DailyCounts"]) -> "DailyCounts":
        columns = [(p.key, p.day, p.action, p.count, p.arrivals) for p in parts]
        return DailyCounts(
            *map(np.concatenate, zip(np.zeros((5, 0), np.int64), *columns, strict=True))
        )

    @property
    def arrivals(self) -> Ints:
        return np.full(len(self.key), EARLIEST) if self.known is None else self.known


@dataclass(frozen=True)
class ItemStatistics:
    """One day's statistics. They hold all day, but for late arrivals, which start new rows."""

    index: SortedKeys
    counts: Counts
    """[counts, rows + 1] in the order of the spec's `item_stats`; the last row is zero."""

    @staticmethod
    def on(spec: FeatureSpec, counts: DailyCounts, day: dt.date) -> "ItemStatistics":
        """Counts of days outside the spec's windows are ignored."""
        start, end = day_start(day, spec.timezone), day_end(day, spec.timezone)
        age, known = day_number(day) - counts.day, counts.arrivals
        used = np.flatnonzero(
            (age >= 1) & (age <= spec.stat_days) & (known < end) & (counts.key != MISSING)
        )
        key, age, known, action = counts.key[used], age[used], known[used], counts.action[used]

        late, keys = known >= start, distinct(key)
        keys = np.concatenate([keys, key[late]])
        times = np.concatenate([np.full(len(keys) - late.sum(), EARLIEST), known[late] + 1])
        order = np.lexsort((times, keys)) if late.any() else np.arange(len(keys))
        index = SortedKeys(keys[order], times[order])
        rows = index.find(key, np.where(late, known + 1, EARLIEST))

        table = np.zeros((sum(map(counter_rows, spec.item_stats)), len(keys) + 1), np.int64)
        for line, (name, window) in enumerate(_lines(spec.item_stats)):
            amounts = counts.count[used] * ((action == hash_id(name)) & (age <= window // DAY_MS))
            table[line] = np.bincount(rows, amounts, len(keys) + 1)
        if late.any():
            runs, totals = run_offsets(index.key), np.cumsum(table[:, :-1], axis=1)
            before = (totals - table[:, :-1])[:, runs[:-1]]
            table[:, :-1] = totals - np.repeat(before, np.diff(runs), axis=1)
        return ItemStatistics(index, np.minimum(table, np.iinfo(np.int32).max).astype(np.int32))

    def lookup(self, spec: FeatureSpec, categories: Ints, rows: Ints, times: Ints) -> Counts:
        """[counts, C] for candidates whose items are `rows` of the catalog's `categories`."""
        found, top = np.empty((len(self.counts), len(rows)), np.int32), 0
        for counter in spec.item_stats:
            values = categories[:, spec.catalog_position(counter.column)][rows]
            places = self.index.find(count_keys(counter.column, values), times)
            bottom = top + counter_rows(counter)
            found[top:bottom] = self.counts[top:bottom].take(places, axis=1)
            top = bottom
        return found


def _lines(counters: Sequence[Counter]) -> list[tuple[str, int]]:
    return [(name, window) for each in counters for name in each.actions for window in each.windows]
