"""One task's impression rows with their labels, in the order in which samples hold them."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import pyarrow as pa

from ...features.arrays import Floats, Ints
from ...features.errors import Refused
from ...features.fields import numbers
from ...features.ids import MISSING, combine
from ...features.labels import Events, Log, all_labels, column_labels, horizon
from ...features.negatives import Pool, sample_negatives
from ...features.samples import Fields
from ...features.sorting import LATEST, SortedKeys, distinct, order_by, run_offsets, run_starts
from ...features.spec import FeatureSpec
from ...features.times import day_number, day_numbers, day_start
from ..tables import Range, payload
from ..timelines import field_columns, integers, label_columns, reader, table_fields
from .catalog import Catalog
from .plan import Plan

VARYING_SHARE = 0.01
"""With sampled negatives, context may differ inside this share of requests, as dirt in logs."""

_KEYS = ("user_hash", "item_hash", "request_hash")


@dataclass(frozen=True)
class Rows:
    """One entry for each candidate."""

    source: Ints
    """The row of the impression; for a sampled negative, that of its positive."""
    day: Ints
    """A position in the batch's days."""
    user: Ints
    item: Ints
    request: Ints
    time: Ints
    """The request's time. Without time, the row's place in the table."""
    shown: Ints
    labels: Floats

    def take(self, rows: Ints) -> "Rows":
        return Rows(*(getattr(self, each.name).take(rows, axis=0) for each in fields(self)))


@dataclass(frozen=True)
class Candidates:
    """`rows` are sorted by day, user and time. The rest is by impression row."""

    rows: Rows
    repeat: Ints
    context: Fields
    weight: Floats
    ids: pa.Table
    """`user`, `request` and `version` as text."""
    version: Ints


def read_candidates(
    plan: Plan, days: Sequence[dt.date], part: Range, catalog: Catalog
) -> Candidates:
    spec, clock = plan.spec, "time" if plan.spec.timed else "order"
    version = spec.version or ""
    texts = ["user", "request", payload("text", version)]
    weights = [payload("number", spec.weight)] if spec.weight else []
    columns = [*_KEYS, clock, *texts, payload("hash", version), *weights]
    table = plan.tables.read(
        "impressions",
        list(dict.fromkeys([*columns, *label_columns(spec), *field_columns(spec.context)])),
        first_day=days[0],
        last_day=days[-1],
        users=part if spec.timed else None,
        rows=None if spec.timed else part,
    )
    log, size = _log(table, clock), len(table)
    time, day = log.time, np.zeros(size, np.int64)
    if spec.timed:
        day = np.searchsorted([day_start(each, spec.timezone) for each in days[1:]], time, "right")
    if spec.timed and spec.requests:
        time = _request_times(plan, days[0], part, log)
    labels = _labels(plan, days, part, table, log)
    rows = Rows(np.arange(size), day, log.user, log.item, log.request, time, log.time, labels)
    context = table_fields(spec.context, table)
    weight = _weights(spec, numbers(table[weights[0]])) if weights else np.ones(size, np.float32)
    if spec.sampled:
        _check_context(spec, rows, context)
        rows = _with_negatives(spec, rows, [catalog.pools[each] for each in days])
    repeat = np.zeros(len(rows.time), np.int64)
    if spec.timed:
        rows = _ordered(spec, rows, context, weight, repeat)
    ids = pa.table([table[name] for name in texts], ["user", "request", "version"])
    return Candidates(rows, repeat, context, weight, ids, integers(table, payload("hash", version)))


def _log(table: pa.Table, clock: str = "time") -> Log:
    user, item, request = (integers(table, name) for name in _KEYS)
    return Log(user, item, integers(table, clock), request)


def _joined(first: Log, second: Log) -> Log:
    if not len(second.time):
        return first
    names = [each.name for each in fields(Log)]
    return Log(*(np.concatenate([getattr(first, name), getattr(second, name)]) for name in names))


def _request_times(plan: Plan, first_day: dt.date, part: Range, own: Log) -> Ints:
    """The earliest time of each row's request, among its user's rows of that day and the last."""
    eve = plan.first_request_day(first_day)
    table = plan.tables.read(
        "impressions", [*_KEYS, "time"], first_day=eve, last_day=eve, users=part
    )
    log = _joined(own, _log(table))
    day = day_numbers(log.time, plan.spec.timezone)
    runs = run_offsets(log.user, log.request, day)
    heads = runs[:-1]
    if not len(heads):
        return own.time
    # Adding the day makes the same request's key on the day before one less.
    keys = combine(log.user[heads], log.request[heads]) + day[heads]
    index = SortedKeys(distinct(keys))
    places = index.find(keys)
    earliest = np.full(len(index.key) + 1, LATEST)
    np.minimum.at(earliest, places, np.minimum.reduceat(log.time, heads))
    times = np.minimum(earliest[places], earliest[index.find(keys - 1)])
    times = np.repeat(times, np.diff(runs))[: len(own.time)]
    return np.where(own.request == MISSING, own.time, times)


def _labels(plan: Plan, days: Sequence[dt.date], part: Range, table: pa.Table, own: Log) -> Floats:
    spec, tables, size = plan.spec, plan.tables, len(table)
    columns = column_labels(spec, size, reader(table))
    if not any(label.action for label in spec.labels.values()):
        return all_labels(spec, own, columns, None)

    # Later impressions take the credit for some of the events that follow these days.
    last = plan.after(days[-1], horizon(spec))
    later = tables.read(
        "impressions",
        [*_KEYS, "time", *label_columns(spec)],
        first_day=days[-1] + dt.timedelta(1),
        last_day=last,
        users=part,
    )
    for name, values in column_labels(spec, len(later), reader(later)).items():
        columns[name] = np.concatenate([columns[name], values])
    summed = {
        label.value: payload("number", label.value) for label in spec.labels.values() if label.value
    }
    names = [*_KEYS, "time", "action_hash", *summed.values()]
    logged = tables.read("events", names, first_day=days[0], last_day=last, users=part)
    events = Events(
        _log(logged),
        integers(logged, "action_hash"),
        {name: numbers(logged[column]) for name, column in summed.items()},
        np.array([day_number(day) for day in plan.days["events"]], np.int64),
        tables.end("events") or 0,
    )
    labels = all_labels(spec, _joined(own, _log(later)), columns, events)[:size]
    if table["user"].null_count:
        # Only a request can lead from an anonymous event back to its impression.
        linked = tables.reading("events").column("request") is not None
        lost = np.asarray(table["user"].is_null()) & ((own.request == MISSING) | (not linked))
        labels[np.ix_(lost, [bool(label.action) for label in spec.labels.values()])] = np.nan
    return labels


def _weights(spec: FeatureSpec, weights: Floats) -> Floats:
    if (weights < 0).any():
        raise Refused(
            f'sources.impressions.weight: column "{spec.weight}" holds {np.nanmin(weights):g}. '
            "A weight cannot be negative: correct the logs, or name another column."
        )
    return np.nan_to_num(weights, nan=1.0)


def _check_context(spec: FeatureSpec, rows: Rows, context: Fields) -> None:
    """A negative copies its positive's context, which must therefore not describe the item."""
    request = combine(combine(rows.user, rows.time), rows.request)
    order = np.argsort(request)
    follows = np.flatnonzero(~run_starts(request[order]))
    several = len(distinct(request[order[follows]]))
    group = spec.context
    columns = [*group.categorical, *group.numeric, *group.tags, *group.vectors]
    for column, values in zip(columns, _column_hashes(spec, context), strict=True):
        differing = order[follows][values[order[follows]] != values[order[follows - 1]]]
        if len(distinct(request[differing])) > VARYING_SHARE * several:
            raise Refused(
                f'features.context: "{column.column}" differs between the rows of one request, so '
                "sampled negatives cannot copy it. Remove it, or move it to features.item."
            )


def _column_hashes(spec: FeatureSpec, context: Fields) -> list[Ints]:
    """For each context feature, a number per row that is the same where its values are."""
    hashes = [*context.categorical.T, *context.numeric.view(np.int32).astype(np.int64).T]
    for bags in context.tags:
        places = np.arange(len(bags.values)) - np.repeat(bags.offsets[:-1], np.diff(bags.offsets))
        hashes.append(np.diff(np.append(0, np.cumsum(combine(bags.values, places)))[bags.offsets]))
    bits, start = context.vectors.view(np.int32), 0
    for each in spec.context.vectors:
        hashes.append(bits[:, start : start + each.width] @ combine(np.arange(each.width), 1))
        start += each.width
    return hashes


def _with_negatives(spec: FeatureSpec, rows: Rows, pools: Sequence[Pool]) -> Rows:
    count = max(label.negatives or 0 for label in spec.labels.values())
    positives, items = [np.arange(len(rows.time))], [rows.item]
    order, offsets = order_by(rows.day, len(pools), positives[0])
    for pool, own in zip(pools, np.split(order, offsets[1:-1]), strict=True):
        positive, item = sample_negatives(
            pool, count, rows.user[own], rows.time[own], rows.item[own]
        )
        positives.append(own[positive])
        items.append(item)
    joined = replace(rows.take(np.concatenate(positives)), item=np.concatenate(items))
    # Nothing is known of what else would have come of an item that was never shown.
    blank = [0 if label.negatives else np.nan for label in spec.labels.values()]
    joined.labels[len(rows.time) :] = blank
    return joined


def _ordered(spec: FeatureSpec, rows: Rows, context: Fields, weight: Floats, repeat: Ints) -> Rows:
    """Sorts by content alone, so that the order of the files cannot show. Fills `repeat`."""
    heads = run_offsets(rows.day, rows.user)
    users = SortedKeys(distinct(rows.user))
    pair = rows.day[heads[:-1]] * len(users.key) + users.find(rows.user[heads[:-1]])
    pairs = SortedKeys(distinct(pair))
    group = np.repeat(pairs.find(pair), np.diff(heads))
    # Rows usually come in this order already: by request, then by their own time.
    tie = rows.request >> 40 << 40
    tie |= np.minimum(rows.shown - rows.time, 0xFFFFF) << 20
    tie |= rows.item & 0xFFFFF
    order, _ = order_by(group, len(pairs.key), rows.time, tie)

    starts = run_starts(group[order], (tie + rows.time)[order])
    tied = np.flatnonzero(~(starts & np.append(starts[1:], True)))
    if len(tied):
        few = rows.take(order[tied])
        same = [group[order[tied]], few.time, tie[order[tied]], few.request, few.shown, few.item]
        content = [*np.nan_to_num(few.labels, nan=-1).T, weight[few.source]]
        content += _column_hashes(spec, context.take(few.source))
        within = np.lexsort([*same, *content][::-1])
        order[tied] = order[tied][within]
        runs = run_offsets(*(column[within] for column in same))
        repeat[tied] = np.arange(len(tied)) - np.repeat(runs[:-1], np.diff(runs))
    return rows.take(order)
