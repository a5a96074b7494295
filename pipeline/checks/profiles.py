"""The counts that describe a day. Those of its parts add up to the whole day's."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ...features.arrays import Flags, Floats, Ints, owners
from ...features.ids import MISSING
from ...features.samples import Fields, Samples
from ...features.section import HOUR_MS
from ...features.spec import FeatureSpec, Group
from ...features.times import local_times
from ...models.records import Record

Histogram = dict[int, int]
_CATEGORY_BINS = 64


class LabelCounts(Record):
    known: int = 0
    total: float = 0.0
    products: tuple[int, int, int] = (0, 0, 0)
    """Over samples with k 1s among n known labels: the sums of k * k, k * n and n * n."""

    @property
    def variance(self) -> float:
        """That of the number of 1s, with samples as the independent draws."""
        rate, (ones, mixed, rows) = self.total / max(self.known, 1), self.products
        return ones - 2 * rate * mixed + rate**2 * rows


class Profile(Record):
    rows: int = 0
    samples: int = 0
    hours: Histogram = {}
    present: dict[str, int] = {}
    """The rows that have a value, by column."""
    joined: dict[str, int] = {}
    """The rows that found a value in a source, by source."""
    categories: dict[str, Histogram] = {}
    numbers: dict[str, Histogram] = {}
    """Four bins for each doubling, in order."""
    labels: dict[str, LabelCounts] = {}
    actions: dict[str, int] = {}
    """The rows of `events`, by action."""


def total(profiles: Iterable[Profile]) -> Profile:
    joined: Any = {}
    for profile in profiles:
        joined = _added(joined, profile.model_dump())
    return Profile.model_validate(joined)


def _added(left: Any, right: Any) -> Any:
    if isinstance(left, dict):
        return left | {k: _added(left[k], v) if k in left else v for k, v in right.items()}
    return tuple(map(_added, left, right)) if isinstance(left, tuple) else left + right


def hours_of(times: Ints, zone: str) -> Histogram:
    return _histogram(local_times(times, zone) // HOUR_MS % 24)


def profile_samples(spec: FeatureSpec, samples: Samples) -> Profile:
    """Describes the labels, and the features that are read from a source, by candidate."""
    owner = owners(samples.candidate_offsets)
    profile = Profile(
        rows=samples.candidates,
        samples=len(samples),
        hours=hours_of(samples.time, spec.timezone) if spec.timed else {},
    )
    for source, (categories, numbers, others) in source_features(spec, samples).items():
        present = others | {name: values != MISSING for name, values in categories.items()}
        for name, values in categories.items():
            profile.categories[name] = _histogram(values[present[name]] & (_CATEGORY_BINS - 1))
        for name, amounts in numbers.items():
            present[name] = ~np.isnan(amounts)
            profile.numbers[name] = _magnitudes(amounts[present[name]])
        profile.present.update({name: int(flags.sum()) for name, flags in present.items()})
        if present and source != "impressions":
            profile.joined[source] = int(np.logical_or.reduce(list(present.values())).sum())
    for task, values in zip(spec.layout.tasks, samples.labels.T, strict=True):
        known = ~np.isnan(values)
        ones, rows = (np.bincount(owner[f], minlength=len(samples)) for f in (values == 1, known))
        profile.labels[task.name] = LabelCounts(
            known=int(known.sum()),
            total=float(values[known].sum(dtype=np.float64)),
            products=(int(ones @ ones), int(ones @ rows), int(rows @ rows)),
        )
        if task.numeric:
            profile.numbers[task.name] = _magnitudes(values[known])
    return profile


SourceFeatures = tuple[dict[str, Ints], dict[str, Floats], dict[str, Flags]]
"""For each candidate: the categories, the numbers, and whether it has tags or a vector."""


def source_features(spec: FeatureSpec, samples: Samples) -> dict[str, SourceFeatures]:
    """The features that hold a source's column, by source and then by name. Ids are left out."""
    layout, user = spec.layout, samples.user.take(owners(samples.candidate_offsets))
    sides = {"users": (layout.user, user), "items": (layout.candidate, samples.candidate)}
    sides["impressions"] = sides["items"]

    def features(group: Group, source: str) -> SourceFeatures:
        side, fields = sides[source]
        wanted = {each.name for _, columns in group for each in columns if each.column}

        def chosen(kind: str, values: Iterable[Any]) -> dict[str, Any]:
            named = zip(getattr(side, kind), values, strict=True)
            return {feature.name: each for feature, each in named if feature.name in wanted}

        return (
            chosen("categorical", fields.categorical.T),
            chosen("numeric", fields.numeric.T),
            chosen("tags", (np.diff(bags.offsets) > 0 for bags in fields.tags))
            | chosen("vectors", _has_vectors(fields, [each.width for each in side.vectors])),
        )

    groups = {"users": spec.user, "items": spec.item, "impressions": spec.context}
    return {source: features(group, source) for source, group in groups.items()}


def _has_vectors(fields: Fields, widths: list[int]) -> list[Flags]:
    return [~np.isnan(fields.vectors[:, end - 1]) for end in np.cumsum(widths)]


def _magnitudes(values: Floats) -> Histogram:
    # A float's leading bits are its exponent and the start of its mantissa.
    size = np.abs(values).view(np.int32) >> 21
    return _histogram(np.where(values < 0, -size, size))


def _histogram(bins: Any) -> Histogram:
    lowest = int(bins.min(initial=0))
    counts = np.bincount(bins - lowest)
    filled = np.flatnonzero(counts)
    return dict(zip((filled + lowest).tolist(), counts[filled].tolist(), strict=True))
