"""Writes the rejects table: one row, with its file, reason and text, for each rejected row."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..delta import DataFile
from .parquet import as_json
from .schema import PIECE_BITS, REJECTS
from .target import Target

_SMALL_BYTES = 8 << 20
_MOST_SMALL_FILES = 16


def reject_rows(path: str, rows: pa.Table, origin: int) -> pa.Table:
    """`rows` has the `reason` and the `raw` text."""
    file, piece = pa.repeat(path, len(rows)), pa.repeat(origin, len(rows))
    return pa.table([file, rows["reason"], rows["raw"], piece], REJECTS)


def reject_stored(
    target: Target, rows: pa.Table, reason: str, paths: Mapping[int, str]
) -> list[DataFile]:
    """Enters rows that were cleaned before they were rejected; their text is their values."""
    columns = {each.source: rows[each.name].combine_chunks() for each in target.reading.columns}
    pieces = pc.dictionary_encode(pa.array(rows["origin"].to_numpy() >> PIECE_BITS))
    files = pa.array([paths[piece] for piece in pieces.dictionary.to_pylist()], pa.string())
    texts = as_json(columns, np.arange(len(rows))).cast(pa.large_string())
    entries = [files.take(pieces.indices), pa.repeat(reason, len(rows)), texts, rows["origin"]]
    return write_rejects(target, [pa.table(entries, REJECTS)])


def write_rejects(target: Target, parts: Sequence[pa.Table]) -> list[DataFile]:
    """One file, or none if there are no rows."""
    if not any(map(len, parts)):
        return []
    partition = {"source": target.reading.table}
    rows = pa.concat_tables(parts)
    return [
        target.rejects.write([rows], REJECTS, partition, bounded=["origin"], compression="zstd")
    ]


def plan_tidying(
    files: Sequence[DataFile], dropped: Sequence[int]
) -> tuple[list[DataFile], list[list[DataFile]]]:
    """The files that stay, and groups to write again: for `dropped` pieces, or to be fewer."""
    small = [file for file in files if file.size < _SMALL_BYTES]
    stale = small if len(small) > _MOST_SMALL_FILES else []
    for file in files:
        low, high = (origin >> PIECE_BITS for origin in file.bounds["origin"])
        if any(low <= piece <= high for piece in dropped):
            stale.append(file)
    by_path = {file.path: file for file in stale}
    return [file for file in files if file.path not in by_path], list(
        _groups(list(by_path.values()))
    )


def tidy(target: Target, dropped: Sequence[int], files: Sequence[DataFile]) -> list[DataFile]:
    """Joins files, leaving out the rows of `dropped` pieces."""
    parts = []
    for file in files:
        with target.rejects.open(file.path) as parquet:
            rows = parquet.read(use_threads=False)
        parts.append(rows.filter(~np.isin(rows["origin"].to_numpy() >> PIECE_BITS, dropped)))
    return write_rejects(target, parts)


def _groups(files: list[DataFile]) -> Iterator[list[DataFile]]:
    group: list[DataFile] = []
    for file in files:
        group.append(file)
        if file is files[-1] or sum(each.size for each in group) >= _SMALL_BYTES:
            yield group
            group = []
