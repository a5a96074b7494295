import numpy as np
import pytest

from rankline.features.downsample import downsample
from tests.models.synthetic import make_samples, make_spec


def test_down_sampled_negatives_keep_the_weighted_label_rate() -> None:
    samples = make_samples(make_spec().layout, 3000, 0)
    thin = downsample(samples, 0.25, seed=1)
    labels, kept = samples.labels[:, 0], thin.labels[:, 0]
    assert (kept == 1).sum() == (labels == 1).sum()
    assert (kept == 0).sum() == pytest.approx(0.25 * (labels == 0).sum(), rel=0.06)
    rate = np.average(labels == 1, weights=samples.weight)
    assert np.average(kept == 1, weights=thin.weight) == pytest.approx(rate, rel=0.04)
    assert np.diff(thin.candidate_offsets).min() > 0


def test_the_same_rows_are_kept_however_samples_are_batched() -> None:
    samples = make_samples(make_spec().layout, 50, 0)
    halves = [downsample(samples.take(part), 0.5) for part in np.split(np.arange(50), 2)]
    assert (
        np.concatenate([half.key for half in halves]).tolist()
        == downsample(samples, 0.5).key.tolist()
    )
