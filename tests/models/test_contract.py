"""What every architecture promises, through real training and real bundles."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from rankline.features.arrays import owners
from rankline.features.ids import combine
from rankline.models.architectures.catalog import ARCHITECTURES
from rankline.models.bundle import load_bundle
from rankline.models.config import ModelConfig
from rankline.models.storage import Folder
from rankline.models.training.config import TrainConfig
from tests.models.synthetic import make_samples, make_spec, train_on, true_logits
from tests.models.untrained import as_request

LABELS = {
    "click": {"column": "click"},
    "buy": {"column": "buy"},
    "seconds": {"column": "seconds", "numeric": True},
}
SPEC = make_spec(LABELS)
MODELS = {name: {"name": name} for name in ARCHITECTURES} | {
    "mtgr-ablated": {"mask": "causal", "group_norm": False, "cross_features": False},
    "dnn-soft-search": {"name": "dnn", "sequence": "sim", "search": {"keep": 3}},
    "moe-hard-search": {"name": "moe", "sequence": "sim", "search": {"kind": "hard", "keep": 2}},
    "wukong-mean": {"name": "wukong", "sequence": "mean", "widths": {"item_id": 24, "city": 2}},
    "wukong-per-example": {
        "name": "wukong",
        "projection": "per_example",
        "hcnet": {"max_sets": 20, "codebook": "per_hash"},
    },
    "dcn_v2-hcnet": {
        "name": "dcn_v2",
        "orthogonality": 1e-5,
        "hcnet": {"orders": [2, 3], "max_sets": 20, "restore": "attentive"},
    },
    "heterogeneous": {
        "name": "multi_embedding",
        "experts": [{"name": "gwpfm"}, {"name": "dnn"}, {"name": "ipnn", "set": 2}],
    },
}


@pytest.fixture(scope="module", params=MODELS)
def bundle(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    config = ModelConfig(size="tiny", **MODELS[request.param])
    training = TrainConfig(batch_size=128, learning_rate=0.01)
    train_on(make_samples(SPEC.layout, 1300), config, folder, spec=SPEC, config=training)
    return folder


@pytest.fixture(scope="module")
def model(bundle):
    return load_bundle(Folder(str(bundle)), "fp32")


@pytest.fixture(scope="module")
def samples():
    return make_samples(SPEC.layout, 8, seed=2, candidates=(1, 5), long=(0, 12), realtime=(0, 6))


def assert_same(left, right, tolerance=1e-5):
    """The last task is an amount, which varies by about 40."""
    np.testing.assert_allclose(left / [1, 1, 400], right / [1, 1, 400], rtol=0, atol=tolerance)


def test_learns_a_planted_signal_for_every_task(model):
    fresh = make_samples(SPEC.layout, 300, seed=1)
    scores, truth = model.score(fresh), true_logits(SPEC.layout, fresh)
    best = np.column_stack([1 / (1 + np.exp(-truth[:, :2])), 100 + 20 * truth[:, 2]])
    unexplained = ((scores - best) ** 2).mean(axis=0) / best.var(axis=0)
    assert unexplained.max() < 0.3


def test_a_score_does_not_depend_on_batch_mates_or_padding(model, samples):
    longer = make_samples(SPEC.layout, 3, seed=3, candidates=(30, 40), long=(20, 300))
    scores = model.score(samples)
    alone = [model.score(samples.take(np.array([sample]))) for sample in range(len(samples))]
    assert_same(np.concatenate(alone), scores)
    assert_same(model.score(samples.concatenate([longer, samples]))[longer.candidates :], scores)


def test_later_actions_do_not_change_a_score_and_earlier_ones_do(model, samples):
    noon = samples.cut[0] + 4 * 3_600_000
    later = (samples.history_time >= noon)[:, None]
    early = samples.time <= noon
    scores = model.score(samples)

    def scores_with_other_items(tokens):
        return model.score(
            replace(samples, history=np.where(tokens, combine(samples.history, 1), samples.history))
        )

    assert later.any() and early.any()
    assert_same(scores_with_other_items(later)[early], scores[early], 1e-7)
    assert np.abs(scores_with_other_items(~later) - scores)[early].max() > 1e-4


def test_empty_histories_score_the_same_alone_and_among_others(model, samples):
    empty = make_samples(SPEC.layout, 3, seed=4, long=(0, 0), realtime=(0, 0))
    scores = model.score(empty)
    assert np.isfinite(scores).all()
    assert_same(model.score(samples.concatenate([empty, samples]))[: empty.candidates], scores)


def test_a_moved_bundle_scores_the_same(bundle, model, samples, tmp_path):
    bundle.rename(tmp_path / "moved")
    try:
        torch.manual_seed(99)
        moved = load_bundle(Folder(str(tmp_path / "moved")), "fp32")
        np.testing.assert_array_equal(moved.score(samples), model.score(samples))
    finally:
        shutil.move(tmp_path / "moved", bundle)


def test_requests_served_one_by_one_get_the_offline_scores(model, samples):
    offline, context = model.score(samples), None
    requests = owners(samples.candidate_offsets) * 10**15 + samples.time
    for request in np.unique(requests):
        rows = np.flatnonzero(requests == request).tolist()
        served, context = model.score_request(as_request(samples, rows), context)
        assert_same(served, offline[rows])


def test_bf16_stays_close_to_fp32(bundle, model, samples):
    if model.config.options.get("sequence") == "sim":
        samples = make_samples(SPEC.layout, 8, long=(0, 2))  # Rounding may flip a search's ties.
    assert_same(load_bundle(Folder(str(bundle)), "bf16").score(samples), model.score(samples), 0.02)
