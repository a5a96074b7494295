"""Gives raw values their meaning, and rejects the rows in which one has none."""

import time
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...features.arrays import Flags
from ...features.errors import UsageError
from ...features.text import as_numbers, as_text, as_vectors
from ...features.time_text import parse_times
from .raw import Raw
from .schema import PAYLOAD_TYPES, Column, Reading
from .spellings import DECIMAL_COMMA, time_formats

CLOCK_SLACK_MS = 300_000
"""How far ahead of this machine's clock a logger's may run."""


@dataclass(frozen=True)
class Cleaned:
    rows: pa.Table
    """The kept rows, with the reading's columns."""
    rejects: pa.Table
    """The `reason` and `raw` text of the others."""


def clean(raw: Raw, reading: Reading, path: str, posted: bool = False) -> Cleaned:
    """Raises `UsageError` where a whole column is spelt in a way that a setting would fix."""
    reasons: list[str] = []
    verdict = np.full(raw.rows, -1)

    def reject(rows: Flags, reason: str) -> None:
        if rows.any():
            verdict[rows & (verdict < 0)] = len(reasons)
            reasons.append(reason)

    columns = {}
    for column in reading.columns:
        values, wrong = _read(raw, column, reading, path)
        columns[column.name] = values
        if column.wanted:
            expected = f"vector of {column.width}" if column.kind == "vector" else column.kind
            reject(wrong, f'"{column.source}" is not a {expected}')
        if column.required and not (column.role == "user" and "" in reading.anonymous):
            reject(np.asarray(values.is_null()), f'"{column.source}" is empty')
        if column.role == "time" and not posted:
            ahead = pc.greater(values, int(time.time() * 1000) + CLOCK_SLACK_MS)
            reject(np.asarray(ahead.fill_null(False)), f'"{column.source}" is in the future')

    rows, rejected = pa.table(columns), np.flatnonzero(verdict >= 0)
    why = [pa.array([raw.fault] * len(raw.broken), pa.string())]
    texts = [pa.array(raw.broken, pa.large_string())]
    if len(rejected):
        rows = rows.filter(verdict < 0)
        why.append(pa.array(reasons).take(verdict[rejected]))
        texts.append(raw.text(rejected).cast(pa.large_string()))
    return Cleaned(
        rows, pa.table({"reason": pa.chunked_array(why), "raw": pa.chunked_array(texts)})
    )


def _read(raw: Raw, column: Column, reading: Reading, path: str) -> tuple[pa.Array, Flags]:
    values, fine = raw.columns.get(column.source), np.zeros(raw.rows, np.bool_)
    if values is None:
        return pa.nulls(raw.rows, PAYLOAD_TYPES[column.kind]), fine
    try:
        if column.kind == "text":
            return as_text(values, column.separator), fine
        if column.kind == "vector":
            return as_vectors(values, column.width)
        if column.kind == "number":
            return _numbers(values, reading)
        return _times(values, column, reading)
    except ValueError as error:
        if not column.wanted:
            return pa.nulls(raw.rows, PAYLOAD_TYPES[column.kind]), fine
        raise UsageError(f'{path}: column "{column.source}": {error}') from None


def _numbers(values: pa.Array, reading: Reading) -> tuple[pa.Array, Flags]:
    numbers, wrong = as_numbers(values, reading.form.decimal)
    if wrong.any() and reading.form.decimal is None and not pa.types.is_nested(values.type):
        text = as_text(values.filter(wrong))
        if len(commas := text.filter(pc.match_substring_regex(text, DECIMAL_COMMA))):
            raise ValueError(
                f'{commas[0]} has a comma.\nSet {reading.key}.decimal to "," if that is the '
                'decimal mark, or to "." if commas group thousands.'
            )
    return numbers, wrong


def _times(values: pa.Array, column: Column, reading: Reading) -> tuple[pa.Array, Flags]:
    setting = f"{reading.key}.time_format"
    try:
        times = parse_times(values, reading.timezone, reading.form.time_format)
    except ValueError as error:
        raise ValueError(f"{error}.\nCorrect {setting}.") from None
    wrong = np.asarray(times.is_null()) & np.asarray(values.is_valid())
    if not wrong.any() or pa.types.is_nested(values.type):
        return times, wrong
    text = as_text(values)
    wrong &= np.asarray(text.is_valid())
    zero = np.asarray(pc.equal(text, "0").fill_null(False))
    if reading.versioned:
        # The usual way to say that a row has always held.
        times = pc.if_else(zero, 0, times)
    elif not column.required:
        # The usual ways to say that something did not happen.
        zero |= np.asarray(
            pc.is_in(pc.utf8_lower(text), pa.array(["-1", "na", "nat", "null", "\\n"]))
        )
    if reading.versioned or not column.required:
        wrong &= ~zero
    if wrong.sum() > len(times) - times.null_count:
        unread = text.filter(wrong)
        if formats := time_formats(unread):
            problem = "is not ISO 8601 or an epoch time"
            if reading.form.time_format:
                problem = f'does not match "{reading.form.time_format}"'
            elif len(formats) > 1:
                problem = "could have the day or the month first"
            choices = " or ".join(f'"{each}"' for each in formats)
            raise ValueError(f"{unread[0]} {problem}.\nSet {setting} to {choices}.")
    return times, wrong
