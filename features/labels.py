"""Labels: read from a column, or credited from events to the impressions that led to them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .arrays import Doubles, Flags, Floats, Ints
from .config import Label
from .fields import Reader, numbers
from .ids import MISSING, combine, hash_id
from .section import milliseconds
from .sorting import SortedKeys, distinct, order_by, run_starts
from .spec import FeatureSpec
from .text import text_of
from .times import day_numbers


@dataclass(frozen=True)
class Log:
    """Rows of impressions or of events. Ids are hashes, and `request` may be `MISSING`."""

    user: Ints
    item: Ints
    time: Ints
    request: Ints


@dataclass(frozen=True)
class Events:
    log: Log
    action: Ints
    values: Mapping[str, Floats]
    """The columns that numeric labels add up."""
    days: Ints
    """The sorted `day_number`s of all the days that have events, for any user."""
    last: int
    """The last instant that the events cover."""


def horizon(spec: FeatureSpec) -> int:
    """How many milliseconds after an impression the logs can still change its labels."""

    def reach(name: str) -> int:
        label = spec.labels[name]
        own = milliseconds(label.within) if label.action else 0
        return own + (reach(label.given) if label.given else 0)

    return max(map(reach, spec.labels))


def column_labels(spec: FeatureSpec, size: int, read: Reader) -> dict[str, Floats]:
    """The value of each label that has a column, before any `given`. NaN is unknown."""
    return {
        name: _column_label(label, size, read)
        for name, label in spec.labels.items()
        if label.column
    }


def _column_label(label: Label, size: int, read: Reader) -> Floats:
    values = read(label.column or "", "number" if label.among is None else "text")
    if values is None:
        return np.full(size, np.nan, np.float32)
    if label.numeric:
        return numbers(values)
    if label.among is not None:
        wanted = pa.array([text_of(value) for value in label.among], pa.string())
        positive = pc.if_else(pc.is_valid(values), pc.is_in(values, wanted), None)
    elif label.at_least is not None:
        # A float32 column holds 0.7 as a little less.
        least = label.at_least
        least = least if least.is_integer() else min(least, float(np.float32(least)))
        positive = pc.greater_equal(values, least)
    else:
        positive = pc.greater(values, 0)
    return numbers(positive.cast(pa.float32()))


def label_actions(spec: FeatureSpec, columns: Mapping[str, Floats]) -> dict[str, Ints]:
    """For each 0/1 column label, the impressions that add its action to the timeline."""

    def positive(name: str) -> Flags:
        # A given label that comes from events is not known when the row's outcome is.
        given = spec.labels[name].given
        own: Flags = columns[name] == 1
        return own & positive(given) if given is not None and given in columns else own

    return {
        name: np.flatnonzero(positive(name)) for name in columns if not spec.labels[name].numeric
    }


def all_labels(
    spec: FeatureSpec, shown: Log, columns: Mapping[str, Floats], events: Events | None
) -> Floats:
    """[rows, labels]. Right for the rows whose `horizon` the impressions and events both span."""
    done: dict[str, tuple[Floats, Flags]] = {}
    # Most impressions have no event at all, and are looked at only this once.
    acted = distinct(events.log.user + 3 * events.log.item if events else shown.user[:0])
    touched = np.flatnonzero(SortedKeys(acted).find(shown.user + 3 * shown.item) >= 0)

    def outcome(name: str) -> tuple[Floats, Flags]:
        """The label as far as the logs go, and whether it is final."""
        if name in done:
            return done[name]
        label, everything = spec.labels[name], np.ones(len(shown.time), np.bool_)
        eligible, settled = everything, everything
        if label.given:
            condition, settled = outcome(label.given)
            eligible = condition == 1
        if label.column:
            value = np.where(eligible, columns[name], np.float32(0))
            known = settled & ~np.isnan(value)
            # While events are awaited, knowing the 0s alone would bias the label.
            if label.given in columns:
                known |= columns[name] == 0
        elif label.action and events:
            value = _credit(label, shown, touched[eligible[touched]], events, spec.requests)
            known = settled & _covered(
                shown.time, milliseconds(label.within), events, spec.timezone
            )
        else:
            value, known = everything.astype(np.float32), everything & bool(label.negatives)
        done[name] = value, known
        return done[name]

    labels = np.empty((len(shown.time), len(spec.labels)), np.float32)
    for place, name in enumerate(spec.labels):
        value, known = outcome(name)
        labels[:, place] = np.where(known, value, np.float32(np.nan))
    return labels


def _covered(times: Ints, within: int, events: Events, zone: str) -> Flags:
    """Whether each window ends before the events do, and has events on every one of its days."""
    covered = times <= events.last - within
    if len(times):
        low, high = day_numbers(np.array([times.min(), times.max() + within]), zone)
        if np.diff(np.searchsorted(events.days, [low, high + 1]))[0] <= high - low:
            first, last = day_numbers(times, zone), day_numbers(times + within, zone)
            present = np.searchsorted(events.days, np.arange(low, high + 2))
            covered &= present[last + 1 - low] - present[first - low] > last - first
    return covered


def _credit(label: Label, shown: Log, rows: Ints, events: Events, requests: bool) -> Floats:
    """The label of every impression, of which only `rows` can be credited."""
    log, total = events.log, np.zeros(len(shown.time), np.float32)
    chosen = events.action == hash_id(label.action or "")
    named = (log.request != MISSING) & requests
    pairs = combine(shown.user[rows], shown.item[rows])
    for by_request in (False, True):
        if not len(picked := np.flatnonzero(chosen & (named == by_request))):
            continue
        keys, event_keys = pairs, combine(log.user[picked], log.item[picked])
        if by_request:
            keys = keys + shown.request[rows]
            event_keys = event_keys + log.request[picked]
        amounts = np.ones(len(picked))
        if label.value:
            amounts = np.nan_to_num(events.values[label.value][picked].astype(np.float64))
        within = milliseconds(label.within)
        places, sums = _latest(
            keys, shown.time[rows], event_keys, log.time[picked], amounts, within
        )
        total[rows[places]] += sums
    return total if label.numeric else np.minimum(total, 1)


def _latest(
    keys: Ints, times: Ints, event_keys: Ints, event_times: Ints, amounts: Doubles, within: int
) -> tuple[Ints, Doubles]:
    """Gives each event's amount to the latest rows of its key. Returns rows and their totals."""
    wanted = distinct(event_keys)
    order, _ = order_by(SortedKeys(wanted).find(keys), len(wanted), times)
    keys, times = keys[order], times[order]
    found = SortedKeys(keys, times).find(event_keys, event_times)
    credited = np.flatnonzero(found >= 0)
    credited = credited[event_times[credited] - times[found[credited]] <= within]
    # Sorted, so that a sum does not depend on the order of the files.
    credited = credited[np.argsort(amounts[credited])]
    tie = np.cumsum(run_starts(keys, times))
    sums = np.bincount(tie[found[credited]], amounts[credited], len(order) + 1)
    return order, sums[tie].astype(np.float64)
