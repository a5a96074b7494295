"""Facts read from the clean tables: actions, daily counts, and versions of users and items.

Samples are built from them, and `publish` copies the same ones to the online store.
"""

import datetime as dt
from collections.abc import Iterable, Mapping, Sequence
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..features.arrays import Ints
from ..features.config import IMPRESSION
from ..features.fields import Reader, read_fields
from ..features.ids import MISSING, hash_id
from ..features.labels import column_labels, label_actions
from ..features.samples import Fields
from ..features.section import DAY_MS, milliseconds
from ..features.sorting import EARLIEST, LATEST, distinct, run_offsets
from ..features.spec import FeatureSpec, Group, Kind
from ..features.statistics import DailyCounts, count_keys
from ..features.times import NO_DAY, day_end, day_numbers, day_of, numbered_day
from ..features.versions import Versions
from .tables import CleanTables, Range, payload

IDS = ("user", "user_hash", "item", "item_hash")

_CALENDAR_MS = 1900 * 365 * DAY_MS


def read_actions(
    tables: CleanTables,
    spec: FeatureSpec,
    start: int | Mapping[str, int] = EARLIEST,
    stop: int = LATEST,
    *,
    users: Range | None = None,
    columns: Sequence[str] = (*IDS, "action"),
    logged_on: dt.date | None = None,
) -> pa.Table:
    """The timeline's actions with `start <= time < stop`, in no set order.

    `start` may instead name the only actions wanted, each with its own start. The result has
    `columns`, then `action_hash`, `time`, and `arrival`, which is never before `time`. An
    anonymous row has a null `user`. With `logged_on`, only that day's rows are read.
    """

    def since(action: str) -> int:
        return start if isinstance(start, int) else start.get(action, LATEST)

    def read(table: str, names: list[str], first: int) -> pa.Table:
        days = logged_on or day_at(spec, first), logged_on or day_at(spec, stop - 1)
        return tables.read(table, names, first_day=days[0], last_day=days[1], users=users)

    carried = [name for name in columns if name != "action"]
    made = {name: since(name) for name in _acting(spec)}
    first = min([since(IMPRESSION), *(_earlier(at, label_reach(spec)) for at in made.values())])
    parts = []

    def add(rows: pa.Table, action: str, time: Ints, arrival: Ints | None) -> None:
        inside = (time >= since(action)) & (time < stop)
        arrival = time if arrival is None else np.maximum(time, arrival)
        named = {"action": pa.repeat(action, len(rows))} if "action" in columns else {}
        hashes = np.full(len(rows), hash_id(action))
        values = {name: named[name] if name in named else rows[name] for name in columns}
        part = pa.table(values | {"action_hash": hashes, "time": time, "arrival": arrival})
        parts.append(part if inside.all() else part.filter(inside))

    outcomes = label_columns(spec) if min(made.values(), default=LATEST) < stop else []
    late = ["arrival"] if tables.reading("impressions").column("arrival") else []
    shown = read("impressions", [*carried, "time", *late, *outcomes], first)
    add(shown, IMPRESSION, integers(shown, "time"), integers(shown, "arrival") if late else None)
    if outcomes:
        for name, rows in label_actions(
            spec, column_labels(spec, len(shown), reader(shown))
        ).items():
            liked, label = shown.take(rows), spec.labels[name]
            own = integers(liked, "time")
            time = own + milliseconds(label.delay)
            if label.time:
                # An outcome logged before its impression would be seen by that impression.
                stated = pc.coalesce(liked[payload("time", label.time)], pa.array(time))
                time = np.maximum(stated.to_numpy(), own)
            add(liked, name, time, integers(liked, "arrival") if late else None)

    first = start if isinstance(start, int) else min(start.values(), default=LATEST)
    names = [*columns, "action_hash", "time", "arrival"]
    events = read("events", names, first)
    time, action = integers(events, "time"), integers(events, "action_hash")
    inside = time >= first
    if not isinstance(start, int):
        inside[:] = False
        for name, at in start.items():
            inside |= (action == hash_id(name)) & (time >= at)
    return pa.concat_tables([*parts, events.filter(inside & (time < stop))])


def label_reach(spec: FeatureSpec) -> int:
    """How many milliseconds after its impression a column label's action can be."""
    labels = [spec.labels[name] for name in _acting(spec)]
    return max((LATEST if each.time else milliseconds(each.delay) for each in labels), default=0)


def daily_counts(actions: pa.Table, spec: FeatureSpec, catalog: Versions) -> DailyCounts:
    """The counts of some `read_actions` under each of the spec's `stat_columns`.

    `catalog` is read only for statistics by an item attribute.
    """
    item, time = integers(actions, "item_hash"), integers(actions, "time")
    action, arrival = integers(actions, "action_hash"), integers(actions, "arrival")
    day, keys = day_numbers(time, spec.timezone), []
    rows = catalog.rows(item, time) if any(spec.stat_columns) else item
    for column in spec.stat_columns:
        values = catalog.fields.categorical[:, spec.catalog_position(column)]
        keys.append(count_keys(column, values[rows] if column else item))
    parts = []
    for number in distinct(day).tolist():
        own = day == number
        on_time = own & (arrival < day_end(numbered_day(number), spec.timezone))
        late = np.flatnonzero(own & ~on_time)
        for key in keys:
            ones = np.ones(len(late), np.int64)
            parts.append(DailyCounts(key[late], day[late], action[late], ones, arrival[late]))
            for name in distinct(action[on_time]).tolist():
                ordered = np.sort(key[on_time & (action == name)])
                runs = run_offsets(ordered)
                same = np.ones(len(runs) - 1, np.int64)
                parts.append(
                    DailyCounts(ordered[runs[:-1]], same * number, same * name, np.diff(runs))
                )
    counts = DailyCounts.concatenate(parts)
    kept = counts.key != MISSING
    columns = (counts.key, counts.day, counts.action, counts.count, counts.arrivals)
    return DailyCounts(*(column[kept] for column in columns))


def load_versions(
    tables: CleanTables, spec: FeatureSpec, table: str, *, users: Range | None = None
) -> Versions:
    """The versions of `users` or `items` whose keys lie in a range of hashes."""
    group = spec.user if table == "users" else spec.catalog
    if not (columns := field_columns(group)):
        return Versions.empty(group)
    rows = tables.read(table, ["key_hash", "time", *columns], users=users)
    key, time = integers(rows, "key_hash"), integers(rows, "time")
    return Versions.of(group, key, time, table_fields(group, rows))


def field_columns(group: Group) -> list[str]:
    """The clean columns that `table_fields` reads."""
    kinds = {"hash": group.categorical, "number": group.numeric}
    kinds |= {"text": group.tags, "vector": group.vectors}
    return _unique(
        payload(cast(Kind, kind), each.column)
        for kind, columns in kinds.items()
        for each in columns
        if each.column
    )


def label_columns(spec: FeatureSpec) -> list[str]:
    """The clean columns that column labels read."""
    labels = spec.labels.values()
    values = [
        payload("number" if label.among is None else "text", label.column)
        for label in labels
        if label.column
    ]
    return _unique([*values, *(payload("time", label.time) for label in labels if label.time)])


def table_fields(group: Group, rows: pa.Table) -> Fields:
    return read_fields(group, len(rows), reader(rows), lambda name, _: rows[payload("hash", name)])


def reader(rows: pa.Table) -> Reader:
    return lambda column, kind: rows[payload(kind, column)]


def integers(rows: pa.Table, name: str) -> Ints:
    values: Ints = rows[name].to_numpy()
    return values


def _acting(spec: FeatureSpec) -> list[str]:
    return [name for name, label in spec.labels.items() if label.column and not label.numeric]


def _earlier(time: int, span: int) -> int:
    return time if time == LATEST else max(time - span, EARLIEST)


def day_at(spec: FeatureSpec, time: int) -> dt.date:
    """The day of a time, or the calendar's first or last day if it lies beyond them."""
    if abs(time) > _CALENDAR_MS:
        return NO_DAY if time < 0 else dt.date.max
    return day_of(time, spec.timezone)


def _unique(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
