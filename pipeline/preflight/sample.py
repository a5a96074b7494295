"""The first rows of a few of a source's files, and an estimate of how many there are in all."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import pyarrow as pa

from ..ingest.cleaning import clean
from ..ingest.diagnosis import all_rejected, require_in_some_file
from ..ingest.formats import format_of, read_piece
from ..ingest.listing import SourceFile, locate
from ..ingest.parquet import open_parquet
from ..ingest.raw import Piece, compression, naming_faults
from ..ingest.schema import PAYLOAD_TYPES, Reading

_FILES = 4
VALUES = 1_500_000
_MEASURED_BYTES = 4 << 20


@dataclass(frozen=True)
class Sample:
    reading: Reading
    files: Sequence[SourceFile]
    rows: pa.Table
    """The kept rows, with the reading's columns."""
    faults: Counter[str]
    example: str
    """One of the rejected rows."""
    whole: bool
    """Every row of the source was read."""
    estimated_rows: int

    @property
    def rejected_share(self) -> float:
        return self.faults.total() / max(len(self.rows) + self.faults.total(), 1)


def spread(files: Sequence[SourceFile], count: int = _FILES) -> list[SourceFile]:
    """The first, the last and some between, of those that are not empty."""
    files = [file for file in files if file.size]
    places = {(len(files) - 1) * index // (count - 1) for index in range(count)}
    return [files[place] for place in sorted(places)] if files else []


def take_sample(reading: Reading, files: Sequence[SourceFile], values: int = VALUES) -> Sample:
    """Raises what ingest would for the rows that it reads."""
    chosen = spread(files)
    limit = values // sum(column.width for column in reading.columns) // max(len(chosen), 1)
    empty = pa.schema({each.name: PAYLOAD_TYPES[each.kind] for each in reading.columns})
    parts, rejects, found = [empty.empty_table()], [], set[str]()
    whole, rows = len(chosen) == sum(file.size > 0 for file in files), 0
    for file in chosen:
        piece, read = Piece(file, format_of(file, reading)), 0
        with closing(read_piece(piece, reading)) as batches:
            for raw in batches:
                if read >= limit and raw.rows:
                    whole, read = False, max(read, _estimate_rows(piece, reading))
                    break
                cleaned = clean(raw, reading, file.path)
                parts.append(cleaned.rows)
                rejects += [(file.path, cleaned.rejects)] if len(cleaned.rejects) else []
                found |= raw.columns.keys()
                read += raw.rows + len(raw.broken)
        rows += read
    faults = Counter(reason for _, each in rejects for reason in each["reason"].to_pylist())
    example = rejects[0][1]["raw"][0].as_py() if rejects else ""
    kept = pa.concat_tables(parts).combine_chunks()
    if rows:
        require_in_some_file(reading, found, chosen[-1])
    if rejects and not len(kept):
        raise all_rejected(reading, rejects[0][0], faults.most_common(1)[0][0], example)
    scale = sum(file.size for file in files) / max(sum(file.size for file in chosen), 1)
    return Sample(reading, files, kept, faults, example, whole, round(rows * scale))


def _estimate_rows(piece: Piece, reading: Reading) -> int:
    filesystem, path = locate(piece.file.path)
    with naming_faults(piece.file, reading):
        if piece.format == "parquet":
            with open_parquet(piece.file) as parquet:
                return int(parquet.metadata.num_rows)
        with filesystem.open_input_file(path) as stored:
            head = stored.read(_MEASURED_BYTES // 4 if compression(path) else _MEASURED_BYTES)
        stream, lines = pa.input_stream(pa.py_buffer(head), compression=compression(path)), 0
        try:
            while block := stream.read(1 << 16):
                lines += block.count(b"\n")
        except OSError:
            # The compressed stream was cut on purpose.
            if len(head) == piece.file.size:
                raise
    return lines * piece.file.size // len(head)
