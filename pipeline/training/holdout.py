"""Splits samples by time into what a model learns and what it is measured on."""

import datetime as dt
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from ...features.errors import Refused, TooEarly, UsageError
from ...features.section import DAY_MS, milliseconds
from ...models.records import Span
from ..samples.table import SampleTable

_MOST_ROWS = 200_000_000
"""Exact metrics sort the holdout's scores in one worker's memory."""


class _NoKnownLabel(TooEarly, Refused):
    pass


class _NoTrainingDay(TooEarly, UsageError):
    pass


@dataclass(frozen=True)
class Split:
    training: Span
    holdout: Span

    @staticmethod
    def of(
        table: SampleTable, holdout: str | float | None, excluded: Collection[dt.date] = ()
    ) -> "Split":
        """The holdout is the last days with known main labels, or without times the last rows."""
        stored = table.days()
        days = [day for day in stored if day not in excluded and any(stored[day].known)]
        return _split(table, days, sum(stored[day].candidates for day in days), holdout)

    def inner(self, table: SampleTable, holdout: str | float | None) -> "Split":
        """The same split of the training part alone, for choices that must not see the holdout."""
        rows = self.training.positions[1] if self.training.positions else 0
        return _split(table, list(self.training.days), rows, holdout)


def with_default(holdout: str | float | None, timed: bool) -> str | float:
    return holdout or ("1d" if timed else 0.1)


def needs_time(holdout: str) -> str:
    """What to say of a holdout in days on a table that has none."""
    return (
        f"train.holdout is {holdout}, but the impressions have no time. "
        "Give a share such as 0.1, or set sources.impressions.time."
    )


def span_of(table: SampleTable, days: Iterable[dt.date]) -> Span:
    return Span(days={day: table.days()[day].digest for day in days})


def describe(span: Span) -> str:
    if span.positions:
        return f"rows {span.positions[0] + 1:,} to {span.positions[1]:,}"
    first, last = min(span.days), max(span.days)
    return str(first) if first == last else f"{first} to {last}"


def _split(
    table: SampleTable, days: list[dt.date], rows: int, holdout: str | float | None
) -> Split:
    if not any(table.days()[day].known[0] for day in days):
        main = next(iter(table.spec.labels))
        raise _NoKnownLabel(
            f'No row has a known "{main}" label, so nothing can be trained or measured. '
            "Check the label's column, or that the events cover its whole window; "
            "also check --date, and the days that `rankline status` shows as quarantined."
        )
    holdout = with_default(holdout, table.spec.timed)
    if table.spec.timed:
        split = _by_day(table, days, holdout)
        size = sum(table.days()[day].candidates for day in split.holdout.days)
    else:
        size = _last_rows(rows, holdout)
        whole = span_of(table, days).days
        ends = ((0, rows - size), (rows - size, rows))
        split = Split(*(Span(days=whole, positions=positions) for positions in ends))
    if size > _MOST_ROWS:
        raise UsageError(
            f"The holdout has {size:,} rows, and the limit is {_MOST_ROWS:,}. "
            "Shorten train.holdout, or give Rankline the logs of a share of the users."
        )
    return split


def _by_day(table: SampleTable, days: list[dt.date], holdout: str | float) -> Split:
    measurable = [day for day in days if table.days()[day].known[0]]
    if isinstance(holdout, str):
        count, rest = divmod(milliseconds(holdout), DAY_MS)
        if rest or not count:
            raise UsageError(f"train.holdout is {holdout}. Give whole days, such as 1d or 3d.")
    else:
        count = max(1, round(holdout * len(measurable)))
    if count >= len(measurable):
        found = describe(span_of(table, measurable))
        raise _NoTrainingDay(
            f"A holdout of {count}d leaves no day to train on: the main label is known only on "
            f"{found}. Add earlier logs{', or shorten train.holdout' if count > 1 else ''}."
        )
    held = measurable[-count:]
    return Split(span_of(table, (day for day in days if day < held[0])), span_of(table, held))


def _last_rows(rows: int, holdout: str | float) -> int:
    if isinstance(holdout, str):
        raise UsageError(needs_time(holdout))
    size = round(rows * holdout)
    if not 0 < size < rows:
        raise UsageError(
            f"A holdout of {holdout} cannot split {rows:,} rows in two. "
            "Add rows, or change train.holdout."
        )
    return size
