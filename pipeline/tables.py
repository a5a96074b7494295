"""Reads the clean tables at fixed versions.

`impressions` and `events` have `user`, `item` and `request` (events also `action`), each as text
and as `NAME_hash`; `time` and `arrival`; `row_hash`, a hash of the row's content; and without
time, `order`. A missing text is null and its hash 0, but an anonymous row has a `user_hash` of
its own. `users` and `items` have `key`, `key_hash` and `time`, from which the version holds.
Other source columns are named by `payload`.
"""

import datetime as dt
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from ..features.errors import UsageError
from ..features.times import NO_DAY, day_end, day_start
from ..models.storage import Folder
from .delta import DataFile, Table, group_bounds
from .ingest.ledger import Account, FileAccount, Head, Ledger, clean_table
from .ingest.schema import LOGS, PAYLOAD_TYPES, VERSIONED, Reading, payload

__all__ = ["CleanTables", "Day", "hash_ranges", "payload"]

Range = tuple[int, int]


class Day(NamedTuple):
    rows: int
    digest: str
    """Changes when the rows do. With time, it does not depend on their order or their files."""


def hash_ranges(count: int) -> list[Range]:
    """Equal ranges of all hashes, ends inclusive. Row groups end where 2, 4, 8... ranges do."""
    edges = [-(2**63) + 2**64 * index // count for index in range(count + 1)]
    return [(edges[index], edges[index + 1] - 1) for index in range(count)]


@dataclass(frozen=True)
class _Snapshot:
    reading: Reading
    files: tuple[DataFile, ...]
    days: dict[dt.date, Day]


@dataclass(frozen=True)
class CleanTables:
    """Small enough to send to every task. A table that the project lacks reads as empty."""

    folder: Folder
    """The workspace."""
    versions: dict[str, int]
    date: dt.date | None
    """Later rows are hidden. Versions that hold from the next day's first instant are not."""
    _snapshots: dict[str, _Snapshot]

    @classmethod
    def open(
        cls, folder: Folder, versions: Mapping[str, int] | None = None, date: dt.date | None = None
    ) -> Self:
        pinned = dict(Head.of(folder).versions if versions is None else versions)
        if "impressions" not in pinned:
            raise UsageError(f"{folder} has no tables yet. Start with `rankline run`.")
        names = [name for name in (*LOGS, *VERSIONED) if name in pinned]
        snapshots = {name: _snapshot(Ledger.of(folder, name, pinned[name])) for name in names}
        return cls(folder, pinned, date, snapshots)

    def has(self, table: str) -> bool:
        return table in self._snapshots

    def reading(self, table: str) -> Reading:
        """The table's columns (`.columns`, `.column(name)`), `.timed` and `.timezone`."""
        return self._snapshots[table].reading

    def days(self, table: str) -> dict[dt.date, Day]:
        """The days that have rows, in order. `NO_DAY` has first snapshots and untimed rows."""
        days = self._snapshots[table].days if self.has(table) else {}
        if self.date is None:
            return dict(days)
        return {day: each for day, each in days.items() if day <= self.date}

    def end(self, table: str) -> int | None:
        """The last instant that a log covers: its last time, or the last of `date` if earlier."""
        files = self._snapshots[table].files if self.has(table) else ()
        last = max(
            (file.bounds["time"][1] for file in files if "time" in file.bounds), default=None
        )
        if last is None or self.date is None:
            return last
        return min(last, day_end(self.date, self.reading(table).timezone) - 1)

    def accounts(self) -> dict[str, Account]:
        """Rows read, kept and rejected, by table, whatever `date` is."""
        return {name: self._ledger(name).account() for name in self._snapshots}

    def file_accounts(self, table: str) -> list[FileAccount]:
        """The same for each source file that has a visible day, or no good row at all."""
        accounts = self._ledger(table).file_accounts() if self.has(table) else []
        last = self.date or dt.date.max
        return [each for each in accounts if not each.days or each.days[0] <= last]

    def source_files(self) -> dict[str, list[str]]:
        """The paths that each table's visible rows came from."""
        return {name: [each.path for each in self.file_accounts(name)] for name in self._snapshots}

    def read(
        self,
        table: str,
        columns: Sequence[str],
        *,
        first_day: dt.date | None = None,
        last_day: dt.date | None = None,
        users: Range | None = None,
        rows: Range | None = None,
        dictionaries: Sequence[str] = (),
    ) -> pa.Table:
        """Logs come sorted by day, `user_hash` and time; users and items by `key_hash` and time.

        `users` is a range of `user_hash` or `key_hash`, both ends inclusive. A table without time
        comes in the order of its source, and `rows` is a first `order` and the one after the last.
        The text columns in `dictionaries` come dictionary-encoded, which is quicker to read.
        """
        schema = pa.schema([(name, self._type(table, name, dictionaries)) for name in columns])
        if not self.has(table):
            return schema.empty_table()
        reading, store = self.reading(table), clean_table(self.folder, table)
        names = {name: name for name in reading.stored.names}
        names.setdefault("arrival", "time")
        wanted = [names[name] for name in columns if name in names]
        wanted += [reading.owner] * (users is not None) + ["time"] * reading.versioned
        wanted = list(dict.fromkeys(wanted)) or ["origin"]
        parts = []
        if reading.in_file_order:
            parts = self._in_order(table, wanted, rows, users, dictionaries)
        elif reading.versioned:
            span = self._span(reading.timezone, first_day, last_day)
            for file in self._snapshots[table].files:
                part = read_range(store, file, wanted, reading.owner, users, dictionaries)
                parts += [_between(each, "time", span) for each in part]
        else:
            last = min(last_day or dt.date.max, self.date or dt.date.max)
            for file in self._snapshots[table].files:
                if (first_day or NO_DAY).isoformat() <= file.partition["day"] <= last.isoformat():
                    parts += read_range(store, file, wanted, reading.owner, users, dictionaries)
        if not parts:
            return schema.empty_table()
        found = pa.concat_tables(parts)
        return pa.table([_column(found, names.get(f.name, f.name), f.type) for f in schema], schema)

    def _in_order(
        self,
        table: str,
        columns: list[str],
        rows: Range | None,
        users: Range | None,
        dictionaries: Sequence[str],
    ) -> list[pa.Table]:
        first, stop = rows or (0, 2**62)
        parts, start = [], 0
        for file in self._snapshots[table].files:
            if start < stop and start + file.rows > first:
                store = clean_table(self.folder, table)
                with store.open(file.path, read_dictionary=list(dictionaries)) as parquet:
                    footer = parquet.metadata
                    sizes = [footer.row_group(i).num_rows for i in range(footer.num_row_groups)]
                    edges = start + np.append(0, np.cumsum(sizes))
                    groups = np.flatnonzero((edges[:-1] < stop) & (edges[1:] > first))
                    part = parquet.read_row_groups(groups.tolist(), columns, use_threads=False)
                begin = int(edges[groups[0]]) if len(groups) else first
                part = part.append_column("order", pa.array(begin + np.arange(len(part))))
                part = part[max(first - begin, 0) : stop - begin]
                parts.append(part if users is None else _between(part, "user_hash", users))
            start += file.rows
        return parts

    def _span(self, zone: str, first_day: dt.date | None, last_day: dt.date | None) -> Range:
        last = 2**63 - 1 if self.date is None else day_end(self.date, zone)
        if last_day is not None:
            last = min(last, day_end(last_day, zone) - 1)
        return day_start(first_day or NO_DAY, zone), last

    def _type(self, table: str, name: str, dictionaries: Sequence[str]) -> pa.DataType:
        if name in dictionaries:
            return pa.dictionary(pa.int32(), pa.string())
        if self.has(table) and name in self.reading(table).stored.names:
            return self.reading(table).stored.field(name).type
        if name in ("user", "item", "request", "action", "key"):
            return pa.string()
        return PAYLOAD_TYPES.get(name.partition("_")[0], pa.int64())

    def _ledger(self, table: str) -> Ledger:
        return Ledger.of(self.folder, table, self.versions[table])


def read_range(
    table: Table,
    file: DataFile,
    columns: Sequence[str] | None,
    by: str,
    wanted: Range | None,
    dictionaries: Sequence[str] = (),
) -> list[pa.Table]:
    """The rows of a file sorted by `by` that lie in a range: one table, or none."""
    low, high = wanted or (-(2**63), 2**63 - 1)
    least, greatest = file.bounds[by]
    if greatest < low or least > high:
        return []
    with table.open(file.path, read_dictionary=list(dictionaries)) as parquet:
        if low <= least and greatest <= high:
            return [parquet.read(columns, use_threads=False)]
        bounds = group_bounds(parquet.metadata, by)
        groups = [i for i, (first, last) in enumerate(bounds) if last >= low and first <= high]
        if not groups:
            return []
        part = parquet.read_row_groups(groups, columns, use_threads=False)
    if low <= bounds[groups[0]][0] and bounds[groups[-1]][1] <= high:
        return [part]
    keys = part[by].to_numpy()
    return [part[int(keys.searchsorted(low)) : int(keys.searchsorted(high, side="right"))]]


def _between(rows: pa.Table, column: str, wanted: Range) -> pa.Table:
    values = rows[column].to_numpy()
    inside = (values >= wanted[0]) & (values <= wanted[1])
    return rows if inside.all() else rows.filter(inside)


def _column(rows: pa.Table, name: str, kind: pa.DataType) -> pa.ChunkedArray | pa.Array:
    if name in rows.column_names:
        return rows[name] if rows[name].type == kind else rows[name].cast(kind)
    if name.startswith("hash_"):
        return pa.array(np.zeros(len(rows), np.int64))
    return pa.nulls(len(rows), kind)


def _snapshot(ledger: Ledger) -> _Snapshot:
    parts: dict[dt.date, list[tuple[int, int]]] = {}
    for stored in ledger.kept:
        for day, part in stored.days.items():
            parts.setdefault(day, []).append(part)
    days = {}
    for day in sorted(parts):
        rows, sums = zip(*parts[day], strict=True)
        digest = f"{sum(sums) % 2**64:016x}"
        if ledger.reading.in_file_order:
            digest = hashlib.sha256(repr(sums).encode()).hexdigest()[:16]
        days[day] = Day(sum(rows), digest)
    return _Snapshot(ledger.reading, tuple(stored.file for stored in ledger.kept), days)
