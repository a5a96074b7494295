"""A feature's histogram on each day, and how far two of them are apart."""

import datetime as dt
from collections.abc import Mapping, Sequence

import numpy as np

from ...features.arrays import Doubles
from .profiles import Histogram, Profile


class Distribution:
    """Shapes: R days, B the bins that any day fills."""

    def __init__(self, name: str, days: Mapping[dt.date, Histogram], *, ordered: bool) -> None:
        self.name, self.ordered = name, ordered
        self.sizes = {date: sum(each.values()) for date, each in days.items()}
        bins = sorted({key for each in days.values() for key in each})
        self._following = np.searchsorted(bins, np.add(bins, 1), side="right") - 1
        self._shares = {
            date: np.array([each.get(key, 0) for key in bins]) / max(self.sizes[date], 1)
            for date, each in days.items()
        }

    @staticmethod
    def all_of(profiles: Mapping[dt.date, Profile]) -> list["Distribution"]:
        found = []
        for kind in ("numbers", "categories"):
            days = {date: getattr(profile, kind) for date, profile in profiles.items()}
            for name in dict.fromkeys(name for each in days.values() for name in each):
                histograms = {date: each.get(name, {}) for date, each in days.items()}
                found.append(Distribution(name, histograms, ordered=kind == "numbers"))
        return found

    def shares(self, dates: Sequence[dt.date]) -> Doubles:
        return np.stack([self._shares[date] for date in dates])

    def distances(self, left_RB: Doubles, right_RB: Doubles) -> Doubles:
        """Total variation; for numbers Kolmogorov-Smirnov, less any step into the next bin."""
        distances: Doubles = np.abs(left_RB - right_RB).sum(axis=1) / 2
        if self.ordered:
            left, right = left_RB.cumsum(axis=1), right_RB.cumsum(axis=1)
            gaps = np.maximum(left - right[:, self._following], right - left[:, self._following])
            distances = gaps.max(axis=1, initial=0)
        return distances
