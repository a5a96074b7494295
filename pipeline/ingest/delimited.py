"""Reads CSV and TSV. Arrow parses; this finds the header and keeps every value as text."""

import atexit
import csv
import time
import weakref
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ...features.arrays import Ints
from ...features.errors import RanklineError
from .raw import (
    BLOCK_BYTES,
    Piece,
    Raw,
    find_columns,
    open_text,
    plain_name,
    require_columns,
    unreadable,
)
from .schema import Reading

_DELIMITERS = ",\t;|"
_TITLE_LINES = 50
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"

_handlers: weakref.WeakSet[object] = weakref.WeakSet()


@atexit.register
def _wait_for_readers() -> None:
    """Arrow frees a row handler on its own thread, and aborts if Python has ended by then."""
    deadline = time.monotonic() + 0.5
    while _handlers and time.monotonic() < deadline:
        time.sleep(0.005)


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    delimiter: str
    end: int
    """The bytes before the first row."""
    padded: bool = False
    """Spaces follow its delimiters, so those around values are padding too."""


def find_header(piece: Piece, reading: Reading) -> Header:
    """The line and delimiter that give most of the wanted names, or else the fullest table."""
    form = reading.form
    with open_text(replace(piece, span=None), form.encoding) as stream:
        head = stream.read(1 << 20)
    mark = len(_BYTE_ORDER_MARK) * head.startswith(_BYTE_ORDER_MARK)
    lines = head[mark:].splitlines(keepends=True)[:_TITLE_LINES]
    wanted = set(map(plain_name, reading.source_names))
    candidates = []
    for delimiter in form.delimiter or _DELIMITERS:
        rows = [_cells(line, delimiter, form.quoted) for line in lines]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if form.columns:
            header = Header(form.columns, delimiter, mark)
            candidates.append(((widths[len(form.columns)], 0, 0, 0), header, b""))
            continue
        for number, row in enumerate(rows):
            named = len(wanted.intersection(map(plain_name, row)))
            end = mark + sum(map(len, lines[: number + 1]))
            padded = len(row) > 1 and all(cell.startswith(" ") for cell in row[1:])
            header = Header(tuple(cell.strip().strip('"') for cell in row), delimiter, end, padded)
            full = 2 * sum(map(bool, header.names)) > len(row)
            candidates.append(
                ((named, full, widths[len(row)] * len(row), -number), header, lines[number])
            )
    if not candidates:
        return Header((), ",", mark)
    _, header, line = max(candidates, key=lambda candidate: candidate[0])
    if not wanted.intersection(map(plain_name, header.names)):
        # Raises if the reason is that the file is not text in this encoding.
        (lines[0] + line).decode()
    return header


def read_delimited(piece: Piece, reading: Reading) -> Iterator[Raw]:
    file, header = piece.file, find_header(piece, reading)
    if not any(header.names):
        return
    hint = f", or set {reading.key}.delimiter, or {reading.key}.columns if there is no header"
    require_columns(file, reading, header.names, hint)
    found = find_columns(file, reading.source_names, header.names)
    names = [str(position) for position in range(len(header.names))]
    broken: list[str] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(f' \t\r\n"\x1a{header.delimiter}'):
            broken.append(row.text)
        return "skip"

    def with_broken(raw: Raw) -> Raw:
        # Arrow reads ahead, so the list may grow while it is emptied.
        lines = broken[:]
        del broken[: len(lines)]
        for line in lines:
            _check_whole(line, piece, header, reading)
        return replace(raw, broken=lines, fault=f"does not have {len(names)} fields")

    _handlers.add(set_aside)
    with open_text(piece, reading.form.encoding) as stream:
        if piece.span is None or piece.span[0] == 0:
            stream.read(header.end)
        try:
            batches = pyarrow.csv.open_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    column_names=names, block_size=BLOCK_BYTES, use_threads=False
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=header.delimiter,
                    quote_char='"' if reading.form.quoted else False,
                    newlines_in_values=reading.form.quoted,
                    invalid_row_handler=set_aside,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary())),
            )
        except pa.ArrowInvalid as error:
            if "Empty CSV file" not in str(error):
                raise
            batches = []
        last = b""
        for batch in batches:
            batch = _without_blank_rows(batch)
            columns = {name: batch[position].cast(pa.string()) for name, position in found.items()}
            if header.padded:
                columns = {name: pc.utf8_trim(values, " ") for name, values in columns.items()}
            last = batch[-1][-1].as_py() if len(batch) else last
            yield with_broken(Raw(len(batch), columns, partial(_lines, batch, header.delimiter)))
    if piece.odd_quotes and b"\n" in last and last.endswith(piece.unended or b"\n"):
        raise _open_quote(last.decode(errors="replace"), piece, reading)
    nothing = dict.fromkeys(found, pa.array([], pa.string()))
    yield with_broken(Raw(0, nothing, lambda rows: pa.array([], pa.string())))


def _cells(line: bytes, delimiter: str, quoted: bool) -> list[str]:
    text = line[:131_000].decode(errors="replace").rstrip("\r\n")
    return next(csv.reader([text], delimiter=delimiter)) if quoted else text.split(delimiter)


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    blank = np.ones(len(batch), np.bool_)
    for values in batch.columns:
        blank &= pc.binary_length(values).to_numpy() == 0
        if not blank.any():
            return batch
    return batch.filter(~blank)


def _check_whole(line: str, piece: Piece, header: Header, reading: Reading) -> None:
    """Refuses a file whose broken row is a sign that other rows are lost."""
    rest = line.rstrip("\r\n").split("\n")[1:]
    swallowed = any(each.count(header.delimiter) == len(header.names) - 1 for each in rest)
    if rest and (swallowed or line.count('"') % 2):
        raise _open_quote(line, piece, reading)
    short = len(_cells(line.encode(), header.delimiter, reading.form.quoted)) < len(header.names)
    if short and line.encode() == piece.unended:
        raise unreadable(piece.file, f"it ends in the middle of a row, at {line[-60:]!r}")


def _open_quote(text: str, piece: Piece, reading: Reading) -> RanklineError:
    return RanklineError(
        f"{piece.file.path}: a quote is never closed, near {text[:60]!r}.\nRepair the file, or "
        f"set {reading.key}.quoted to false if quotes are ordinary characters in it."
    )


def _lines(batch: pa.RecordBatch, delimiter: str, rows: Ints) -> pa.Array:
    cells = []
    for values in batch.take(rows).columns:
        marks = (pc.match_substring(values, mark) for mark in (delimiter, '"', "\n"))
        doubled = pc.replace_substring(values, '"', '""')
        quoted = pc.binary_join_element_wise(b'"', doubled, b'"', b"")
        cells.append(pc.if_else(reduce(pc.or_, marks), quoted, values))
    lines = pc.binary_join_element_wise(*cells, delimiter.encode()).to_pylist()
    return pa.array([line.decode(errors="replace") for line in lines], pa.string())
