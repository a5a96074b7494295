"""Sorting rows by group and time, and finding the latest row of a key at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

import numpy as np

from .arrays import Flags, Ints, compiled

EARLIEST = int(np.iinfo(np.int64).min)
LATEST = int(np.iinfo(np.int64).max)

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compiles a function that writes only to arrays passed by keyword.

    Numba compiles again for every mix of read-only, writable and strided arrays, and Arrow, Ray
    and memory maps give all of them. So positional arrays go in contiguous and read-only.
    """
    native = compiled(function)

    def uniform(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            value = np.ascontiguousarray(value).view()
            value.flags.writeable = False
        return value

    @wraps(function)
    def call(*inputs: Any, **outputs: Any) -> Any:
        return native(*map(uniform, inputs), **outputs)

    return cast(_Function, call)


def run_starts(*columns: Ints) -> Flags:
    """True for each row that differs from the one before it in any column."""
    starts = np.ones(len(columns[0]), np.bool_)
    np.not_equal(columns[0][1:], columns[0][:-1], out=starts[1:])
    for column in columns[1:]:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def run_offsets(*columns: Ints) -> Ints:
    """The offsets of the runs of equal rows."""
    return np.append(np.flatnonzero(run_starts(*columns)), len(columns[0]))


def distinct(values: Ints) -> Ints:
    """The different values, sorted. Quick where equal values lie together."""
    ordered = np.sort(values[run_starts(values)])
    return ordered[run_starts(ordered)]


def order_by(group: Ints, groups: int, time: Ints, tie: Ints | None = None) -> tuple[Ints, Ints]:
    """The stable order by group, time and tie, and each group's offsets in it.

    Groups are numbered from 0, and rows of group -1 are left out. The cost is close to linear
    where a group's rows come as a few sorted runs, as they do from daily files.
    """
    order, spare = np.empty(len(group), np.int64), np.empty(len(group), np.int64)
    offsets = np.zeros(groups + 2, np.int64)
    _sort(group, time, time if tie is None else tie, order=order, spare=spare, offsets=offsets)
    return order[: offsets[-1]], offsets[:-1]


@compiled
def _run_end(order: Ints, start: int, stop: int, time: Ints, tie: Ints) -> int:
    end = min(start + 1, stop)
    while end < stop:
        left, right = order[end - 1], order[end]
        if time[right] < time[left] or (time[right] == time[left] and tie[right] < tie[left]):
            break
        end += 1
    return end


@kernel
def _sort(group: Ints, time: Ints, tie: Ints, order: Ints, spare: Ints, offsets: Ints) -> None:
    """A counting sort by group, then a natural merge sort inside each group."""
    for row in range(len(group)):
        if group[row] >= 0:
            offsets[group[row] + 2] += 1
    for place in range(2, len(offsets)):
        offsets[place] += offsets[place - 1]
    for row in range(len(group)):
        if group[row] >= 0:
            order[offsets[group[row] + 1]] = row
            offsets[group[row] + 1] += 1
    for place in range(len(offsets) - 2):
        begin, stop = offsets[place], offsets[place + 1]
        start = begin
        while start < stop:
            middle = _run_end(order, start, stop, time, tie)
            end = _run_end(order, middle, stop, time, tie)
            for position in range(start, middle if middle < end else start):
                spare[position] = order[position]
            first, second = start, middle
            while first < middle < end:
                left, right = spare[first], order[min(second, end - 1)]
                target = first + second - middle
                if second < end and (
                    time[right] < time[left]
                    or (time[right] == time[left] and tie[right] < tie[left])
                ):
                    order[target] = right
                    second += 1
                else:
                    order[target] = left
                    first += 1
            # A pass that needed more than one merge leaves runs for another pass.
            start = begin if end == stop and start > begin else end


@dataclass(frozen=True)
class SortedKeys:
    """Rows sorted by a hash, then by time."""

    key: Ints
    time: Ints | None = None

    def find(self, keys: Ints, times: Ints | None = None) -> Ints:
        """For each key, its last row whose time is at or before the given one, or -1."""
        rows = np.empty(len(keys), np.int64)
        timed = self.time is not None and times is not None
        own, asked = (self.time, times) if timed else (self.key, keys)
        _search(*self._directory, self.key, own, keys, asked, rows=rows)
        return rows

    @cached_property
    def _directory(self) -> tuple[Ints, int, int]:
        # Hashes are spread evenly, so their leading bits nearly give their row.
        low, high = (int(self.key[0]), int(self.key[-1])) if len(self.key) else (0, 0)
        shift = max(1, (high - low).bit_length() - len(self.key).bit_length())
        slots = (self.key >> shift) - (low >> shift)
        sizes = np.bincount(slots + 1, minlength=2)
        return np.cumsum(sizes), shift, low >> shift


@kernel
def _search(
    directory: Ints, shift: int, base: int, key: Ints, time: Any, keys: Ints, times: Any, rows: Ints
) -> None:
    for asked in range(len(keys)):
        wanted, found = keys[asked], -1
        slot = (wanted >> shift) - base
        if 0 <= slot < len(directory) - 1:
            low, high = directory[slot], directory[slot + 1]
            while low < high:
                middle = (low + high) >> 1
                if key[middle] < wanted:
                    low = middle + 1
                elif key[middle] == wanted and time[middle] <= times[asked]:
                    low, found = middle + 1, middle
                else:
                    high = middle
        rows[asked] = found


def renumber(values: Ints, limit: int) -> tuple[Ints, Ints]:
    """The different values in the order they first appear, and each value's place among them.

    Values lie from 0 to below `limit`. The cost does not grow with `limit`.
    """
    found, numbers = np.empty(len(values), np.int64), np.empty(len(values), np.int64)
    count = _renumber(values, places=np.empty(limit, np.int64), found=found, numbers=numbers)
    return found[:count], numbers


@kernel
def _renumber(values: Ints, places: Ints, found: Ints, numbers: Ints) -> int:
    count = 0
    for row in range(len(values)):
        # `places` starts as garbage, so an entry counts only if `found` points back to it.
        place = places[values[row]]
        if not (0 <= place < count and found[place] == values[row]):
            place = places[values[row]] = count
            found[count] = values[row]
            count += 1
        numbers[row] = place
    return count
