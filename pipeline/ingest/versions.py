"""Turns newly staged users or items into versions. What earlier samples saw never changes.

`stated_time` is the time that the source gives a row, or `ALWAYS`; `time` is when it holds from.
They differ for a row that contradicts what was already read for the same key and stated time.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pyarrow as pa

from ...features.times import ALWAYS
from ..delta import DataFile
from ..tables import Range, read_range
from .hashing import stored_rows
from .layout import row_days, write_sorted
from .ledger import Stored
from .rejects import reject_stored
from .schema import PIECE_BITS
from .target import Target

_IDENTITY = ["key_hash", "posted", "stated_time"]


@dataclass(frozen=True)
class Versioning:
    old: Sequence[Stored]
    fresh: Sequence[Stored]
    effective: int
    """When a change that gives no time of its own takes effect."""
    first: bool
    """This is the source's first snapshot. Of the old versions, only posted ones stay."""
    generations: Mapping[int, int]
    """By piece. A row of a later generation replaces one of an earlier."""
    paths: Mapping[int, str]


@dataclass(frozen=True)
class Versioned:
    files: list[Stored]
    repeats: int = 0
    conflicts: Counter[tuple[int, int]] = field(default_factory=Counter)
    """Rejected rows, by piece and day number."""
    rejects: list[DataFile] = field(default_factory=list)


def conflict_reason(target: Target) -> str:
    if target.reading.timed:
        return "another row has the same key and time"
    return f"another row has the same key, and {target.reading.key}.time is not set"


def merge_versions(target: Target, plan: Versioning, keys: Range) -> Versioned:
    """Rewrites the versions of one range of key hashes."""
    reading = target.reading
    old, fresh = _read(target, plan.old, keys), _read(target, plan.fresh, keys)
    piece = pl.col("origin") // (1 << PIECE_BITS)
    generation = piece.replace_strict(plan.generations, return_dtype=pl.Int64)
    rank = pl.when("posted").then("origin").otherwise(generation)
    rows = _index(fresh).with_columns(rank=rank)
    rows = rows.sort("rank", "row_hash", "origin", descending=[True, False, False])
    rows = rows.with_columns(
        wins=pl.struct(_IDENTITY).is_first_distinct(),
        agrees=pl.col("row_hash") == pl.col("row_hash").first().over(_IDENTITY),
        rival=pl.col("rank") == pl.col("rank").first().over(_IDENTITY),
    )
    repeats = len(rows.filter(~pl.col("wins"), "agrees"))
    conflicts = fresh.take(rows.filter(~pl.col("agrees"), "rival")["row"].to_arrow())
    fresh = fresh.take(rows.filter("wins")["row"].to_arrow())

    if plan.first:
        old = old.filter(old["posted"])
    old = stored_rows(_with_new_columns(old, fresh), reading)
    both = pa.concat_tables([old, _changes(old, fresh, plan)])
    # At one instant a key has one version: a posted one before a file's, and the newest read.
    latest = _index(both).sort("posted", "row").unique(["key_hash", "time"], keep="last")
    files = write_sorted(target.table, both.take(latest["row"].to_arrow()), reading)
    if not len(conflicts):
        return Versioned(files, repeats)
    pieces, days = conflicts["origin"].to_numpy() >> PIECE_BITS, row_days(conflicts, reading)
    rejects = reject_stored(target, conflicts, conflict_reason(target), plan.paths)
    return Versioned(
        files, repeats, Counter(zip(pieces.tolist(), days.tolist(), strict=True)), rejects
    )


def _read(target: Target, files: Sequence[Stored], keys: Range) -> pa.Table:
    parts = [
        part
        for stored in files
        for part in read_range(target.table, stored.file, None, "key_hash", keys)
    ]
    return pa.concat_tables(parts) if parts else target.reading.stored.empty_table()


def _index(rows: pa.Table) -> pl.DataFrame:
    return pl.DataFrame(rows.select([*_IDENTITY, "time", "row_hash", "origin"])).with_row_index(
        "row"
    )


def _with_new_columns(old: pa.Table, fresh: pa.Table) -> pa.Table:
    """A column that the project has just begun to use is, for every key, a first snapshot."""
    added = [name for name in fresh.column_names if name not in old.column_names]
    if not added:
        return old
    known = _index(fresh).filter(~pl.col("posted")).select("key_hash", "stated_time", source="row")
    joined = (
        _index(old)
        .sort("stated_time")
        .join_asof(
            known.sort("stated_time"), on="stated_time", by="key_hash", check_sortedness=False
        )
    )
    sources = joined.sort("row")["source"].to_arrow()
    for name in added:
        old = old.append_column(name, fresh[name].take(sources))
    return old


def _changes(old: pa.Table, fresh: pa.Table, plan: Versioning) -> pa.Table:
    """The fresh rows that say something new, each with the time from which it holds."""
    held, rows = _index(old).filter(~pl.col("posted")), _index(fresh)
    said = held.sort("time").unique(_IDENTITY, keep="last").select(*_IDENTITY, said="row_hash")
    newest = (
        pl.concat([held, rows.filter(~pl.col("posted"))])
        .group_by("key_hash")
        .agg(newest=pl.col("stated_time").max())
    )
    rows = rows.join(said, _IDENTITY, how="left").join(newest, "key_hash", how="left")
    stated, unheard = pl.col("stated_time"), pl.col("said").is_null()
    corrects = (pl.col("said") != pl.col("row_hash")) & (stated == pl.col("newest"))
    on_time = unheard if plan.first else unheard & (stated != ALWAYS)
    rows = rows.filter(unheard | corrects).select(
        "row", time=pl.when(on_time).then(stated).otherwise(stated.clip(lower_bound=plan.effective))
    )
    changes = fresh.take(rows["row"].to_arrow())
    times = pa.array(np.asarray(rows["time"], np.int64))
    return changes.set_column(changes.schema.get_field_index("time"), "time", times).cast(
        old.schema
    )
