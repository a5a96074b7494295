"""The sample of one request, from the facts in the online store, through the offline kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .arrays import Ints
from .draft import Draft, expand
from .ids import MISSING, hash_id
from .kernel import Moments, Timelines, count_past, cut_history
from .samples import Fields, Samples
from .sorting import LATEST, order_by, run_starts
from .spec import FeatureSpec
from .statistics import ItemStatistics
from .times import day_of, day_start
from .versions import Versions


@dataclass(frozen=True)
class Timeline:
    """One user's actions, in any order. Those that the request cannot see are ignored."""

    time: Ints
    action: Ints
    """The hash of the action's name."""
    item: Ints
    """The hash of the item's id."""
    item_text: Callable[[Ints], Sequence[str]]
    """The ids of the items at some positions. Asked only to break ties in the history."""
    arrival: Ints | None = None


def request_samples(
    spec: FeatureSpec,
    *,
    user: str | None,
    time: int,
    items: Ints,
    context: Fields,
    timeline: Timeline,
    users: Versions,
    catalog: Versions,
    statistics: ItemStatistics | None,
) -> Samples:
    """One sample that holds all the candidates, in the order of `items`.

    `context` has a row for each candidate. `catalog` must cover the timeline's items as well as
    the candidates, and `statistics` must be those of the request's day. A user of None is
    anonymous.
    """
    size, now = len(items), np.array([time], np.int64)
    user_hash = np.array([hash_id(user or "")], np.int64)
    positions, actions = _ordered(spec, timeline, time)
    action_times = timeline.time[positions]

    all_items = np.concatenate([items, timeline.item[positions]])
    all_times = np.concatenate([np.full(size, time), action_times])
    versions = catalog.rows(all_items, _as_of(spec, all_times))
    categories = catalog.fields.categorical.take(versions, axis=0)
    categories[:, 0] = all_items
    details = replace(catalog.fields, categorical=catalog.fields.categorical[:, :0])
    user_row = users.rows(user_hash, _as_of(spec, now))

    rows, whole = np.arange(size), np.array([0, size])
    action_rows = np.arange(size, len(all_items))
    timelines = Timelines(np.array([0, len(positions)]), action_times, None, actions, action_rows)
    midnight = np.array([day_start(day_of(time, spec.timezone), spec.timezone)])
    only = np.zeros(1, np.int64)
    moments = Moments(whole, only, now, midnight, users=1)
    counts = count_past(spec, timelines, moments, rows, categories)
    if spec.item_stats:
        if statistics is None:
            raise ValueError("the spec has item_stats, so the request needs statistics")
        found = statistics.lookup(spec, categories, rows, all_times[:size])
        counts[-len(found) :] = found
    cuts = cut_history(spec, timelines, moments)
    history_offsets, tokens = cuts.tokens(only, now)

    draft = Draft(
        user_hash=user_hash,
        cut=cuts.cut,
        long=cuts.long,
        user=users.at(spec.user, user_row, user_hash),
        categories=categories,
        details=details.take(versions[:size]),
        history_offsets=history_offsets,
        history_time=cuts.history.time[tokens],
        history_action=cuts.history.action[tokens],
        history_row=cuts.history.row[tokens],
        candidate_offsets=whole,
        time=all_times[:size],
        visible=cuts.visible.repeat(size),
        row=rows,
        context=context,
        counts=counts,
        labels=np.full((size, len(spec.labels)), np.nan, np.float32),
        weight=np.ones(size, np.float32),
        request=np.full(size, MISSING),
        shown=all_times[:size],
        repeat=np.zeros(size, np.int64),
    )
    return expand(spec, draft)


def _ordered(spec: FeatureSpec, timeline: Timeline, time: int) -> tuple[Ints, Ints]:
    """The positions of the visible actions in timeline order, and their places in the spec."""
    places = np.full(len(timeline.time), -1)
    for place, name in enumerate(spec.actions):
        places[timeline.action == hash_id(name)] = place
    visible = (places >= 0) & (timeline.time < time)
    if timeline.arrival is not None:
        visible &= timeline.arrival < time
    positions, _ = order_by(visible - 1, 1, timeline.time, places)
    places = places[positions]

    # Only the tail of the history can become tokens, so only its ties need the items' text.
    history = np.flatnonzero(places < len(spec.history_actions))
    starts = run_starts(timeline.time[positions[history]], places[history])
    run = np.cumsum(starts)
    tied = ~(starts & np.append(starts[1:], True))
    if tied.any():
        tied &= run >= run[max(len(run) - spec.history_length - spec.realtime, 0)]
        unsorted = positions[history[tied]]
        entries = zip(
            run[tied].tolist(), timeline.item_text(unsorted), unsorted.tolist(), strict=True
        )
        positions[history[tied]] = [position for _, _, position in sorted(entries)]
    return positions, places


def _as_of(spec: FeatureSpec, times: Ints) -> Ints:
    """A table with no time is joined with the newest versions, and so are its requests."""
    return times if spec.timed else np.full(len(times), LATEST)
