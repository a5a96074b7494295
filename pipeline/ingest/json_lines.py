"""Reads JSON Lines. Polars parses each wanted field as text, so no id passes through a float."""

import contextlib
from collections.abc import Iterator, Mapping
from functools import partial, reduce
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
_NOT_FINITE = r'((?:"(?:[^"\\]|\\.)*"|[^"])*?)(?:NaN|-?Infinity)'


def read_json_lines(piece: Piece, reading: Reading) -> Iterator[Raw]:
    separators = {each.source: each.separator for each in reading.columns if each.separator}
    for block in _blocks(piece, reading):
        known = _sampled_routes(block)
        spelt = find_columns(piece.file, reading.source_names, list(known))
        routes = {name: list(_routes(name)) for name in reading.source_names}
        for name, position in spelt.items():
            route = list(known.values())[position]
            routes[name] = list(dict.fromkeys([*routes[name], route]))
        wanted = {route for each in routes.values() for route in each}
        broken: list[str] = []
        if (values := _parse(block, wanted)) is None:
            lines, broken = _sorted_out(block)
            if (last := piece.unended.decode(errors="replace").strip()) in broken[-1:]:
                raise unreadable(piece.file, f"it ends in the middle of a line, at {last[-60:]!r}")
            block = lines.str.join("\n").item().encode()
            values = _parse(block, wanted) or {route: _pick(lines, route) for route in wanted}
        columns = {}
        for name, each in routes.items():
            parts = [values[route] for route in each]
            if name in separators:
                parts = [_tags(block, route, values[route], separators[name]) for route in each]
            found = pl.select(pl.coalesce(parts)).to_series()
            if name in spelt or found.null_count() < len(found):
                columns[name] = found.to_arrow()
        rows = len(next(iter(values.values())))
        yield Raw(rows, columns, partial(_text, block), broken, "is not a JSON object")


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


def _parse(block: bytes, routes: set[Route]) -> dict[Route, pl.Series] | None:
    """None if a line is broken, or has something else where an object should be."""
    if any(route[:depth] in routes for route in routes for depth in range(len(route))):
        return None
    try:
        frame = pl.read_ndjson(block, schema=_schema(routes))
    except pl.exceptions.PolarsError:
        return None
    return {
        route: reduce(lambda outer, key: outer.struct[key], route[1:], frame[route[0]])
        for route in routes
    }


def _schema(routes: set[Route]) -> dict[str, Any]:
    below = {
        key: {route[1:] for route in routes if route[0] == key and route[1:]}
        for key in sorted({route[0] for route in routes})
    }
    return {key: pl.Struct(_schema(rest)) if rest else pl.String for key, rest in below.items()}


def _pick(lines: pl.Series, route: Route) -> pl.Series:
    """Slower than `_parse`, but it takes lines of any shape and gives lists as JSON."""
    keys = (key.replace("\\", "\\\\").replace("'", "\\'") for key in route)
    return lines.str.json_path_match("$" + "".join(f"['{key}']" for key in keys))


def _tags(block: bytes, route: Route, text: pl.Series, separator: str) -> pl.Series:
    """Joins the values that are lists."""
    if not text.str.starts_with("[").any():
        return text
    picked = _pick(_lines(block), route)
    objects = (
        ('{"tags":' + _only_json(picked, "[") + "}").str.replace_all("\n", " ").fill_null("{}")
    )
    joined = objects.str.join("\n").item().encode()
    lists = pl.read_ndjson(joined, schema={"tags": pl.List(pl.String)})["tags"]
    return pl.Series(as_text(lists.to_arrow(), separator)).zip_with(lists.is_not_null(), text)


def _only_json(text: pl.Series, opening: str) -> pl.Series:
    """Null where the text is not JSON that starts with `opening`."""
    fits = text.str.starts_with(opening) & text.str.json_path_match("$").is_not_null()
    return text.set(~fits.fill_null(False), None)


def _lines(block: bytes) -> pl.Series:
    lines = pl.Series([block.decode()]).str.split("\n").explode().str.strip_chars(" \t\r")
    return lines.filter(lines != "")


def _sorted_out(block: bytes) -> tuple[pl.Series, list[str]]:
    """The lines that are JSON objects, and the others."""
    lines = _lines(block)
    # With a NaN at its end, every match starts where the last one stopped: outside any string.
    mended = (lines + "NaN").str.replace_all(_NOT_FINITE, "${1}null").str.strip_suffix("null")
    good = _only_json(mended, "{").is_not_null()
    return mended.filter(good), lines.filter(~good).to_list()


def _text(block: bytes, rows: Ints) -> pa.Array:
    return _lines(block).gather(rows).to_arrow()
