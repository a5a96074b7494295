"""Finds the rows of a log that are one row, wherever in the table they lie.

Only hashes and times are read. Each task takes the keys of one remainder and writes a verdict for
each row whose place must change.
"""

import datetime as dt
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from ...features.ids import MISSING
from ...features.sorting import SortedKeys, distinct
from .ledger import Stored
from .schema import PIECE_BITS
from .target import Target

VERDICTS = pa.schema({"origin": pa.int64(), "moved": pa.bool_()})
"""A moved row goes. Any other changes sides between the kept rows and those set aside."""

_BYTES_PER_ROW = 32


@dataclass(frozen=True)
class Matching:
    files: Sequence[Stored]
    dropped: Sequence[int]
    """Pieces whose rows are about to go."""
    vanished: Sequence[int]
    """Pieces of files that are gone. Their rows stay, unless they have moved."""
    arrived: Sequence[int]
    """Pieces of new files. A vanished row that one of them repeats exactly has moved there."""
    changed: Sequence[Stored] = ()
    """If given, only the keys in these files are looked at: a day's work, in a day's memory."""

    def task_count(self, task_bytes: int) -> int:
        rows = sum(stored.file.rows for stored in self.changed or self.files)
        return -(-rows * _BYTES_PER_ROW // (2 * task_bytes))


@dataclass(frozen=True)
class Matched:
    verdicts: str | None
    """A file in the table's folder."""
    groups: dict[str, int]
    """Its row group for each data file that has a verdict."""
    moved: Counter[tuple[int, dt.date]]
    """By piece and day."""
    repeats: int
    """Rows that stay and equal another that stays."""


def match(target: Target, matching: Matching, remainder: int) -> Matched:
    rows = _candidates(target, matching, remainder)
    piece = pl.col("origin") // (1 << PIECE_BITS)
    arrived = rows.filter(piece.is_in(matching.arrived))["row_hash"]
    moved = piece.is_in(matching.vanished) & pl.col("row_hash").is_in(arrived.implode())
    # The earliest row wins, and among those the least hash, so that no order of files matters.
    rows = rows.with_columns(moved=moved).sort(
        "moved", "time", "arrival", "row_hash", "aside", "origin"
    )
    rows = rows.with_columns(loses=pl.col("keyed") & ~pl.col("key").is_first_distinct())
    staying = rows.filter(~pl.col("moved") & ~pl.col("loses"))
    repeats = len(staying) - staying["row_hash"].n_unique()

    counts: Counter[tuple[int, dt.date]] = Counter()
    for index, number, count in rows.filter("moved").group_by("file", piece).len().iter_rows():
        counts[number, next(iter(matching.files[index].days))] += count
    changed = rows.filter(pl.col("moved") | (pl.col("loses") != pl.col("aside"))).partition_by(
        "file"
    )
    if not changed:
        return Matched(None, {}, counts, repeats)
    groups = (part.select(VERDICTS.names).to_arrow() for part in changed)
    file = target.table.write(groups, VERDICTS)
    places = {
        matching.files[part["file"][0]].file.path: group for group, part in enumerate(changed)
    }
    return Matched(file.path, places, counts, repeats)


def _candidates(target: Target, matching: Matching, remainder: int) -> pl.DataFrame:
    """The rows that share their key with another, or are set aside."""
    count, parts, asked = matching.task_count(target.task_bytes), [], None
    if matching.changed:
        every = (_keys(target, stored)["key"].to_numpy() for stored in matching.changed)
        asked = SortedKeys(distinct(np.concatenate([k[k % count == remainder] for k in every])))
    for index, stored in enumerate(matching.files):
        part = _keys(target, stored)
        keys = part["key"].to_numpy()
        wanted = keys % count == remainder if asked is None else asked.find(keys) >= 0
        stays = ~np.isin(part["origin"].to_numpy() >> PIECE_BITS, matching.dropped)
        parts.append(part.filter(wanted & stays).with_columns(file=pl.lit(index, pl.Int32)))
    rows = pl.concat(parts)
    keys = np.sort(rows["key"].to_numpy())
    shared = pl.Series(keys[1:][keys[1:] == keys[:-1]])
    return rows.filter(pl.col("key").is_in(shared.implode()) | pl.col("aside"))


def _keys(target: Target, stored: Stored) -> pl.DataFrame:
    """A row's key is the hash of its unique columns or, where it has none, of all of it."""
    reading = target.reading
    names = [each for each in ("unique_hash", "time", "arrival") if each in reading.stored.names]
    with target.holder(stored).open(stored.file.path) as parquet:
        rows = pl.DataFrame(parquet.read([*names, "row_hash", "origin"], use_threads=False))
    unique = pl.col("unique_hash") if reading.unique else pl.lit(MISSING)
    return rows.select(
        "row_hash",
        "origin",
        "time",
        arrival=pl.col("arrival" if "arrival" in names else "time"),
        keyed=unique != MISSING,
        key=pl.when(unique != MISSING).then(unique).otherwise("row_hash"),
        aside=pl.lit(stored.rejects is not None),
    )
