"""Compares each day with the days before it.

A day stands out only if it is unlike the typical recent day, the day before, and the same day a
week earlier. So weekends pass, and a lasting change has to be accepted once. Every figure has
what chance could explain taken off first, so small days pass.
"""

import datetime as dt
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count, islice
from statistics import median, median_low

import numpy as np

from ...features.spec import FeatureSpec
from .config import ChecksConfig
from .distributions import Distribution
from .measures import Limit, Measure
from .profiles import LabelCounts, Profile

FEWEST_ROWS = 200
"""A smaller day is no yardstick for another."""
_FEWEST_DAYS = 3
_SIGMAS = 2


@dataclass(frozen=True)
class _Day:
    date: dt.date
    profile: Profile
    recent: Mapping[dt.date, Profile]

    def against(self, gaps: Mapping[dt.date, float]) -> float | None:
        """The least of the gaps to the typical day, the latest day and the same weekday."""
        if len(gaps) < _FEWEST_DAYS:
            return None
        weekly = gaps.get(self.date - dt.timedelta(7), math.inf)
        return min(median(gaps.values()), gaps[max(gaps)], weekly)

    def compared(self, gap: Callable[[Profile], float | None]) -> float | None:
        gaps = {date: gap(other) for date, other in self.recent.items()}
        return self.against({date: each for date, each in gaps.items() if each is not None})

    def usual(self, figure: Callable[[Profile], float]) -> float:
        return median_low(map(figure, self.recent.values()))

    @property
    def whole(self) -> bool:
        """Whether it has rows in the hours that hold most of a usual day's."""
        return self.usual(lambda other: _within(other, set(self.profile.hours)) / other.rows) > 0.8


def trends(
    table: str, profiles: Mapping[dt.date, Profile], config: ChecksConfig, spec: FeatureSpec
) -> Iterator[Measure]:
    """Each day's measures. A day that fails one is no yardstick for later days."""
    if not spec.timed:
        return
    distributions = Distribution.all_of(profiles)
    unsound = set(config.skip_days)
    for date, profile in profiles.items():
        earlier = (date - dt.timedelta(back) for back in count(1))
        window = islice((each for each in earlier if each not in unsound), config.recent_days)
        recent = {each: profiles[each] for each in sorted(window) if each in profiles}
        day = _Day(date, profile, {d: v for d, v in recent.items() if v.rows >= FEWEST_ROWS})
        if len(day.recent) < _FEWEST_DAYS or not profile.rows:
            continue
        for measure in _measures(table, day, distributions, config, spec):
            if measure.value > (measure.limit.high or 0) and date not in config.accept_days:
                unsound.add(date)
            yield measure


def during(
    events: Mapping[dt.date, Profile], shown: Mapping[dt.date, Profile]
) -> dict[dt.date, Profile]:
    """Only the days and hours that have impressions: delayed events trickle in after they end."""
    return {
        date: day.model_copy(
            update={
                "hours": {at: rows for at, rows in day.hours.items() if at in shown[date].hours}
            }
        )
        for date, day in events.items()
        if date in shown
    }


def _measures(
    table: str,
    day: _Day,
    distributions: list[Distribution],
    config: ChecksConfig,
    spec: FeatureSpec,
) -> Iterator[Measure]:
    if config.volume_factor and table != "samples":
        yield _volume(table, day, config.volume_factor)
    if config.presence_factor:
        yield from _presence(table, day, config.presence_factor)
    if config.rate_factor:
        yield from _rates(day, config.rate_factor, spec)
    # A part of a day has a mix of its own: breakfasts, say.
    if config.max_drift is not None and day.whole:
        for each in distributions:
            yield from _drift(day, each, config.max_drift)


def _within(profile: Profile, hours: set[int]) -> int:
    return sum(rows for hour, rows in profile.hours.items() if hour in hours)


def _volume(table: str, day: _Day, factor: float) -> Measure:
    # A partial day is compared only over the hours that it is sure to cover.
    rows, hours = day.profile.rows, set(sorted(day.profile.hours)[1:-1])
    covered = _at_most(_within(day.profile, hours))
    gap = day.compared(lambda other: max(rows / other.rows, _within(other, hours) / covered))
    detail = f"{rows:,} rows, against {day.usual(lambda other: other.rows):,} on a usual day"
    limit = Limit("volume", "volume_factor", high=factor)
    return Measure(limit, table, "", day.date, gap or 0, detail)


def _presence(table: str, day: _Day, factor: float) -> Iterator[Measure]:
    limit, profile = Limit("missing values", "presence_factor", high=factor), day.profile
    for name, rows in profile.present.items():

        def share(other: Profile, name: str = name) -> float:
            return other.present.get(name, 0) / other.rows

        # One user's rows go together, so users are the independent draws.
        draws = profile.samples or profile.rows
        possible = _at_most(share(profile) * draws) / draws
        usual = day.against({date: share(other) for date, other in day.recent.items()}) or 0
        detail = f"{rows / profile.rows:.1%} of rows have a value, against {usual:.1%} usually"
        yield Measure(limit, table, name, day.date, usual / possible, detail)


def _rates(day: _Day, factor: float, spec: FeatureSpec) -> Iterator[Measure]:
    limit = Limit("label rate change", "rate_factor", high=factor)
    for name, counts in day.profile.labels.items():
        if spec.labels[name].numeric or not counts.known:
            continue
        others = {date: each.labels[name] for date, each in day.recent.items()}
        others = {date: each for date, each in others.items() if each.known >= FEWEST_ROWS}
        gap = day.against({date: _rate_gap(counts, each) for date, each in others.items()})
        if gap is not None:
            usual = median(each.total / each.known for each in others.values())
            detail = f"the rate is {counts.total / counts.known:.2%}, against {usual:.2%} usually"
            yield Measure(limit, "samples", name, day.date, gap, detail)


def _rate_gap(first: LabelCounts, second: LabelCounts) -> float:
    """The factor by which the share of 0s or of 1s surely differs."""

    def bounds(counts: LabelCounts, outcome: int, burst: float) -> tuple[float, float]:
        draws = _outcomes(counts, outcome) / burst
        least = draws - _SIGMAS * math.sqrt(draws)
        return least * burst / counts.known, _at_most(draws) * burst / counts.known

    gaps = []
    for outcome in (0, 1):
        # Outcomes come in bursts, as when one user likes fifty things in an evening.
        sizes = (each.variance / max(_outcomes(each, outcome), 1) for each in (first, second))
        burst = max(1, *sizes)
        (low, high), (other_low, other_high) = (
            bounds(each, outcome, burst) for each in (first, second)
        )
        gaps += [low / other_high, other_low / high]
    return max(gaps)


def _outcomes(counts: LabelCounts, outcome: int) -> float:
    return max(0.0, counts.total if outcome else counts.known - counts.total)


def _at_most(seen: float) -> float:
    """The most that could be expected of a count that came out as this."""
    return seen + _SIGMAS * math.sqrt(seen) + 2 * _SIGMAS


def _drift(day: _Day, feature: Distribution, most: float) -> Iterator[Measure]:
    dates = [date for date in day.recent if feature.sizes[date] >= FEWEST_ROWS]
    if len(dates) < _FEWEST_DAYS or not feature.sizes[day.date]:
        return
    recent_RB = feature.shares(dates)
    steady = median(feature.distances(recent_RB[1:], recent_RB[:-1])) <= most / 2
    # A feature of the day itself, such as a holiday flag, changes all at once.
    if not steady or recent_RB.max(axis=1).min() > 0.99:
        return
    gaps = feature.distances(recent_RB, feature.shares([day.date]))
    gap = day.against(dict(zip(dates, gaps.tolist(), strict=True))) or 0
    spread = _SIGMAS if feature.ordered else max(_SIGMAS, np.sqrt(recent_RB[-1]).sum())
    chance = spread / 2 / math.sqrt(min(day.profile.samples, feature.sizes[day.date]))
    detail = f"its values are {gap:.2f} away from recent days', on a scale of 0 to 1"
    limit = Limit("drift", "max_drift", high=most)
    yield Measure(limit, "samples", feature.name, day.date, gap - chance, detail)
