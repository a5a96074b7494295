"""Adds to cleaned rows what is worked out from their values: the hashes of ids and of rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...features.arrays import Ints
from ...features.ids import MISSING, combine, hash_id, hash_ids
from ...features.text import text_of
from ...features.times import ALWAYS
from .schema import PAYLOAD_TYPES, Column, Reading


def stored_rows(rows: pa.Table, reading: Reading) -> pa.Table:
    """Rows in the table's schema, from rows with `origin` and any of the reading's columns.

    It also brings rows stored under earlier settings up to date.
    """
    schema, count = reading.stored, len(rows)
    columns = {
        name: rows[name].combine_chunks() for name in schema.names if name in rows.schema.names
    }
    for column in reading.columns:
        columns[column.name] = _current(columns.get(column.name), column, count)
    if reading.anonymous:
        nobody = pc.is_in(columns["user"], pa.array(map(text_of, reading.anonymous), pa.string()))
        columns["user"] = pc.if_else(nobody, pa.scalar(None, pa.string()), columns["user"])
    if reading.column("arrival"):
        columns["arrival"] = pc.max_element_wise(columns["arrival"], columns["time"])

    hashes = {column.name: _hashes(columns[column.name], column) for column in reading.columns}
    content = np.zeros(count, np.int64)
    for column in reading.columns:
        if column.kind == "text":
            columns[column.hash_name] = pa.array(hashes[column.name])
        # A version's time is kept apart from what it says. A missing value adds nothing, so a
        # column that no row has leaves every hash as it was.
        if not (reading.versioned and column.role == "time"):
            mixed = combine(hashes[column.name], hash_id(column.name))
            content += mixed * np.asarray(columns[column.name].is_valid())
    # A day's digest adds up its rows' hashes. Unmixed, it would not see values change rows.
    content = combine(content, 1)
    columns["row_hash"] = pa.array(content)

    if reading.versioned:
        columns.setdefault("time", pa.repeat(ALWAYS, count))
        columns.setdefault("stated_time", columns["time"])
    else:
        missing = np.full(count, MISSING, np.int64)
        user, request = hashes.get("user", missing), hashes.get("request", missing)
        if (user == MISSING).any():
            visit = combine(np.where(request == MISSING, content, request), hash_id("anonymous"))
            columns["user_hash"] = pa.array(np.where(user == MISSING, visit, user))
        for name in ("item_hash", "request_hash"):
            columns.setdefault(name, pa.array(missing))
    if reading.unique:
        key, whole = np.zeros(count, np.int64), np.ones(count, np.bool_)
        for name in reading.unique:
            key = combine(key, hashes[name])
            whole &= np.asarray(columns[name].is_valid())
        columns["unique_hash"] = pa.array(key * whole)
    return pa.table([columns.get(each.name, pa.nulls(count, each.type)) for each in schema], schema)


def _current(values: pa.Array | None, column: Column, count: int) -> pa.Array:
    kind = PAYLOAD_TYPES[column.kind]
    if values is None:
        return pa.nulls(count, kind)
    if column.kind == "vector":
        fits = pc.equal(pc.list_value_length(values), column.width)
        return pc.if_else(fits, values.cast(kind), pa.scalar(None, kind))
    return values


def _hashes(values: pa.Array, column: Column) -> Ints:
    """One int64 for each value; what a null gets does not matter, unless it is text."""
    if column.kind == "text":
        return hash_ids(values)
    if column.kind == "vector":
        bits = values.flatten().to_numpy().view(np.int32).reshape(-1, column.width)
        hashes = np.zeros(len(values), np.int64)
        hashes[np.asarray(values.is_valid())] = combine(bits, np.arange(column.width)).sum(axis=1)
        return hashes
    # Adding zero makes -0.0 the same as 0.0.
    bits = (values.fill_null(0).to_numpy() + 0).view(np.int64)
    return np.asarray(bits)
