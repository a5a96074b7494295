"""Features that follow from stored values, and so are worked out on reading."""

from dataclasses import replace
from functools import cache

import numpy as np

from .arrays import Floats, Ints
from .config import IMPRESSION
from .ids import combine, hash_id, hash_ids
from .kernel import NEVER, Counts, counter_rows
from .samples import Samples
from .section import HOUR_MS
from .spec import FeatureSpec
from .text import text_of
from .times import local_times

CLOCK_TEXTS = tuple(map(str, range(24)))
"""Hours run from 0 to 23, and weekdays from 0 (Monday) to 6."""


def clock(spec: FeatureSpec, times: Ints) -> Ints:
    """[C, 2] the hashes of the local hour and weekday; [C, 0] if the spec has no clock."""
    if not spec.clock:
        return np.zeros((len(times), 0), np.int64)
    hours = local_times(times, spec.timezone) // HOUR_MS
    # 1970-01-01 was a Thursday.
    return _clock_hashes()[np.stack([hours % 24, (hours // 24 + 3) % 7], axis=1)]


@cache
def _clock_hashes() -> Ints:
    return hash_ids(CLOCK_TEXTS)


def counter_values(spec: FeatureSpec, counts: Counts) -> Floats:
    """[features, C] every counter's counts, rates and recencies, in the order of their names."""
    counters = spec.cross + spec.item_stats
    values = np.empty((sum(len(each.names) for each in counters), counts.shape[1]), np.float32)
    prior, strength = spec.smoothing.prior, spec.smoothing.strength
    source = target = 0
    for counter in counters:
        spans = len(counter.over)
        size = len(counter.actions) * spans
        values[target : target + size] = counts[source : source + size]
        by_action = values[target : target + size].reshape(len(counter.actions), spans, -1)
        target += size
        for place in counter.rated:
            shown, done = by_action[counter.actions.index(IMPRESSION)], by_action[place]
            rate = (done + prior * strength) / (shown + strength)
            values[target : target + spans] = np.where(shown + done > 0, rate, np.nan)
            target += spans
        seconds = counts[source + size : source + counter_rows(counter)]
        values[target : target + len(seconds)] = np.where(seconds == NEVER, np.nan, seconds)
        source, target = source + counter_rows(counter), target + len(seconds)
    return values


def cross_ids(spec: FeatureSpec, user: Ints, candidate_offsets: Ints, categorical: Ints) -> None:
    """Fills the id crosses, which are the last columns of the candidates' `categorical`."""
    if not spec.id_crosses:
        return
    sizes = np.diff(candidate_offsets)
    of_user = [feature.name for feature in spec.layout.user.categorical]
    of_candidate = [feature.name for feature in spec.layout.candidate.categorical]
    for place, names in enumerate(spec.id_crosses, len(of_candidate) - len(spec.id_crosses)):
        crossed = np.ones(len(categorical), np.int64)
        for name in names:
            if name in of_user:
                crossed = combine(crossed, np.repeat(user[:, of_user.index(name)], sizes))
            else:
                crossed = combine(crossed, categorical[:, of_candidate.index(name)])
        categorical[:, place] = crossed


def with_serving_values(spec: FeatureSpec, samples: Samples) -> Samples:
    """The samples with each train-only feature at the value that scoring uses."""
    if all(each.fixed is None for each in spec.context.categorical + spec.context.numeric):
        return samples
    categorical, numeric = samples.candidate.categorical.copy(), samples.candidate.numeric.copy()
    for place, each in enumerate(spec.context.categorical, len(spec.item.categorical)):
        if each.fixed is not None:
            categorical[:, place] = hash_id(text_of(each.fixed) or "")
    for place, each in enumerate(spec.context.numeric, len(spec.item.numeric)):
        if each.fixed is not None:
            numeric[:, place] = float(each.fixed)
    cross_ids(spec, samples.user.categorical, samples.candidate_offsets, categorical)
    candidate = replace(samples.candidate, categorical=categorical, numeric=numeric)
    return replace(samples, candidate=candidate)
