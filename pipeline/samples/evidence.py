"""One stored impression, and the raw actions that its counters counted."""

import datetime as dt
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...features.arrays import Ints
from ...features.ids import MISSING, hash_id
from ...features.section import DAY_MS
from ...features.spec import Counter, FeatureSpec
from ...features.times import day_of, day_start
from ...features.versions import Versions
from ..tables import CleanTables
from ..timelines import integers, load_versions, read_actions
from .readable import readable_rows
from .table import Day, SampleTable, Unit


@dataclass(frozen=True)
class Impression:
    values: dict[str, Any]
    """Its row of `rankline features`."""
    seen_at: int
    """The request's time, before which its actions lie."""


def find_impression(
    samples: SampleTable,
    tables: CleanTables,
    ids: dict[str, str],
    days: tuple[dt.date | None, dt.date | None],
    at: int | None = None,
) -> Impression | None:
    """The latest impression with these `user`, `item` or `request` texts, at or before `at`."""
    for day in reversed(list(dict.fromkeys(unit.day for unit in samples.units(*days)))):
        found = [
            (time, row, unit)
            for unit in samples.units(day, day)
            for time, row in _matches(samples, unit, ids)
            if at is None or time <= at
        ]
        if found:
            _, row, unit = max(found, key=lambda match: match[:2])
            alone = replace(samples, visible={day: Day("", (unit,))})
            values = pa.concat_tables(readable_rows(alone, tables)).slice(row, 1).to_pylist()[0]
            return Impression(values, int(samples.read(unit).time[row]))
    return None


def _matches(samples: SampleTable, unit: Unit, ids: dict[str, str]) -> Iterator[tuple[int, int]]:
    rows = samples.read_ids(unit)
    rows = rows.append_column("row", pa.array(np.arange(len(rows))))
    for column, text in ids.items():
        rows = rows.filter(pc.equal(rows[column].cast(pa.string()), text))
    times = pc.fill_null(rows["time"].cast(pa.int64()), 0)
    return zip(times.to_pylist(), rows["row"].to_pylist(), strict=True)


def actions_behind(
    impression: Impression, spec: FeatureSpec, tables: CleanTables
) -> dict[str, pa.Table]:
    """For each count and for `history`, its actions in order, read again from the clean tables."""
    now, user = impression.seen_at, impression.values["user"]
    if not spec.timed:
        return {}
    catalog = load_versions(tables, spec, "items")
    item = hash_id(impression.values["item"] or "")

    def keyed(actions: pa.Table, counter: Counter) -> pa.Table:
        if counter.whole_user:
            return actions
        own = _keys(spec, catalog, counter, np.array([item]), np.array([now]))[0]
        keys = _keys(spec, catalog, counter, *(integers(actions, n) for n in ("item_hash", "time")))
        return actions.filter((keys == own) & (keys != MISSING))

    def arrived(start: int, stop: int, users: tuple[int, int] | None = None) -> pa.Table:
        actions = read_actions(tables, spec, start, stop, users=users)
        return actions.filter(integers(actions, "arrival") < now)

    mine = arrived(now - spec.lookback - 2 * DAY_MS, now, (hash_id(user or ""),) * 2)
    behind: dict[str, pa.Table] = {}
    if spec.history_actions:
        past = _ordered(mine.filter(np.isin(integers(mine, "action_hash"), _hashes(spec))))
        behind["history"] = past.slice(len(past) - len(impression.values["history"]))
    today = day_of(now, spec.timezone)

    def midnight(days_ago: int) -> int:
        return day_start(today - dt.timedelta(days_ago), spec.timezone)

    for counter in spec.cross + spec.item_stats:
        if counter.shared:  # A day at a time, since these are everybody's actions.
            days = range(max(counter.windows) // DAY_MS)
            parts = [keyed(arrived(midnight(n + 1), midnight(n)), counter) for n in days]
            actions, starts = (
                pa.concat_tables(parts),
                [midnight(w // DAY_MS) for w in counter.windows],
            )
        else:
            actions, starts = keyed(mine, counter), [now - window for window in counter.windows]
        pairs = ((action, start) for action in counter.actions for start in starts)
        for name, (action, start) in zip(counter.names, pairs, strict=False):
            named = integers(actions, "action_hash") == hash_id(action)
            behind[name] = _ordered(actions.filter(named & (integers(actions, "time") >= start)))
    return behind


def _hashes(spec: FeatureSpec) -> list[int]:
    return [hash_id(action) for action in spec.history_actions]


def _keys(spec: FeatureSpec, catalog: Versions, counter: Counter, items: Ints, at: Ints) -> Ints:
    if counter.column is None:
        return items
    values = catalog.fields.categorical[:, spec.catalog_position(counter.column)]
    return values[catalog.rows(items, at)]


def _ordered(actions: pa.Table) -> pa.Table:
    columns = ["time", "action", "item", "user"]
    return actions.select(columns).sort_by([(column, "ascending") for column in columns])
