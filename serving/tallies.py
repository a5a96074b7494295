"""Daily counts of all users' actions: the published ones, plus those of posted actions."""

import datetime as dt
from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa

from ..features.arrays import Ints
from ..features.ids import hash_ids
from ..features.kernel import Counts
from ..features.sorting import EARLIEST
from ..features.spec import FeatureSpec
from ..features.statistics import DailyCounts, ItemStatistics, count_keys
from ..features.times import day_number, day_numbers, day_start
from ..features.versions import Versions
from .catalog import Catalog
from .store.records import ACTION, ARRIVAL, ITEM, TIME

_COLUMNS = [each.name for each in fields(DailyCounts)]
_LOOSE_ROWS = 20_000
"""How many posted actions may wait to be counted, or lie beside a day's settled statistics."""
_LOOSE_PARTS = 500
_DAYS_KEPT = 3


def count_actions(spec: FeatureSpec, catalog: Versions, actions: Ints) -> DailyCounts:
    """A row for each action under each key that the spec counts by, as of the action."""
    counted = hash_ids([action for each in spec.item_stats for action in each.actions])
    time, action, item, arrival = actions[np.isin(actions[:, ACTION], counted)].T[
        [TIME, ACTION, ITEM, ARRIVAL]
    ]
    day = day_numbers(time, spec.timezone)
    known = np.where(day_numbers(arrival, spec.timezone) > day, arrival, EARLIEST)
    parts = []
    for column in spec.stat_columns:
        values = item
        if column is not None:
            values = catalog.fields.categorical[
                catalog.rows(item, time), spec.catalog_position(column)
            ]
        parts.append(DailyCounts(count_keys(column, values), day, action, np.ones_like(day), known))
    return DailyCounts.concatenate(parts)


def summed(parts: list[DailyCounts]) -> pa.Table:
    """The counts as a table, with equal rows added up."""
    table = pa.table(vars(DailyCounts.concatenate(parts)))
    keys = [name for name in _COLUMNS if name != "count"]
    total = table.group_by(keys, use_threads=False).aggregate([("count", "sum")])
    return total.rename_columns({"count_sum": "count"})


def counts_of(table: pa.Table) -> DailyCounts:
    return DailyCounts(*(table[name].to_numpy() for name in _COLUMNS))


@dataclass(frozen=True)
class _Corrected(ItemStatistics):
    late: ItemStatistics

    def lookup(self, spec: FeatureSpec, categories: Ints, rows: Ints, times: Ints) -> Counts:
        settled = super().lookup(spec, categories, rows, times)
        return settled + self.late.lookup(spec, categories, rows, times)


@dataclass
class _Day:
    """A day's statistics. Actions of earlier days that come later are kept beside them."""

    settled: ItemStatistics
    late: DailyCounts
    whole: ItemStatistics | None


class Tallies:
    def __init__(self, spec: FeatureSpec, catalog: Catalog, published: DailyCounts) -> None:
        self._spec, self._catalog, self._published = spec, catalog, published
        self._counted: list[DailyCounts] = []
        self._waiting: list[Ints] = []
        self._waiting_rows, self._waiting_since = 0, 0
        self._days: dict[dt.date, _Day] = {}

    def add(self, posted: Ints) -> None:
        """Most actions are today's, which count from midnight, so counting them is put off."""
        if not len(posted) or not self._spec.item_stats:
            return
        since = int(posted[:, TIME].min())
        self._waiting_since = min(since, self._waiting_since) if self._waiting else since
        self._waiting.append(posted)
        self._waiting_rows += len(posted)
        if self._waiting_rows > _LOOSE_ROWS or len(self._waiting) > _LOOSE_PARTS:
            self._count()

    def cleared(self) -> "Tallies":
        """Without any posted action."""
        return Tallies(self._spec, self._catalog, self._published)

    def on(self, day: dt.date) -> ItemStatistics | None:
        spec = self._spec
        if not spec.item_stats:
            return None
        if self._waiting and self._waiting_since < day_start(day, spec.timezone):
            self._count()
        if (kept := self._days.pop(day, None)) is None:
            everything = DailyCounts.concatenate([self._published, *self._counted])
            settled = ItemStatistics.on(spec, everything, day)
            kept = _Day(settled, DailyCounts.concatenate([]), settled)
        if kept.whole is None:
            late = ItemStatistics.on(spec, kept.late, day)
            kept.whole = _Corrected(kept.settled.index, kept.settled.counts, late)
        self._days[day] = kept
        if len(self._days) > _DAYS_KEPT:
            del self._days[next(iter(self._days))]
        return kept.whole

    def _count(self) -> None:
        actions = np.concatenate(self._waiting)
        self._waiting, self._waiting_rows = [], 0
        table = summed(
            [count_actions(self._spec, self._catalog.covering(actions[:, ITEM]), actions)]
        )
        for day, kept in list(self._days.items()):
            if (earlier := table["day"].to_numpy() < day_number(day)).any():
                kept.late = DailyCounts.concatenate([kept.late, counts_of(table.filter(earlier))])
                kept.whole = None
                if len(kept.late.key) > _LOOSE_ROWS:
                    del self._days[day]
        # Parts of like size are merged, so that each row is added up only a few times.
        self._counted.append(counts_of(table))
        while len(self._counted) > 1 and len(self._counted[-2].key) <= 2 * len(
            self._counted[-1].key
        ):
            self._counted[-2:] = [counts_of(summed(self._counted[-2:]))]
