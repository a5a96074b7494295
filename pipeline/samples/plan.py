"""Which days must be built, and how the work is split."""

import datetime as dt
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from ...features.config import IMPRESSION
from ...features.labels import horizon
from ...features.negatives import POOL_DAYS
from ...features.spec import FeatureSpec
from ...features.times import NO_DAY, day_end, day_start
from ..tables import CleanTables, Day, Range, hash_ranges
from ..timelines import day_at, label_reach

TASK_BYTES = 640 << 20
"""About what one task may hold in arrays."""
BATCH_ROWS = 256_000_000
"""Days with more rows than this are built and committed in several batches."""
UNIT_ROWS = (4096, 32_768)
"""A unit holds at most about a quarter of its day, within these bounds."""

_ACTION_BYTES = 120


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def power_of_two(least: float) -> int:
    return 1 << max(int(-(-least // 1)) - 1, 0).bit_length()


@dataclass(frozen=True)
class Plan:
    tables: CleanTables
    spec: FeatureSpec

    @cached_property
    def days(self) -> dict[str, dict[dt.date, Day]]:
        names = ("impressions", "events", "users", "items")
        return {name: self.tables.days(name) for name in names}

    def between(self, table: str, first: dt.date, last: dt.date) -> dict[dt.date, Day]:
        return {day: each for day, each in self.days[table].items() if first <= day <= last}

    def before(self, day: dt.date, span: int) -> dt.date:
        """The day that holds the instant `span` milliseconds before `day` starts."""
        return day_at(self.spec, day_start(day, self.spec.timezone) - span)

    def after(self, day: dt.date, span: int) -> dt.date:
        """The day that holds the instant `span` milliseconds after `day`'s last."""
        return day_at(self.spec, day_end(day, self.spec.timezone) - 1 + span)

    def first_request_day(self, day: dt.date) -> dt.date:
        """A request that began before midnight is scored at that time for all its rows."""
        return self.before(day, 1) if self.spec.requests else day

    def sources(self, day: dt.date) -> tuple[dt.date, dt.date]:
        """The first day of impressions and of events that a day's features read."""
        spec = self.spec
        if not spec.timed:
            return NO_DAY, NO_DAY
        day = self.first_request_day(day)
        events = min(self.before(day, spec.lookback), self.earlier(day, spec.stat_days))
        shown = [self.before(day, spec.lookback_of(IMPRESSION)), self.first_counted(day)]
        shown.append(self.earlier(day, POOL_DAYS if spec.sampled else 0))
        for name, label in spec.labels.items():
            if label.column and name in spec.actions:
                shown.append(self.before(day, spec.lookback_of(name) + label_reach(spec)))
        return min(shown), events

    def first_counted(self, day: dt.date) -> dt.date:
        """The first day whose rows can add to a day's item statistics."""
        spec = self.spec
        labels = [spec.labels.get(name) for each in spec.item_stats for name in each.actions]
        delayed = any(label and label.column for label in labels)
        return self.before(self.earlier(day, spec.stat_days), label_reach(spec) * delayed)

    @staticmethod
    def earlier(day: dt.date, days: int) -> dt.date:
        return dt.date.fromordinal(max(day.toordinal() - days, 1))

    def inputs(self, day: dt.date) -> str:
        """Changes whenever anything does that the day's samples are made from."""
        shown, events = self.sources(day)
        last, versioned, covered = day, dt.date.max, None
        if self.spec.timed:
            last, versioned = self.after(day, horizon(self.spec)), day
        if any(label.action for label in self.spec.labels.values()):
            needed = day_end(day, self.spec.timezone) - 1 + horizon(self.spec)
            covered = min(self.tables.end("events") or 0, needed)
        return digest(
            self.between("impressions", shown, last),
            self.between("events", events, last),
            self.between("users", NO_DAY, versioned),
            self.between("items", NO_DAY, versioned),
            covered,
        )

    def batches(self, days: Sequence[dt.date]) -> Iterator[list[dt.date]]:
        """Runs of days that are built together. None skips a day of the logs."""
        place = {day: index for index, day in enumerate(self.days["impressions"])}
        batch: list[dt.date] = []
        rows = 0
        for day in days:
            if batch and (place[day] > place[batch[-1]] + 1 or rows > BATCH_ROWS):
                yield batch
                batch, rows = [], 0
            batch.append(day)
            rows += self.days["impressions"][day].rows
        if batch:
            yield batch

    def unit_slices(self, day: dt.date) -> int:
        """Into how many equal ranges of users a day's units fall. Only the day's size decides,
        so a day has the same units whether it is built alone or with others."""
        rows = self.days["impressions"][day].rows * self._copies
        return power_of_two(rows / self.unit_rows(rows))

    def unit_rows(self, rows: int) -> int:
        wide = TASK_BYTES // 16 // self._candidate_bytes
        return max(min(max(rows // 4, UNIT_ROWS[0]), UNIT_ROWS[1], wide), 1)

    def parts(self, days: Sequence[dt.date]) -> list[Range]:
        """What each task of a batch reads: a range of users or, without time, of rows."""
        rows = sum(self.days["impressions"][day].rows for day in days)
        if not self.spec.timed:
            unit = self.unit_rows(rows)
            step = unit * max(min(TASK_BYTES // self._candidate_bytes, rows // 4) // unit, 1)
            return [(first, min(first + step, rows)) for first in range(0, rows, step)]
        firsts = zip(("impressions", "events"), self.sources(days[0]), strict=True)
        past = sum(
            each.rows
            for name, first in firsts
            for each in self.between(name, first, days[-1]).values()
        )
        held = rows * self._copies * self._candidate_bytes + past * _ACTION_BYTES
        # Small builds are split too, so that every core has work, but never inside a unit.
        spread = min(power_of_two(rows / 250_000), 8, *map(self.unit_slices, days))
        return hash_ranges(max(power_of_two(held / TASK_BYTES), spread))

    @cached_property
    def _copies(self) -> int:
        return 1 + max(label.negatives or 0 for label in self.spec.labels.values())

    @cached_property
    def _candidate_bytes(self) -> int:
        context = self.spec.context
        values = len(context.categorical + context.numeric) + 4 * len(context.tags)
        counts = sum(len(each.names) for each in self.spec.cross + self.spec.item_stats)
        return 200 + 24 * values + 16 * sum(each.width for each in context.vectors) + 4 * counts
