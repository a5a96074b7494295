"""Reads JSON Lines. Polars parses each wanted field as text, so no id passes through a float."""

import contextlib
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import orjson
import polars as pl
import pyarrow as pa

from ...features.arrays import Ints
from ...features.text import as_text
from .raw import BLOCK_BYTES, Piece, Raw, find_columns, open_text, unreadable
from .schema import Reading

Route = tuple[str, ...]
"""The keys that lead to a value."""

_SAMPLED_LINES = 50
# Python's json module writes these, though JSON has no such numbers.
_NOT_FINITE = r"([:,\[]\s*)(?:NaN|-?Infinity)\b"


def read_json_lines(piece: Piece, reading: Reading) -> Iterator[Raw]:
    separators = {each.source: each.separator for each in reading.columns if each.separator}
    for block in _blocks(piece, reading):
        known = _sampled_routes(block)
        spelt = find_columns(piece.file, reading.source_names, list(known))
        routes = {name: list(_routes(name)) for name in reading.source_names}
        for name, position in spelt.items():
            route = list(known.values())[position]
            routes[name] = list(dict.fromkeys([*routes[name], route]))
        schema = {route[0]: pl.String for each in routes.values() for route in each}
        broken: list[str] = []
        try:
            frame = pl.read_ndjson(block, schema=schema)
        except pl.exceptions.PolarsError:
            block, broken = _sorted_out(block)
            if piece.unended and piece.unended.decode(errors="replace").strip() in broken[-1:]:
                cause = f"it ends in the middle of a line, at {broken[-1][-60:]!r}"
                raise unreadable(piece.file, cause) from None
            frame = pl.read_ndjson(block, schema=schema) if block else pl.DataFrame(schema=schema)
        values = _follow(frame, {route for each in routes.values() for route in each})
        columns = {}
        for name, each in routes.items():
            found = pl.select(pl.coalesce(values[route] for route in each)).to_series()
            if name in spelt or found.null_count() < len(found):
                text = _joined(found, separators[name]) if name in separators else found
                columns[name] = text.to_arrow()
        yield Raw(len(frame), columns, partial(_text, block), broken, "is not a JSON object")


def field_names(piece: Piece, reading: Reading) -> list[str]:
    """The dotted names in some of the first lines."""
    return list(_sampled_routes(next(_blocks(piece, reading), b"")))


def _blocks(piece: Piece, reading: Reading) -> Iterator[bytes]:
    with open_text(piece, reading.form.encoding) as stream:
        pending = stream.read(BLOCK_BYTES).removeprefix(b"\xef\xbb\xbf")
        while more := stream.read(BLOCK_BYTES):
            block, newline, rest = pending.rpartition(b"\n")
            if not newline and len(pending) > BLOCK_BYTES:
                raise unreadable(piece.file, f"a line is longer than {BLOCK_BYTES >> 20} MiB")
            if block.strip():
                yield block
            pending = rest + more
    if pending.strip():
        yield pending


def _sampled_routes(block: bytes) -> dict[str, Route]:
    def walk(record: Mapping[str, Any], above: Route) -> Iterator[Route]:
        for key, value in record.items():
            yield from walk(value, (*above, key)) if isinstance(value, dict) else [(*above, key)]

    routes: dict[str, Route] = {}
    for line in block.split(b"\n", _SAMPLED_LINES)[:_SAMPLED_LINES] + block.rsplit(b"\n", 2)[1:]:
        with contextlib.suppress(orjson.JSONDecodeError):
            if isinstance(record := orjson.loads(line), dict):
                routes |= {".".join(route): route for route in walk(record, ())}
    return routes


def _routes(name: str) -> Iterator[Route]:
    """Each dot is either part of a key or a step into an object."""
    yield (name,)
    for position in (index for index, mark in enumerate(name) if mark == "."):
        yield from ((name[:position], *rest) for rest in _routes(name[position + 1 :]))


def _follow(frame: pl.DataFrame, routes: set[Route]) -> dict[Route, pl.Series]:
    values = {route: frame[route[0]] for route in routes if len(route) == 1}
    for key in {route[0] for route in routes if len(route) > 1}:
        below = {route[1:] for route in routes if route[0] == key and len(route) > 1}
        fields = pl.Struct({route[0]: pl.String for route in below})
        inner = _decoded(frame[key], "{", fields).struct.unnest()
        values |= {(key, *route): each for route, each in _follow(inner, below).items()}
    return values


def _decoded(text: pl.Series, opening: str, kind: pl.DataType) -> pl.Series:
    """Null where the text is not JSON that starts with `opening`."""
    text = text.set(~text.str.starts_with(opening).fill_null(True), None)
    try:
        return text.str.json_decode(kind)
    except pl.exceptions.PolarsError:
        return text.str.json_path_match("$").str.json_decode(kind)


def _joined(text: pl.Series, separator: str) -> pl.Series:
    lists = _decoded(text, "[", pl.List(pl.String))
    return pl.Series(as_text(lists.to_arrow(), separator)).zip_with(lists.is_not_null(), text)


def _lines(block: bytes) -> pl.Series:
    lines = pl.Series([block.decode()]).str.split("\n").explode().str.strip_chars(" \t\r")
    return lines.filter(lines != "")


def _sorted_out(block: bytes) -> tuple[bytes, list[str]]:
    """The lines that are JSON objects, and the others."""

    def are_objects(lines: pl.Series) -> pl.Series:
        return lines.str.starts_with("{") & lines.str.json_path_match("$").is_not_null()

    lines = _lines(block)
    mended = lines.zip_with(are_objects(lines), lines.str.replace_all(_NOT_FINITE, "${1}null"))
    good = are_objects(mended)
    return "\n".join(mended.filter(good)).encode(), lines.filter(~good).to_list()


def _text(block: bytes, rows: Ints) -> pa.Array:
    return _lines(block).gather(rows).to_arrow()
