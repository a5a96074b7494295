from dataclasses import replace

import numpy as np
import pytest

from rankline.models.encoder import Encoder
from tests.models.synthetic import make_samples, make_spec

LAYOUT = make_spec().layout
SAMPLES = make_samples(LAYOUT, 400)
PRICE = len(LAYOUT.candidate.categorical)


def with_prices(prices):
    numeric = SAMPLES.candidate.numeric.copy()
    numeric[:, 0] = np.resize(np.array(prices, np.float32), len(numeric))
    return replace(SAMPLES, candidate=replace(SAMPLES.candidate, numeric=numeric))


def encoded_prices(encoder, prices):
    inputs = encoder.encode(with_prices(prices)).inputs
    rows = slice(len(prices))
    return inputs.values.candidate_CF[rows, PRICE], inputs.candidate_dense[rows, 0].numpy()


def test_buckets_and_dense_values_match_a_plain_reference():
    encoder = Encoder.fit(LAYOUT, SAMPLES)
    prices = SAMPLES.candidate.numeric[:, 0]
    buckets, dense = encoded_prices(encoder, prices)
    edges = encoder.state["candidate.edges"][0]
    assert (buckets == np.where(np.isnan(prices), 0, 1 + np.searchsorted(edges, prices))).all()
    logs = np.sign(prices) * np.log1p(np.abs(prices))
    expected = np.nan_to_num((logs - np.nanmean(logs)) / np.nanstd(logs))
    np.testing.assert_allclose(dense, expected, atol=1e-5)


def test_missing_zero_and_rare_counts_get_buckets_of_their_own():
    encoder = Encoder.fit(LAYOUT, with_prices([0] * 97 + [1, 2, 9]))
    buckets, _ = encoded_prices(encoder, [np.nan, 0, 1, 9])
    assert len(set(buckets)) == 4


@pytest.mark.parametrize("fitted_on", [[np.nan], [3], [0, 1, np.inf, 3e38]])
def test_any_number_is_encoded_as_a_modest_finite_one(fitted_on):
    encoder = Encoder.fit(LAYOUT, with_prices(fitted_on))
    _, dense = encoded_prices(encoder, [np.nan, np.inf, -np.inf, 3e38, -1e-45, 0])
    assert (np.abs(dense) <= 6).all()


@pytest.mark.parametrize("seed", range(3))
def test_a_token_reads_the_long_history_and_strictly_earlier_actions(seed):
    samples = make_samples(LAYOUT, 50, seed, long=(0, 2), realtime=(0, 6))
    expected = [
        max(long, int((times < time).sum()))
        for long, times in zip(
            samples.long, np.split(samples.history_time, samples.history_offsets[1:-1]), strict=True
        )
        for time in times
    ]
    assert Encoder.fit(LAYOUT, samples).encode(samples).inputs.history_visible.tolist() == expected


def test_logits_of_zero_predict_the_weighted_base_rate():
    samples = replace(SAMPLES, weight=1 + 3 * SAMPLES.labels[:, 0])
    predicted = Encoder.fit(LAYOUT, samples).predictions(np.zeros((1, 2), np.float32))
    rates = np.average(samples.labels, axis=0, weights=samples.weight)
    assert predicted.dtype == np.float32
    np.testing.assert_allclose(predicted[0], rates, rtol=1e-5)
