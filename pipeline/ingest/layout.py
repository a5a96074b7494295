"""How rows lie in the clean tables' files, so that a range of users is read without the rest.

A log has files for each day, sorted by user hash and time. Row groups end on the edges of equal
hash ranges whose number is a power of two.
"""

import datetime as dt
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import polars as pl
import pyarrow as pa

from ...features.arrays import Ints
from ...features.ids import combine
from ...features.sorting import run_offsets, run_starts
from ...features.times import ALWAYS, NO_DAY, day_number, day_numbers, numbered_day
from ..delta import Table
from .ledger import Stored
from .schema import Reading

_GROUP_ROWS = 16_384
_MOST_GROUP_ROWS = 65_536


def parts_for(memory: int, task_bytes: int) -> int:
    """Into how many hash ranges rows of this size are cut: a power of two."""
    return 1 << max(-(-memory // task_bytes) - 1, 0).bit_length()


def row_days(rows: pa.Table, reading: Reading) -> Ints:
    """The `day_number` of each row."""
    if reading.in_file_order:
        return np.full(len(rows), day_number(NO_DAY))
    times = rows["time"].to_numpy()
    always = times == ALWAYS
    if not always.any():
        return day_numbers(times, reading.timezone)
    return np.where(always, day_number(NO_DAY), day_numbers(times * ~always, reading.timezone))


def write_sorted(table: Table, rows: pa.Table, reading: Reading, start: int = 0) -> list[Stored]:
    """Writes rows in any order: a file for each day of a log, or one file."""
    if not len(rows):
        return []
    days = row_days(rows, reading)
    names = ["origin"] if reading.in_file_order else [reading.owner, "time", "row_hash"]
    keys = [rows[name].to_numpy() for name in names]
    if not reading.versioned and days.min() < days.max():
        keys.insert(0, days)
    order = sort_order(keys)
    rows, days = rows.take(order), days[order]
    if reading.versioned:
        return [_write(table, rows, reading, days, None, start)]
    return [
        _write(table, rows[first:stop], reading, days[first:stop], numbered_day(days[first]), start)
        for first, stop in pairwise(run_offsets(days).tolist())
    ]


def sort_order(keys: Sequence[Ints]) -> Ints:
    """The order by the first key, then the second, and so on."""
    frame = pl.DataFrame({str(position): key for position, key in enumerate(keys)})
    order = frame.select(pl.arg_sort_by(frame.columns)).to_series()
    return order.to_numpy().astype(np.int64)


def _write(
    table: Table, rows: pa.Table, reading: Reading, days: Ints, day: dt.date | None, start: int
) -> Stored:
    bounded = ["origin"] if reading.in_file_order else [reading.owner, "time", "origin"]
    repeating = [each.name for each in reading.columns if each.kind == "text"]
    file = table.write(
        _row_groups(rows, reading),
        reading.stored,
        {"day": day.isoformat()} if day else None,
        bounded=bounded,
        compression="snappy",
        use_dictionary=repeating,
    )
    hashes, repeats = rows["row_hash"].to_numpy(), 0
    if reading.in_file_order:
        hashes = combine(hashes, np.arange(len(rows)))
    elif reading.versioned:
        order = np.argsort(days)
        hashes, days = combine(hashes, rows["time"].to_numpy())[order], days[order]
    else:
        repeats = len(rows) - int(run_starts(hashes).sum())
    offsets = run_offsets(days)
    sums = np.add.reduceat(hashes, offsets[:-1])
    summary = {
        numbered_day(days[first]): (stop - first, total)
        for (first, stop), total in zip(pairwise(offsets.tolist()), sums.tolist(), strict=True)
    }
    return Stored(file=file, start=start, days=summary, repeats=repeats, memory=rows.nbytes)


def _row_groups(rows: pa.Table, reading: Reading) -> Iterator[pa.Table]:
    edges = [0, len(rows)]
    if not reading.in_file_order:
        keys = rows[reading.owner].to_numpy()
        # Small days are cut finer: a task that wants a sixteenth of the users reads many of them.
        wanted = max(len(rows) // _GROUP_ROWS, min(len(rows) // 2048, 16), 1)
        share = max(int(keys[-1]) - int(keys[0]), 2**48) / 2**64
        count = 1 << (max(round(wanted / share), 1).bit_length() - 1)
        width = 2**64 // count
        first, last = ((int(key) + 2**63) // width for key in (keys[0], keys[-1]))
        lows = [index * width - 2**63 for index in range(first + 1, last + 1)]
        edges[1:1] = keys.searchsorted(np.array(lows, np.int64)).tolist()
    for first, stop in pairwise(edges):
        for begin in range(first, stop, _MOST_GROUP_ROWS):
            yield rows[begin : min(begin + _MOST_GROUP_ROWS, stop)]
