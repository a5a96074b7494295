"""The feature kernel: counters and history as passes over users' sorted timelines.

The pipeline calls it for a bucket of users and the server for one, so the two cannot drift apart.
A request at time t sees an action only if both its time and its arrival are strictly before t.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .arrays import Ints, compiled, owners, ranges
from .ids import MISSING
from .section import milliseconds
from .sorting import EARLIEST, kernel, order_by
from .spec import Counter, FeatureSpec

Counts = NDArray[np.int32]

NEVER = -1
"""The recency of an action that did not happen in the longest window."""


@dataclass(frozen=True)
class Timelines:
    """Many users' actions, each user's sorted by time, action text and item text."""

    offsets: Ints
    time: Ints
    known: Ints | None
    """The later of each action's time and its arrival. None where nothing arrives late."""
    action: Ints
    """A position in the spec's `actions`."""
    row: Ints
    """The row of the item, as of the action, in the table of categories."""

    def only(self, positions: Ints) -> "Timelines":
        return Timelines(
            np.searchsorted(positions, self.offsets),
            self.time[positions],
            None if self.known is None else self.known[positions],
            self.action[positions],
            self.row[positions],
        )

    @cached_property
    def arrivals(self) -> tuple[Ints, Ints]:
        """When each action is known, and each user's positions in the order they become so."""
        if self.known is None:
            return self.time, np.arange(len(self.time))
        return self.known, order_by(owners(self.offsets), len(self.offsets) - 1, self.known)[0]


@dataclass(frozen=True)
class Moments:
    """Runs of candidates that share a user and a time, in any order."""

    offsets: Ints
    user: Ints
    """The position of the user's timeline."""
    time: Ints
    day_start: Ints
    users: int

    @cached_property
    def by_user(self) -> tuple[Ints, Ints]:
        return order_by(self.user, self.users, self.time)


@dataclass(frozen=True)
class Cuts:
    """What each moment sees of its user's history."""

    history: Timelines
    cut: Ints
    long: Ints
    visible: Ints
    first: Ints
    """The tokens are the actions known by then from this position of `history` up to `stop`."""
    stop: Ints
    era: Ints
    """Moments of one era can share a sample: each one's tokens are a prefix of the next one's."""

    def tokens(self, moments: Ints, times: Ints) -> tuple[Ints, Ints]:
        """The offsets, and the positions in `history`, of the tokens of some moments."""
        first = self.first[moments]
        offsets, positions = ranges(first, self.stop[moments] - first)
        if self.history.known is None:
            return offsets, positions
        seen = np.flatnonzero(self.history.known[positions] < np.repeat(times, np.diff(offsets)))
        return np.searchsorted(seen, offsets), positions[seen]


def counter_rows(counter: Counter) -> int:
    """How many rows a counter fills: its counts by action and window, then its recencies."""
    return len(counter.actions) * (len(counter.over) + counter.recency)


def count_past(
    spec: FeatureSpec, timelines: Timelines, moments: Moments, rows: Ints, categories: Ints
) -> Counts:
    """The [counts, candidates] of every counter. The rows of `item_stats` are left to be filled.

    `rows` gives each candidate's row in `categories`, whose columns are the spec's catalog's.
    """
    height = sum(map(counter_rows, spec.cross + spec.item_stats))
    counts, top = np.empty((height, len(rows)), np.int32), 0
    for counter in spec.cross:
        places = [counter.actions.index(a) if a in counter.actions else -1 for a in spec.actions]
        bottom = top + counter_rows(counter)
        _count(
            timelines.offsets,
            timelines.time,
            *timelines.arrivals,
            timelines.action,
            timelines.row,
            *moments.by_user,
            moments.offsets,
            moments.time,
            rows,
            categories,
            -1 if counter.whole_user else spec.catalog_position(counter.column),
            np.array(places, np.int64),
            np.array(counter.windows, np.int64),
            len(counter.actions),
            out=counts[top:bottom],
        )
        top = bottom
    return counts


def cut_history(spec: FeatureSpec, timelines: Timelines, moments: Moments) -> Cuts:
    """Parts each moment's history into long and real-time, from the timeline alone."""
    history = timelines.only(np.flatnonzero(timelines.action < len(spec.history_actions)))
    out = np.empty((6, len(moments.time)), np.int64)
    _cut(
        history.offsets,
        history.time,
        *history.arrivals,
        *moments.by_user,
        moments.time,
        moments.day_start,
        spec.history_length,
        spec.realtime,
        milliseconds(spec.max_age),
        out=out,
    )
    return Cuts(history, *out)


@kernel
def _count(
    offsets: Ints,
    time: Ints,
    known: Ints,
    by_arrival: Ints,
    action: Ints,
    action_row: Ints,
    moments: Ints,
    moment_offsets: Ints,
    candidate_offsets: Ints,
    moment_time: Ints,
    candidate_row: Ints,
    categories: Ints,
    column: int,
    places: Ints,
    windows: Ints,
    kinds: int,
    out: Counts,
) -> None:
    """Sweeps each user's time: actions enter as they become known and leave each window in turn.

    A small hash table gives each key among the user's candidates a slot of running counts.
    """
    spans, longest, most_actions, most_candidates = len(windows), 0, 0, 0
    for window in windows:
        longest = max(longest, window)
    sizes = np.empty(len(offsets) - 1, np.int64)
    for user in range(len(sizes)):
        sizes[user] = 0
        for moment in moments[moment_offsets[user] : moment_offsets[user + 1]]:
            sizes[user] += candidate_offsets[moment + 1] - candidate_offsets[moment]
        most_candidates = max(most_candidates, sizes[user])
        most_actions = max(most_actions, offsets[user + 1] - offsets[user])
    table = np.empty(4 * most_candidates + 2, np.int64)
    slot_key = np.empty(most_candidates + 1, np.int64)
    candidate_slot = np.empty(most_candidates, np.int64)
    action_cell = np.empty(most_actions, np.int64)
    running = np.empty((most_candidates + 1) * kinds * spans, np.int64)
    latest = np.empty((most_candidates + 1) * kinds, np.int64)
    expired = np.empty(spans, np.int64)

    for user in range(len(sizes)):
        if sizes[user] == 0:
            continue
        own = moments[moment_offsets[user] : moment_offsets[user + 1]]
        mask = 1
        while column >= 0 and mask < 2 * sizes[user] - 1:
            mask = 2 * mask + 1
        for probe in range(mask + 1):
            table[probe] = 0
        slots, seen = 1, 0  # Slot 0 is for a missing key, which no action matches.
        for moment in own:
            for candidate in range(candidate_offsets[moment], candidate_offsets[moment + 1]):
                key = categories[candidate_row[candidate], column] if column >= 0 else 1
                probe = key & mask
                while table[probe] and slot_key[table[probe]] != key:
                    probe = (probe + 1) & mask
                if table[probe] == 0 and key != MISSING:
                    table[probe], slot_key[slots] = slots, key
                    slots += 1
                candidate_slot[seen] = table[probe]
                seen += 1
        for cell in range(slots * kinds * spans):
            running[cell] = 0
        for cell in range(slots * kinds):
            latest[cell] = EARLIEST
        begin, end = offsets[user], offsets[user + 1]
        for position in range(begin, end):
            cell, place = -1, places[action[position]]
            if place >= 0:
                key = categories[action_row[position], column] if column >= 0 else 1
                probe = key & mask
                while table[probe] and slot_key[table[probe]] != key:
                    probe = (probe + 1) & mask
                if table[probe]:
                    cell = table[probe] * kinds + place
            action_cell[position - begin] = cell

        arrived, seen = begin, 0
        for span in range(spans):
            expired[span] = begin
        for moment in own:
            now = moment_time[moment]
            while arrived < end and known[by_arrival[arrived]] < now:
                position = by_arrival[arrived]
                cell = action_cell[position - begin]
                if cell >= 0:
                    latest[cell] = max(latest[cell], time[position])
                    for span in range(spans):
                        running[cell * spans + span] += position >= expired[span]
                arrived += 1
            for span in range(spans):
                position = expired[span]
                while position < end and time[position] < now - windows[span]:
                    cell = action_cell[position - begin]
                    if cell >= 0 and known[position] < now:
                        running[cell * spans + span] -= 1
                    position += 1
                expired[span] = position
            low, high = candidate_offsets[moment], candidate_offsets[moment + 1]
            for row in range(kinds * spans):
                for candidate in range(low, high):
                    slot = candidate_slot[seen + candidate - low]
                    out[row, candidate] = running[slot * kinds * spans + row]
            for place in range(len(out) - kinds * spans):
                for candidate in range(low, high):
                    last = latest[candidate_slot[seen + candidate - low] * kinds + place]
                    age = (now - last) // 1000 if last >= now - longest else NEVER
                    out[kinds * spans + place, candidate] = age
            seen += high - low


@compiled
def _first_from(time: Ints, seen: Ints, size: int, bound: int) -> int:
    """How many of the first `size` actions in `seen` are before `bound`."""
    low, high = 0, size
    while low < high:
        middle = (low + high) >> 1
        if time[seen[middle]] < bound:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _cut(
    offsets: Ints,
    time: Ints,
    known: Ints,
    by_arrival: Ints,
    moments: Ints,
    moment_offsets: Ints,
    moment_time: Ints,
    day_start: Ints,
    length: int,
    realtime: int,
    max_age: int,
    out: Ints,
) -> None:
    """The cut starts at midnight and jumps past each time at which the real-time part overflows.

    `seen` lists the actions known so far, in history order. A late arrival lands inside it, so
    the cuts that followed it are taken back and found again, as a server would find them.
    """
    seen, cuts = np.empty(len(time), np.int64), np.empty(len(time) + 1, np.int64)
    era = 0
    for user in range(len(offsets) - 1):
        arrived, end = offsets[user], offsets[user + 1]
        # Not a literal 0, for which Numba would compile `_first_from` a second time.
        size, depth, previous = end - end, 0, -1
        for moment in moments[moment_offsets[user] : moment_offsets[user + 1]]:
            now, oldest = moment_time[moment], end
            if previous < 0 or day_start[moment] != cuts[0]:
                depth, cuts[0] = 0, day_start[moment]
            while arrived < end and known[by_arrival[arrived]] < now:
                oldest = min(oldest, by_arrival[arrived])
                arrived += 1
            while size and seen[size - 1] > oldest:
                size -= 1
            while depth and oldest < end and cuts[depth] > time[oldest]:
                depth -= 1
            while oldest < end and time[oldest] < now:
                if known[oldest] < now:
                    seen[size] = oldest
                    size += 1
                oldest += 1
            border = _first_from(time, seen, size, cuts[depth])
            while size - border > realtime:
                depth += 1
                cuts[depth] = time[seen[border + realtime]] + 1
                border = _first_from(time, seen, size, cuts[depth])
            start = max(border - length, _first_from(time, seen, size, now - max_age))

            long, visible = max(border - start, 0), size - start
            first = seen[start] if visible else 0
            stop = seen[size - 1] + 1 if visible else 0
            same = previous >= 0 and out[0, previous] == cuts[depth] and out[1, previous] == long
            if same and out[2, previous]:
                before = out[2, previous]
                same = before <= visible and out[3, previous] == first
                same = same and out[4, previous] == seen[start + before - 1] + 1
            era += 0 if same else 1
            out[0, moment], out[1, moment], out[2, moment] = cuts[depth], long, visible
            out[3, moment], out[4, moment], out[5, moment] = first, stop, era
            previous = moment
