"""Reads times as logs write them: ISO 8601 text, timestamp columns and epoch numbers."""

import contextlib
from functools import reduce

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from .arrays import Ints
from .times import instants

_UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# 1973 in seconds. Smaller numbers are row counts, spreadsheet dates or zeros that mean "none".
_LEAST_EPOCH = 10**8
# 1700 to 9000, which leaves room for any zone's offset within the calendar.
_EARLIEST, _LATEST = -8_520_336_000_000, 221_845_392_000_000
_ISO = (
    r"^(?P<year>[0-9]{4})[-/.](?P<month>[0-9]{1,2})[-/.](?P<day>[0-9]{1,2})"
    r"(?:[Tt ]+(?P<hour>[0-9]{1,2})(?::?(?P<minute>[0-9]{2})"
    r"(?::?(?P<second>[0-9]{2})(?:[.,](?P<fraction>[0-9]+))?)?)?"
    r" ?(?P<utc>[Zz]|UTC|GMT)?(?:(?P<sign>[+-])(?P<hours>[0-9]{2}):?(?P<minutes>[0-5][0-9])?)?)?$"
)
_COMPACT = r"^((?:19|20)[0-9]{2})([0-9]{2})([0-9]{2})(?:T?([0-9]{4}(?:[0-9]{2})?)([.,Zz+-].*)?)?$"


def parse_times(values: pa.Array, zone: str, time_format: str | None = None) -> pa.Array:
    """Epoch milliseconds, rounded down; null where a value is missing or is not a time."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("ms"))
    if pa.types.is_timestamp(values.type):
        return _from_timestamps(values, zone)
    if pa.types.is_nested(values.type) or pa.types.is_null(values.type):
        return pa.nulls(len(values), pa.int64())
    if time_format is None and (quick := _all_alike(values, zone)) is not None:
        return quick
    text = pl.Series(values.cast(pa.large_string()))
    if pa.types.is_floating(values.type):
        text = pl.Series(values.cast(pa.float64())).cast(pl.String).str.strip_suffix(".0")
    text = text.str.strip_chars()
    if time_format in _UNITS_PER_SECOND:
        readings = [_from_epoch_text(text, time_format), _from_iso(text, zone)]
    else:
        readings = [_from_iso(text, zone), _from_epoch_text(text, None)]
        if time_format:
            readings.insert(0, _from_pattern(text, zone, time_format))
    return reduce(pc.coalesce, readings)


def _all_alike(values: pa.Array, zone: str) -> pa.Array | None:
    """The quick way, for a column that is all whole epoch numbers or all plain ISO 8601."""
    with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        # A failing cast is slow on every row, so the first rows try it alone.
        values[:16].cast(pa.int64())
        numbers = _filled(values.cast(pa.int64()))
        # Dates written without separators, such as 20260314 or 20260314093000, take the long way.
        if not any(((numbers >= 19 * n) & (numbers < 21 * n)).any() for n in (1e6, 1e10, 1e12)):
            return _from_epochs(numbers, np.zeros(len(numbers), np.int64), None, values)
    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        for kind in (pa.timestamp("us", "UTC"), pa.timestamp("us")):
            with contextlib.suppress(pa.ArrowInvalid):
                values[:16].cast(kind)
                return _from_timestamps(values.cast(kind), zone)
    return None


def _from_timestamps(values: pa.Array, zone: str) -> pa.Array:
    units, counts = _UNITS_PER_SECOND[values.type.unit], _filled(values.view(pa.int64()))
    times = counts.clip(-(2**52), 2**52) * 1000 if units == 1 else counts // (units // 1000)
    unknown = _nulls(values) | (times < _EARLIEST) | (times > _LATEST)
    if values.type.tz is None:
        times = instants(np.where(unknown, 0, times), zone)
    return pa.array(times, mask=unknown)


def _from_epochs(whole: Ints, thousandths: Ints, unit: str | None, like: pa.Array) -> pa.Array:
    """Without a unit, each number's size tells it: the readings are a thousandfold apart."""
    unknown = _nulls(like)
    if unit is None:
        units = np.select(
            [whole < 10**11, whole < 10**14, whole < 10**17], [1, 10**3, 10**6], 10**9
        )
        unknown = unknown | (whole < _LEAST_EPOCH)
    else:
        units = np.array(_UNITS_PER_SECOND[unit])
    seconds = whole.clip(0, 2**52) * 1000 + thousandths
    times = np.where(units == 1, seconds, whole // np.maximum(units // 1000, 1))
    return pa.array(times, mask=unknown | (times > _LATEST))


def _from_epoch_text(text: pl.Series, unit: str | None) -> pa.Array:
    # A spreadsheet's 1.77348E+12 has lost hours; only an exponent with all its digits is read.
    precise = text.str.extract(r"^([0-9]\.[0-9]{9,}[eE]\+?[0-9]+)$").cast(pl.Float64)
    text = precise.cast(pl.Decimal(38, 3), strict=False).cast(pl.String).fill_null(text)
    parts = text.str.extract_groups(r"^(?P<whole>[0-9]+)(?:[.,](?P<fraction>[0-9]*))?$").struct
    whole = parts["whole"].cast(pl.Int64, strict=False).to_arrow()
    return _from_epochs(_filled(whole), _thousandths(parts["fraction"]), unit, whole)


def _from_iso(text: pl.Series, zone: str) -> pa.Array:
    text = text.str.replace(_COMPACT, "${1}-${2}-${3} ${4}${5}").str.strip_chars_end()
    parts = text.str.extract_groups(_ISO).struct.unnest()
    fields = pl.col("year", "month", "day", "hour", "minute", "second").fill_null("0")
    clock = parts.select(pl.concat_str(fields, separator=" ")).to_series()
    clock = clock.str.to_datetime("%Y %m %d %H %M %S", time_unit="ms", strict=False)
    shift = parts.select(pl.col("hours", "minutes").cast(pl.Int64).fill_null(0)).to_numpy()
    sign = np.where(parts["sign"].eq_missing("-").to_numpy(), -1, 1)
    as_utc = _from_timestamps(clock.to_arrow(), "UTC")
    times = np.where(
        (parts["utc"].is_null() & parts["sign"].is_null()).to_numpy(),
        instants(_filled(as_utc), zone),
        _filled(as_utc) - sign * (shift[:, 0] * 60 + shift[:, 1]) * 60_000,
    )
    return pa.array(times + _thousandths(parts["fraction"]), mask=_nulls(as_utc))


def _from_pattern(text: pl.Series, zone: str, pattern: str) -> pa.Array:
    """Raises `ValueError` if the pattern itself is wrong."""
    try:
        # Python's `.%f`, a fraction of any length, is spelt `%.f` in Polars.
        parsed = text.str.to_datetime(pattern.replace(".%f", "%.f"), time_unit="us", strict=False)
    except pl.exceptions.PolarsError as error:
        raise ValueError(str(error).splitlines()[0]) from None
    return _from_timestamps(parsed.to_arrow(), zone)


def _thousandths(fraction: pl.Series) -> Ints:
    return _filled(fraction.str.slice(0, 3).str.pad_end(3, "0").cast(pl.Int64).to_arrow())


def _filled(values: pa.Array) -> Ints:
    filled: Ints = pc.fill_null(values, 0).to_numpy()
    return filled


def _nulls(values: pa.Array) -> np.ndarray:
    return np.asarray(values.is_null())
