"""Tells a file's format, cuts it into pieces, and hands each piece to its reader."""

import hashlib
import re
from collections.abc import Generator
from dataclasses import dataclass, replace
from itertools import pairwise

import pyarrow as pa

from ...features.errors import UsageError
from .delimited import find_header, read_delimited
from .json_lines import field_names, read_json_lines
from .listing import SourceFile, locate
from .parquet import leaves, open_parquet, read_parquet
from .raw import (
    BLOCK_BYTES,
    Format,
    Piece,
    Raw,
    compression,
    find_columns,
    naming_faults,
    open_text,
    unreadable,
)
from .schema import Reading

_READERS = {"delimited": read_delimited, "json": read_json_lines, "parquet": read_parquet}


@dataclass(frozen=True)
class Survey:
    digest: str
    """Of the bytes once decompressed, and the partition values."""
    pieces: tuple[Piece, ...]


def format_of(file: SourceFile, reading: Reading) -> Format:
    """By the end of the name or, where that says nothing, by the first bytes."""
    suffixes = file.path.rpartition("/")[2].lower().split(".")[1:]
    if {"parquet", "pq"}.intersection(suffixes):
        return "parquet"
    with naming_faults(file, reading), open_text(Piece(file, "delimited"), "utf-8") as stream:
        head = stream.read(4096).removeprefix(b"\xef\xbb\xbf")
    if head.startswith(b"PAR1"):
        return "parquet"
    if head.startswith(b"PK\x03\x04"):
        raise UsageError(f"{file.path} is a workbook or a zip archive. Save it as CSV.")
    if {"csv", "tsv"}.intersection(suffixes):
        return "delimited"
    if re.match(rb"\s*(\[\s*[{\]]|\{[ \t\r]*\n)", head):
        raise UsageError(
            f"{file.path} is one JSON document, not JSON Lines. Write one object on each line, "
            "for example with `jq -c '.[]'`."
        )
    named = {"json", "jsonl", "ndjson"}.intersection(suffixes)
    return "json" if named or head.lstrip().startswith(b"{") else "delimited"


def survey(reading: Reading, piece_bytes: int, file: SourceFile) -> Survey:
    """Reads the whole file without parsing it."""
    whole = Piece(file, format_of(file, reading))
    digest = hashlib.sha256(repr(sorted(file.partition.items(), key=str)).encode())
    with naming_faults(file, reading):
        if whole.format == "parquet":
            pieces = _row_group_pieces(whole, piece_bytes)
            filesystem, path = locate(file.path)
            with filesystem.open_input_stream(path, compression=None) as stream:
                while block := stream.read(BLOCK_BYTES):
                    digest.update(block)
            return Survey(digest.hexdigest()[:32], pieces)
        if file.size == 0 and compression(file.path):
            raise unreadable(file, "it is empty")
        cuts, size, quotes, unended = [0], 0, 0, b""
        with open_text(whole, reading.form.encoding) as stream:
            while block := stream.read(min(BLOCK_BYTES, piece_bytes)):
                digest.update(block)
                if whole.format == "delimited" and reading.form.quoted:
                    quotes += block.count(b'"')
                line_end = block.rfind(b"\n") + 1
                unended = (block[line_end:] if line_end else unended + block)[-BLOCK_BYTES:]
                if line_end and size + len(block) - cuts[-1] >= piece_bytes:
                    cuts.append(size + line_end)
                size += len(block)
    whole = replace(whole, unended=unended, odd_quotes=quotes % 2 == 1)
    # Only in plain text without quotes is every line break the end of a row.
    if quotes or compression(file.path) or reading.form.encoding != "utf-8":
        return Survey(digest.hexdigest()[:32], (whole,))
    spans = pairwise(dict.fromkeys([*cuts, size]))
    return Survey(digest.hexdigest()[:32], tuple(replace(whole, span=span) for span in spans))


def _row_group_pieces(whole: Piece, piece_bytes: int) -> tuple[Piece, ...]:
    with open_parquet(whole.file) as parquet:
        footer = parquet.metadata
    cuts, size = [0], 0
    for index in range(footer.num_row_groups):
        # Parquet's own encodings leave it about a quarter of the size of the same rows as text.
        size += 4 * footer.row_group(index).total_byte_size
        if size >= piece_bytes or index + 1 == footer.num_row_groups:
            cuts.append(index + 1)
            size = 0
    return tuple(replace(whole, span=span) for span in pairwise(cuts))


def read_piece(piece: Piece, reading: Reading) -> Generator[Raw, None, None]:
    """The wanted columns, with those that the file's folders give."""
    values = list(piece.file.partition.values())
    given = find_columns(piece.file, reading.source_names, list(piece.file.partition))
    with naming_faults(piece.file, reading):
        for raw in _READERS[piece.format](piece, reading):
            constants = {
                name: pa.repeat(pa.scalar(values[position], pa.string()), raw.rows)
                for name, position in given.items()
            }
            yield replace(raw, columns=constants | raw.columns)


def column_names(piece: Piece, reading: Reading) -> list[str]:
    """All the columns of a file; for JSON Lines, those seen in a few lines."""
    with naming_faults(piece.file, reading):
        if piece.format == "parquet":
            with open_parquet(piece.file) as parquet:
                names = [".".join(route) for route in leaves(parquet.schema_arrow)]
        elif piece.format == "json":
            names = field_names(piece, reading)
        else:
            names = list(find_header(piece, reading).names)
    return list(dict.fromkeys(filter(None, [*names, *piece.file.partition])))
