"""What every task of a batch shares: the items, their statistics and the pools of negatives."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...features.arrays import Ints
from ...features.fields import missing_fields
from ...features.negatives import POOL_DAYS, Pool
from ...features.samples import Fields
from ...features.sorting import EARLIEST, LATEST, SortedKeys, distinct, run_starts
from ...features.statistics import DailyCounts, ItemStatistics
from ...features.times import day_number
from ...features.versions import Versions
from ..timelines import integers, load_versions
from .plan import Plan
from .summaries import Summary

_MERGE_ROWS = 4_000_000


@dataclass(frozen=True)
class Catalog:
    """Every item in the logs has a row at any time, even one that the item source lacks."""

    versions: Versions
    details: Fields
    """The versions' fields without the categories."""
    text: pa.Array
    """The id of each row."""
    rank: Ints
    """The place of each row's id among the sorted ids."""
    statistics: Mapping[dt.date, ItemStatistics]
    pools: Mapping[dt.date, Pool]

    @staticmethod
    def load(plan: Plan, summaries: Sequence[Summary], days: Sequence[dt.date]) -> "Catalog":
        spec, group = plan.spec, plan.spec.catalog
        logged = _logged_items(summaries)
        keys = integers(logged, "item_hash")
        stated = load_versions(plan.tables, spec, "items")
        blank = Versions(keys, np.full(len(keys), EARLIEST), missing_fields(group, len(keys)))
        merged = Versions.merge(group, [blank, stated])
        places = SortedKeys(keys).find(merged.key)
        holds = np.append(run_starts(merged.key, merged.time)[1:], True)[: len(places)]
        rows = np.flatnonzero(holds & (places >= 0))
        key, places = merged.key[rows], places[rows]
        fields = merged.at(group, np.append(rows, len(merged.key)), np.append(key, 0))
        text = logged["item"].combine_chunks()
        rank = pc.rank(text).to_numpy().astype(np.int64)
        return Catalog(
            versions=Versions(key, merged.time[rows], fields),
            details=replace(fields, categorical=fields.categorical[:, :0]),
            text=pa.concat_arrays([text.take(places), pa.nulls(1, text.type)]),
            rank=np.append(rank[places], 0),
            statistics=_statistics(plan, summaries, days) if spec.item_stats else {},
            pools=_pools(summaries, days) if spec.sampled else {},
        )

    @property
    def categories(self) -> Ints:
        return self.versions.fields.categorical


def _logged_items(summaries: Sequence[Summary]) -> pa.Table:
    """Each item once, sorted by hash. Merged as it is read, since most days repeat most items."""
    parts: list[pa.Table] = []
    for summary in summaries:
        parts.append(summary.items().select(["item", "item_hash"]))
        if summary is summaries[-1] or sum(map(len, parts[1:])) > _MERGE_ROWS:
            joined = pa.concat_tables(parts)
            hashes = integers(joined, "item_hash")
            keys = distinct(hashes)
            rows = np.empty(len(keys), np.int64)
            rows[SortedKeys(keys).find(hashes)] = np.arange(len(hashes))
            parts = [joined.take(rows)]
    return parts[0]


def _statistics(
    plan: Plan, summaries: Sequence[Summary], days: Sequence[dt.date]
) -> dict[dt.date, ItemStatistics]:
    spec = plan.spec
    days = sorted({*days, *map(plan.first_request_day, days)})
    first = plan.first_counted(days[0])
    loaded = [each.counts() for each in summaries if each.day >= first]
    spans = [(each, each.day.min(), each.day.max()) for each in loaded if len(each.day)]
    statistics = {}
    for day in days:
        number = day_number(day)
        near = [each for each, low, high in spans if low < number <= high + spec.stat_days]
        statistics[day] = ItemStatistics.on(spec, DailyCounts.concatenate(near), day)
    return statistics


def _pools(summaries: Sequence[Summary], days: Sequence[dt.date]) -> dict[dt.date, Pool]:
    shown = []
    for summary in summaries:
        if (days[0] - summary.day).days <= POOL_DAYS:
            items = summary.items()
            first = integers(items, "first")
            shown.append(
                (summary.day, integers(items, "item_hash")[first < LATEST], first[first < LATEST])
            )
    pools = {}
    for day in days:
        near = [(item, first) for own, item, first in shown if 0 <= (day - own).days <= POOL_DAYS]
        item, first = map(np.concatenate, zip(*near, strict=True))
        keys = distinct(item)
        since = np.full(len(keys), LATEST)
        np.minimum.at(since, SortedKeys(keys).find(item), first)
        order = np.argsort(since, kind="stable")
        pools[day] = Pool(keys[order], since[order])
    return pools
