"""Times are int64 epoch milliseconds; days are calendar days in the project's zone."""

import datetime as dt
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .arrays import Ints
from .section import DAY_MS

ALWAYS = -(2**63)
"""The time from which a first snapshot of users or items holds."""
NO_DAY = dt.date.min
"""The one day of a table that has no time, and the day of `ALWAYS`."""

_EPOCH = dt.datetime(1970, 1, 1)
_MS = dt.timedelta(milliseconds=1)
# Zones change their offset only on a quarter of an hour.
_QUARTER_MS = 900_000


def day_number(day: dt.date) -> int:
    """Days since 1970-01-01."""
    return day.toordinal() - _EPOCH.toordinal()


def numbered_day(number: int) -> dt.date:
    return dt.date.fromordinal(int(number) + _EPOCH.toordinal())


def day_start(day: dt.date, zone: str) -> int:
    """The first instant of the day."""
    if day == NO_DAY:
        return ALWAYS
    midnight = day_number(day) * DAY_MS
    return midnight - _offset(midnight // _QUARTER_MS, zone, True)


def day_end(day: dt.date, zone: str) -> int:
    """The first instant of the next day."""
    return day_start(day + dt.timedelta(days=1), zone)


def day_of(time: int, zone: str) -> dt.date:
    if time == ALWAYS:
        return NO_DAY
    return numbered_day((time + _offset(int(time) // _QUARTER_MS, zone, False)) // DAY_MS)


def day_numbers(times: Ints, zone: str) -> Ints:
    """The `day_number` of each time's day. No time may be `ALWAYS`."""
    return local_times(times, zone) // DAY_MS


def local_times(times: Ints, zone: str) -> Ints:
    """What the zone's clocks showed, as milliseconds since they showed 1970-01-01 00:00."""
    return times + _offsets(times, zone, False)


def instants(local: Ints, zone: str) -> Ints:
    """The inverse of `local_times`: the earlier of a repeated hour, and a skipped hour moved on."""
    return local - _offsets(local, zone, True)


def _offsets(times: Ints, zone: str, local: bool) -> Ints | int:
    if zone == "UTC" or not len(times):
        return 0
    quarters = times // _QUARTER_MS
    first, last = int(quarters.min()), int(quarters.max())
    if last - first < len(times):
        distinct, positions = list(range(first, last + 1)), quarters - first
    else:
        encoded = pc.dictionary_encode(pa.array(quarters))
        distinct, positions = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    return np.array([_offset(quarter, zone, local) for quarter in distinct], np.int64)[positions]


@lru_cache(maxsize=65_536)
def _offset(quarter: int, zone: str, local: bool) -> int:
    clock = _EPOCH + quarter * _QUARTER_MS * _MS
    if local:
        moment = clock.replace(tzinfo=ZoneInfo(zone))
    else:
        moment = clock.replace(tzinfo=dt.UTC).astimezone(ZoneInfo(zone))
    return (moment.utcoffset() or dt.timedelta()) // _MS
