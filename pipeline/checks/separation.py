"""How well one column alone tells a label's classes apart, on rows that it was not fitted to."""

from dataclasses import dataclass

import numpy as np

from ...features.arrays import Doubles, Flags, Floats, Ints

_QUANTILES = np.arange(1, 32) / 32
_CERTAIN = 0.98
_IMPOSSIBLE = 0.01


@dataclass(frozen=True)
class Separation:
    auc: float
    """The lower end of an interval two standard errors wide on each side."""
    proven: float
    """The share of the positives at values where the label is all but always 1."""
    ruled_out: float
    """The share of the negatives at values that hold next to none of the positives."""


def binned(values: Floats, positive: Flags) -> Ints:
    """Quantile bins of both classes, so that a rare class is not lost in one; NaN is bin 0."""
    known = ~np.isnan(values)
    sides = [values[known & side] for side in (positive, ~positive)]
    edges = [np.quantile(side, _QUANTILES, method="lower") for side in sides if len(side)]
    cuts = np.unique(np.concatenate([np.zeros(1), *edges]))
    return np.where(known, 1 + np.searchsorted(cuts, values), 0)


def separation(values: Ints, positive: Flags, half: Flags) -> Separation:
    """Each half of the rows is scored by the label's rate at the same value in the other half.

    So a column with a value of its own for every row, such as an id, scores as chance.
    """
    codes = np.unique(values, return_inverse=True)[1]
    cells = 2 * codes + half
    size = 2 * (int(codes.max()) + 1)
    good, bad = (np.bincount(cells[side], minlength=size) for side in (positive, ~positive))
    other = np.arange(size) ^ 1
    scores = (good[other] + positive.mean()) / (good[other] + bad[other] + 1)
    ties = np.unique(scores, return_inverse=True)[1]
    return _measured(*(np.bincount(ties, side).astype(np.float64) for side in (good, bad)))


def _measured(good: Doubles, bad: Doubles) -> Separation:
    """From the positives and negatives at each score, lowest score first."""
    positives, negatives = good.sum(), bad.sum()
    beaten = (np.cumsum(bad) - bad / 2) / negatives
    beating = 1 - (np.cumsum(good) - good / 2) / positives
    auc = good @ beaten / positives
    variance = good @ (beaten - auc) ** 2 / positives**2 + bad @ (beating - auc) ** 2 / negatives**2

    top_good, top_bad = np.cumsum(good[::-1]), np.cumsum(bad[::-1])
    # Among common positives, a run of them proves less.
    doubt = (1 - _CERTAIN) * min(1.0, 2 * negatives / (positives + negatives))
    certain = _at_most(top_bad) <= doubt * (top_good + top_bad)
    impossible = _at_most(np.cumsum(good)) <= _IMPOSSIBLE * positives
    return Separation(
        auc=float(auc - 2 * np.sqrt(variance)),
        proven=float(top_good[certain].max(initial=0) / positives),
        ruled_out=float(np.cumsum(bad)[impossible].max(initial=0) / negatives),
    )


def _at_most(counts: Doubles) -> Doubles:
    """How many could be expected where these were seen: about a 95% upper bound."""
    bound: Doubles = counts + 2 * np.sqrt(counts) + 3
    return bound
