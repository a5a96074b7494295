"""What all users did on each day, by item: the part of a build that is not one user's own.

A summary is named for the data that it was made from, and kept, so a new day reads only itself.
"""

import datetime as dt
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...features.errors import UsageError
from ...features.ids import hash_id
from ...features.sorting import EARLIEST, LATEST, SortedKeys, distinct
from ...features.spec import FeatureSpec
from ...features.statistics import DailyCounts
from ...features.times import NO_DAY
from ...features.versions import Versions
from ...models.storage import Folder
from ..tables import CleanTables, Range, hash_ranges
from ..timelines import daily_counts, integers, label_reach, load_versions, read_actions
from .plan import Plan, digest, power_of_two

SUMMARY_ROWS = 4_000_000

_COUNTS = ("key", "day", "action", "count", "known")


@dataclass(frozen=True)
class Summary:
    """One part of one day of the logs."""

    folder: Folder
    day: dt.date
    part: Range
    name: str

    @property
    def files(self) -> tuple[str, str]:
        return f"{self.name}.items.parquet", f"{self.name}.counts.parquet"

    def items(self) -> pa.Table:
        """Each `item`, its `item_hash`, and the `first` time it was shown (`LATEST` if never)."""
        return self._read(self.files[0])

    def counts(self) -> DailyCounts:
        """The counts that the day's rows add. A column label's action may fall on a later day."""
        table = self._read(self.files[1])
        return DailyCounts(*(integers(table, name) for name in _COUNTS))

    def _read(self, name: str) -> pa.Table:
        return pq.ParquetFile(pa.BufferReader(self.folder.read(name))).read(use_threads=False)


def summary_folder(folder: Folder, spec: FeatureSpec) -> Folder:
    return folder / "summaries" / spec.fingerprint()


def summaries(plan: Plan, folder: Folder) -> Iterator[Summary]:
    """The summaries of all the visible days, made or not."""
    spec, logs = plan.spec, [plan.days["impressions"], plan.days["events"]]
    for day in sorted({day for log in logs for day in log}):
        own = [log.get(day) for log in logs]
        rows = sum(each.rows for each in own if each)
        versions = {}
        if any(spec.stat_columns):
            versions = plan.between("items", NO_DAY, plan.after(day, label_reach(spec)))
        parts = [(first, first + SUMMARY_ROWS) for first in range(0, rows, SUMMARY_ROWS)]
        if spec.timed:
            parts = hash_ranges(power_of_two(len(parts)))
        for part in parts:
            yield Summary(folder, day, part, f"{day}-{digest(own, versions, part)}")


def summarise(tables: CleanTables, spec: FeatureSpec, summary: Summary) -> None:
    _check_actions(tables, spec, summary)
    counts, day = DailyCounts.concatenate([]), summary.day
    if spec.item_stats:
        wanted = {action: EARLIEST for each in spec.item_stats for action in each.actions}
        actions = read_actions(
            tables, spec, wanted, users=summary.part, columns=["item_hash"], logged_on=day
        )
        catalog = Versions.empty(spec.catalog)
        if any(spec.stat_columns):
            catalog = load_versions(tables, spec, "items")
        counts = daily_counts(actions, spec, catalog)
    values = (counts.key, counts.day, counts.action, counts.count, counts.arrivals)
    made = (_items(tables, spec, summary), pa.table(values, _COUNTS))
    for name, table in zip(summary.files, made, strict=True):
        content = pa.BufferOutputStream()
        pq.write_table(table, content, compression="lz4", use_dictionary=False)
        summary.folder.write(name, content.getvalue().to_pybytes())


def _check_actions(tables: CleanTables, spec: FeatureSpec, summary: Summary) -> None:
    if names := [name for name, label in spec.labels.items() if label.column]:
        day = summary.day
        events = tables.read(
            "events", ["action_hash"], first_day=day, last_day=day, users=summary.part
        )
        actions = integers(events, "action_hash")
        if name := next((name for name in names if hash_id(name) in actions), None):
            raise UsageError(
                f'labels.{name}: "{name}" is also an action in sources.events (on {day}), and '
                "timelines could not tell the two apart. Rename the label."
            )


def _items(tables: CleanTables, spec: FeatureSpec, summary: Summary) -> pa.Table:
    part: dict[str, Any] = {"users" if spec.timed else "rows": summary.part}
    part |= {"first_day": summary.day, "last_day": summary.day}
    columns: Sequence[str] = ["item", "item_hash", *(["time"] if spec.sampled else [])]
    shown, events = (tables.read(name, columns, **part) for name in ("impressions", "events"))
    both = pa.concat_tables([shown, events])
    hashes = integers(both, "item_hash")
    keys = distinct(hashes)
    places = SortedKeys(keys).find(hashes)
    rows, first = np.empty(len(keys), np.int64), np.full(len(keys), LATEST)
    rows[places] = np.arange(len(places))
    if spec.sampled:
        np.minimum.at(first, places[: len(shown)], integers(shown, "time"))
    return pa.table({"item": both["item"].take(rows), "item_hash": keys, "first": first})
