"""Exact, weighted ranking metrics over a whole set of rows, with paired intervals.

Each metric comes with every row's influence on it (for AUC, DeLong's components). Summed by user,
because one user's rows are not independent, those give intervals with no resampling.
"""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..features.arrays import Doubles, Flags, Floats, Ints
from .records import CalibrationBin, Difference, Interval, TaskMetrics

_SURE = 1e-7
"""Probabilities are kept this far from 0 and 1, so that one row cannot make the loss infinite."""


@dataclass(frozen=True)
class Estimate:
    value: float
    influence: Doubles
    """Each row's first-order share of the estimate's error."""

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.influence - other.influence)


@dataclass(frozen=True)
class Outcomes:
    """One task's labels. `of` leaves out the rows that do not count."""

    labels: Doubles
    weight: Doubles
    users: Ints
    groups: Ints
    counted: Flags
    """Which of the rows given to `of` these are. Scores are passed for all of those rows."""
    numeric: bool = False

    @staticmethod
    def of(
        labels: Floats, weight: Floats, users: Ints, groups: Ints, numeric: bool = False
    ) -> "Outcomes":
        counted = ~np.isnan(labels) & (weight > 0)
        return Outcomes(
            labels[counted].astype(np.float64),
            weight[counted].astype(np.float64),
            users[counted],
            groups[counted],
            counted,
            numeric,
        )

    def __len__(self) -> int:
        return len(self.labels)

    def rate(self) -> Estimate | None:
        """The label's mean."""
        return _ratio(self.weight * self.labels, self.weight)

    def loss(self, scores: Floats) -> Estimate | None:
        """Log loss, or the mean squared error of a numeric label."""
        predicted = scores[self.counted].astype(np.float64)
        if self.numeric:
            losses = (predicted - self.labels) ** 2
        else:
            predicted = predicted.clip(_SURE, 1 - _SURE)
            losses = -np.log(np.where(self._positive, predicted, 1 - predicted))
        return _ratio(self.weight * losses, self.weight)

    def calibration(self, scores: Floats) -> Estimate | None:
        """Predicted over observed."""
        return _ratio(self.weight * scores[self.counted], self.weight * self.labels)

    def auc(self, scores: Floats) -> Estimate | None:
        """The chance that a positive outscores a negative; a tie counts half."""
        good, bad = self._classes
        if not (good.any() and bad.any()):
            return None
        right = self._ranked_right(scores, np.zeros(len(self), np.int64))
        value = float(good @ right / good.sum())
        return Estimate(value, (good / good.sum() + bad / bad.sum()) * (right - value))

    def gauc(self, scores: Floats) -> Estimate | None:
        """The mean AUC of the groups that hold both classes, weighted by their impressions."""
        return self._by_impressions(self._group_aucs(scores))

    def error(self, estimate: Estimate) -> float:
        """The standard error, with users as the independent units."""
        sums, influence = np.bincount(self._users, estimate.influence), estimate.influence
        # Influences add up to zero, so a handful of users would understate the error.
        return float(np.sqrt(max(sums @ sums, influence @ influence if len(sums) < 30 else 0.0)))

    def interval(self, estimate: Estimate, confidence: float = 0.95) -> Interval:
        return around(estimate.value, self.error(estimate), confidence)

    def measure(
        self, scores: Floats, gauc_by: Literal["request", "user"] = "user", sampled: bool = False
    ) -> TaskMetrics:
        auc, loss = self.auc(scores), _value(self.loss(scores))
        aucs = self._group_aucs(scores)
        mixed = aucs[~np.isnan(aucs)]
        return TaskMetrics(
            rows=len(self),
            rate=_value(self.rate()),
            auc=_value(auc),
            auc_error=None if auc is None else self.error(auc),
            gauc=_value(self._by_impressions(aucs)),
            gauc_unweighted=float(mixed.mean()) if len(mixed) else None,
            gauc_groups=len(mixed),
            gauc_by=gauc_by,
            logloss=None if self.numeric else loss,
            rmse=loss**0.5 if self.numeric and loss is not None else None,
            calibration=_value(self.calibration(scores)),
            sampled=sampled,
        )

    def difference(self, scores: Floats, baseline: Floats, confidence: float = 0.95) -> Difference:
        """Each metric of `scores` minus that of `baseline`."""
        intervals = {}
        for metric in (self.loss, self.auc, self.gauc, self.calibration):
            new, old = metric(scores), metric(baseline)
            if new is not None and old is not None:
                intervals[metric.__name__] = self.interval(new - old, confidence)
        return Difference(rows=len(self), **intervals)

    def calibration_curve(self, scores: Floats, bins: int = 10) -> tuple[CalibrationBin, ...]:
        """Mean score against mean label, in bins of about equal numbers of rows."""
        if not len(self):
            return ()
        predicted = scores[self.counted]
        edges = np.quantile(predicted, np.arange(1, bins) / bins)
        places = np.searchsorted(edges, predicted)
        rows, weight = np.bincount(places), np.bincount(places, self.weight)
        expected = np.bincount(places, self.weight * predicted)
        observed = np.bincount(places, self.weight * self.labels)
        return tuple(
            CalibrationBin(
                rows=int(rows[place]),
                predicted=expected[place] / weight[place],
                observed=observed[place] / weight[place],
            )
            for place in np.flatnonzero(rows)
        )

    @cached_property
    def _users(self) -> Ints:
        return _numbered(self.users)

    @cached_property
    def _groups(self) -> Ints:
        return _numbered(self.groups)

    @cached_property
    def _positive(self) -> Flags:
        rate = self.rate() if self.numeric else None
        return self.labels > (0.5 if rate is None else rate.value)

    @cached_property
    def _classes(self) -> tuple[Doubles, Doubles]:
        """Each row's weight as a positive, and as a negative."""
        return self.weight * self._positive, self.weight * ~self._positive

    def _group_aucs(self, scores: Floats) -> Doubles:
        """NaN for a group that lacks one class."""
        good, bad = self._classes
        goods, bads = np.bincount(self._groups, good), np.bincount(self._groups, bad)
        right = np.bincount(self._groups, good * self._ranked_right(scores, self._groups))
        aucs = np.full(len(goods), np.nan)
        np.divide(right, goods, out=aucs, where=(goods > 0) & (bads > 0))
        return aucs

    def _by_impressions(self, aucs: Doubles) -> Estimate | None:
        weight = self.weight * ~np.isnan(aucs)[self._groups]
        return _ratio(weight * np.nan_to_num(aucs)[self._groups], weight)

    def _ranked_right(self, scores: Floats, groups: Ints) -> Doubles:
        """For each row, the share of its group's other class that it is ordered rightly against."""
        # Floats of one sign order like their bits, so a single integer sort orders both keys.
        bits = (scores[self.counted].astype(np.float32) + np.float32(0)).view(np.int32)
        ordered = np.where(bits < 0, bits ^ 0x7FFFFFFF, bits).astype(np.int64) + 2**31
        keys, ties = np.unique(groups << 32 | ordered, return_inverse=True)
        owner = keys >> 32
        good, bad = (_share_below(np.bincount(ties, side), owner) for side in self._classes)
        return np.where(self._positive, bad[ties], 1 - good[ties])


def around(value: float, error: float, confidence: float = 0.95) -> Interval:
    """The normal interval of an estimate with this standard error."""
    reach = NormalDist().inv_cdf(0.5 + confidence / 2) * error
    return Interval(value=value, low=value - reach, high=value + reach)


def _share_below(weight: NDArray[Any], owner: Ints) -> Doubles:
    """For sorted ties, the share of their group's weight that lies lower, with half their own."""
    totals = np.bincount(owner, weight)
    below = np.cumsum(weight) - weight / 2 - (np.cumsum(totals) - totals)[owner]
    shares: Doubles = below / np.where(totals > 0, totals, 1.0)[owner]
    return shares


def _ratio(above: Doubles, below: Doubles) -> Estimate | None:
    total = float(below.sum())
    if total == 0:
        return None
    value = float(above.sum()) / total
    return Estimate(value, (above - value * below) / total)


def _numbered(hashes: Ints) -> Ints:
    return np.unique(hashes, return_inverse=True)[1]


def _value(estimate: Estimate | None) -> float | None:
    return None if estimate is None else estimate.value
