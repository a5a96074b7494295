"""Finds features that give a label away, and so cannot be known when a request is ranked."""

import datetime as dt
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...features.arrays import Flags, Floats, Ints, owners
from ...features.ids import combine, hash_ids
from ...features.spec import Column, FeatureSpec, Group
from ..samples.table import SampleTable, Unit
from .profiles import source_features
from .results import Check, Finding
from .separation import Separation, binned, separation

_MOST_ROWS, _MOST_VALUES = 300_000, 20_000_000
_FEWEST_OF_A_CLASS = 20
_FEWEST_REPEATED = 0.2
_MOST_AUC, _MOST_PROVEN, _MOST_RULED_OUT = 0.97, 0.5, 0.6


@dataclass(frozen=True)
class Search:
    """What a worker needs to look for leaks in the newest labelled samples."""

    table: SampleTable
    allowed: Collection[str]
    skipped: Collection[dt.date] = ()

    def units(self) -> list[Unit]:
        width = sum(len(_columns(group)) for group in _groups(self.table.spec).values())
        wanted = min(_MOST_ROWS, _MOST_VALUES // max(width, 1))
        # A label with a long window is known only on older days.
        chosen, known = [], np.zeros(len(self.table.spec.labels), np.int64)
        for unit in reversed(self.table.units()):
            useful = ((known < wanted) & (np.array(unit.known) > 0)).any()
            if useful and unit.day not in self.skipped:
                chosen.append(unit)
                known += unit.known
        return chosen


def leak_checks(spec: FeatureSpec) -> list[Check]:
    return [
        _check(source, each) for source, group in _groups(spec).items() for each in _columns(group)
    ]


def declared_leaks(spec: FeatureSpec, allowed: Collection[str]) -> list[Finding]:
    """The features that the project file itself names as an outcome, or as an outcome's time."""
    outcomes = {label.time: f'the time of label "{name}"' for name, label in spec.labels.items()}
    outcomes |= {
        label.column: f'the column of label "{name}"' for name, label in spec.labels.items()
    }
    return [
        _finding("impressions", each, f"it is {outcomes[each.column]}.", allowed)
        for each in _columns(spec.context)
        if each.column in outcomes
    ]


def find_leaks(search: Search) -> list[Finding]:
    spec, units = search.table.spec, search.units()
    # Sampled negatives differ from their positives by design.
    if not units or spec.sampled:
        return []
    parts = [_Rows.of(search.table, unit) for unit in units]
    return list(_leaks(spec, _Rows.joined(parts), search.allowed))


@dataclass(frozen=True)
class _Rows:
    """Samples without their histories, as one array for each feature."""

    features: dict[str, NDArray[Any]]
    ids: dict[str, Ints]
    """The hash of each row's user and item, by source."""
    labels: Floats
    times: Ints

    @staticmethod
    def of(table: SampleTable, unit: Unit) -> "_Rows":
        spec, samples = table.spec, table.read(unit)
        features: dict[str, NDArray[Any]] = {}
        for categories, numbers, others in source_features(spec, samples).values():
            features |= {name: values.astype(np.int64) for name, values in others.items()}
            features |= {name: np.array(values) for name, values in (categories | numbers).items()}
        for feature, bags in zip(spec.layout.candidate.tags, samples.candidate.tags, strict=True):
            # The sum of its hashes stands for a set of tags.
            features[feature.name] = np.diff(np.cumsum(np.append(0, bags.values))[bags.offsets])
        ids = {"users": samples.user_hash[owners(samples.candidate_offsets)]}
        ids["items"] = hash_ids(table.read_ids(unit)["item"])
        return _Rows(features, ids, samples.labels, samples.time)

    @staticmethod
    def joined(parts: Sequence["_Rows"]) -> "_Rows":
        return _Rows(
            {name: np.concatenate([p.features[name] for p in parts]) for name in parts[0].features},
            {name: np.concatenate([p.ids[name] for p in parts]) for name in parts[0].ids},
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.times for part in parts]),
        )


def _leaks(spec: FeatureSpec, rows: _Rows, allowed: Collection[str]) -> Iterator[Finding]:
    found: set[str] = set()
    # A user's rows stay in one half, so that a session id cannot carry its outcome across.
    users = np.unique(rows.ids["users"], return_inverse=True)[1]
    by_row = combine(rows.ids["users"], rows.times) < 0  # Repeated rows stay together.
    by_user = users % 2 == 0 if users.max() >= 20 else by_row
    for task, labels in zip(spec.layout.tasks, rows.labels.T, strict=True):
        known = ~np.isnan(labels)
        positive = labels[known] > (labels[known].mean() if task.numeric and known.any() else 0.5)
        if min(positive.sum(), (~positive).sum()) < _FEWEST_OF_A_CLASS:
            continue
        for source, group in _groups(spec).items():
            for column in _columns(group):
                measured = _measure(rows.features[column.name][known], positive, by_user[known])
                # A train-only feature, such as position, may well rule an outcome out.
                funnel = source == "impressions" and not task.numeric and column.fixed is None
                evidence = _evidence(measured, outcome=funnel)
                if not evidence or column.name in found:
                    continue
                # What the id alone explains is a trait of that user or item, not an outcome.
                if source in rows.ids:
                    trait = _id_auc(rows.ids[source][known], positive, by_row[known])
                    if trait > measured.auc - 0.1:
                        continue
                found.add(column.name)
                detail = f'it gives label "{task.name}" away: {evidence}.'
                yield _finding(source, column, detail, allowed)


def _id_auc(ids: Ints, positive: Flags, half: Flags) -> float:
    """How well the id tells the label where it is in both halves, unless that is seldom."""
    both = np.isin(ids, np.intersect1d(ids[half], ids[~half]))
    if both.mean() < _FEWEST_REPEATED or positive[both].all() or not positive[both].any():
        return 0.5
    return separation(ids[both], positive[both], half[both]).auc


def _measure(values: Ints | Floats, positive: Flags, half: Flags) -> Separation:
    numeric = values.dtype == np.float32
    codes = binned(values.astype(np.float32), positive) if numeric else values.astype(np.int64)
    return separation(codes, positive, half)


def _evidence(measured: Separation, *, outcome: bool) -> str:
    """`outcome` also looks for an earlier or later step of the same funnel."""
    if measured.auc >= _MOST_AUC:
        return f"by itself it has an AUC of at least {measured.auc:.3f}"
    if outcome and measured.proven >= _MOST_PROVEN:
        return f"by itself it makes {measured.proven:.0%} of the positives certain"
    if outcome and measured.ruled_out >= _MOST_RULED_OUT:
        return f"by itself it rules a positive out for {measured.ruled_out:.0%} of the negatives"
    return ""


def _groups(spec: FeatureSpec) -> dict[str, Group]:
    return {"impressions": spec.context, "users": spec.user, "items": spec.item}


def _columns(group: Group) -> list[Column]:
    return [each for _, columns in group for each in columns if each.column]


def _check(source: str, column: Column) -> Check:
    limit = "gives no label away"
    return Check(name="label leak", table=source, subject=column.column or "", limit=limit)


def _finding(source: str, column: Column, detail: str, allowed: Collection[str]) -> Finding:
    return Finding(
        check=_check(source, column),
        detail=detail,
        remedy=(
            f'Remove "{column.column}" from `features`. If it really is known before the item is '
            f"shown, add `allow_leak: [{column.column}]` to `checks`."
        ),
        accepted=column.column in allowed or column.name in allowed,
    )
