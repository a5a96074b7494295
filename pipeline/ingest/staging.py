"""The tasks that turn pieces of source files into Parquet files, not yet part of any table."""

import datetime as dt
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...features.times import numbered_day
from ..delta import DataFile
from .cleaning import clean
from .formats import read_piece
from .hashing import stored_rows
from .layout import row_days, write_sorted
from .ledger import Stored
from .raw import Piece
from .rejects import reject_rows, write_rejects
from .schema import PIECE_BITS
from .target import Target


@dataclass(frozen=True)
class NumberedPiece:
    piece: Piece
    number: int
    posted: bool = False


@dataclass
class Staged:
    files: list[Stored] = field(default_factory=list)
    days: Counter[tuple[int, dt.date]] = field(default_factory=Counter)
    """The rows in those files, by piece and day."""
    read: int = 0
    faults: Counter[str] = field(default_factory=Counter)
    rejects: list[DataFile] = field(default_factory=list)
    columns: set[str] = field(default_factory=set)


def stage_piece(target: Target, task: NumberedPiece) -> Staged:
    """Reads, cleans and writes one piece, holding no more than `task_bytes` of it at a time."""
    staged, path = Staged(), task.piece.file.path
    reading = target.reading.for_posted() if task.posted else target.reading
    first = task.number << PIECE_BITS

    def batches() -> Iterator[pa.Table]:
        rejects: list[pa.Table] = []
        for raw in read_piece(task.piece, reading):
            cleaned = clean(raw, reading, path, task.posted)
            rows = cleaned.rows
            rows = rows.append_column("origin", [first + staged.read + np.arange(len(rows))])
            staged.read += raw.rows + len(raw.broken)
            staged.columns |= raw.columns.keys()
            for entry in pc.value_counts(cleaned.rejects["reason"]).to_pylist():
                staged.faults[entry["values"]] += entry["counts"]
            rejects.append(reject_rows(path, cleaned.rejects, first))
            if sum(each.nbytes for each in rejects) > target.task_bytes:
                staged.rejects += write_rejects(target, rejects)
                rejects = []
            if reading.versioned:
                rows = rows.append_column("posted", pa.repeat(task.posted, len(rows)))
            yield stored_rows(rows, reading)
        staged.rejects += write_rejects(target, rejects)

    _write(target, batches(), staged)
    return staged


def restage(target: Target, pieces: Sequence[int], files: Sequence[Stored]) -> Staged:
    """Brings the stored rows of source files that have vanished up to new settings."""

    def batches() -> Iterator[pa.Table]:
        for stored in files:
            with target.holder(stored).open(stored.file.path) as parquet:
                rows = parquet.read(use_threads=False)
            chosen = np.isin(rows["origin"].to_numpy() >> PIECE_BITS, pieces)
            yield stored_rows(rows.filter(chosen), target.reading)

    staged = Staged()
    # Without time, the files are the kept and the set-aside rows of one run, which stays whole.
    whole = target.reading.in_file_order
    _write(target, [pa.concat_tables(batches())] if whole else batches(), staged)
    return staged


def _write(target: Target, batches: Iterable[pa.Table], staged: Staged) -> None:
    held: list[pa.Table] = []

    def flush() -> None:
        rows = pa.concat_tables(held).combine_chunks()
        held.clear()
        origins = rows["origin"].to_numpy()
        pairs = pa.table({"piece": origins >> PIECE_BITS, "day": row_days(rows, target.reading)})
        counts = pairs.group_by(["piece", "day"], use_threads=False).aggregate([([], "count_all")])
        for entry in counts.to_pylist():
            staged.days[entry["piece"], numbered_day(entry["day"])] += entry["count_all"]
        start = int(origins.min()) if target.reading.in_file_order else 0
        staged.files += write_sorted(target.table, rows, target.reading, start)

    size = 0
    for batch in filter(len, batches):
        held.append(batch)
        size += batch.nbytes
        if size >= target.task_bytes:
            flush()
            size = 0
    if held:
        flush()
