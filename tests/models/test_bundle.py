"""A stored model, and scoring with it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from rankline.features.errors import RanklineError
from rankline.features.ids import hash_id
from rankline.models import model as model_module
from rankline.models.bundle import load_bundle
from rankline.models.config import ModelConfig
from rankline.models.storage import Folder
from tests.models.synthetic import make_samples, make_spec, train_on

SPEC = make_spec(context={"categorical": ["page"], "train_only": {"slot": "1"}, "clock": False})
SAMPLES = make_samples(SPEC.layout, 200)
USER = make_samples(SPEC.layout, 1, 3, candidates=(5, 5), long=(4, 4), realtime=(4, 4))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle")
    return path, train_on(SAMPLES, ModelConfig(name="mtgr", size="tiny"), path, spec=SPEC)


@pytest.fixture
def model(trained):
    return trained[1]


@pytest.fixture
def copy(trained, tmp_path):
    return Path(shutil.copytree(trained[0], tmp_path / "copy"))


def request(tokens, user=USER):
    """The user's request when only the first `tokens` actions had happened."""
    return replace(
        user,
        history_offsets=np.array([0, tokens]),
        history_time=user.history_time[:tokens],
        history_action=user.history_action[:tokens],
        history=user.history[:tokens],
        visible=np.full(user.candidates, tokens),
    )


def test_a_moved_bundle_scores_the_same_even_once_its_files_are_gone(model, copy):
    assert {path.suffix for path in copy.iterdir() if path.is_file()} == {".json", ".safetensors"}
    moved = load_bundle(Folder(str(copy)), "fp32")
    shutil.rmtree(copy)
    assert moved.spec == SPEC
    assert np.array_equal(moved.score(SAMPLES), model.score(SAMPLES))


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads Linux's memory map")
def test_embeddings_are_mapped_from_their_files(copy):
    model = load_bundle(Folder(str(copy)))
    assert f"{copy}/embeddings-" in Path("/proc/self/maps").read_text()
    assert model.nbytes > 0


@pytest.mark.parametrize("key", ["format", "bundle_format"])
def test_another_format_is_refused(copy, key):
    manifest = copy / "bundle.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {key: 99}))
    with pytest.raises(RanklineError, match=r"bundle\.json.*format"):
        load_bundle(Folder(str(copy)))


@pytest.mark.parametrize("pattern", ["bundle.json", "weights*", "encoder*", "embeddings*"])
@pytest.mark.parametrize("damage", ["removed", "cut short", "one bit"])
def test_a_damaged_bundle_is_refused_by_file_name(copy, pattern, damage):
    path = next(copy.glob(pattern))
    content = path.read_bytes()
    path.write_bytes(content[:-9] + (b"" if damage == "cut short" else bytes([content[-9] ^ 128])))
    if damage == "one bit":
        path.write_bytes(path.read_bytes() + content[-8:])
    if damage == "removed":
        path.unlink()
    with pytest.raises(RanklineError, match=path.name):
        load_bundle(Folder(str(copy)))


def test_scores_do_not_depend_on_how_samples_are_batched(model, monkeypatch):
    together = model.score(SAMPLES)
    monkeypatch.setitem(model_module._BATCH_TOKENS, "cpu", 100)
    np.testing.assert_allclose(model.score(SAMPLES), together, atol=1e-6)
    assert model.score(SAMPLES.take(np.arange(0))).shape == (0, 2)


def test_bf16_scores_are_within_a_hundredth(trained, model):
    rounded = load_bundle(Folder(str(trained[0])), "bf16").score(SAMPLES)
    assert 0 < np.abs(rounded - model.score(SAMPLES)).max() < 0.01


def test_a_train_only_feature_is_scored_at_its_fixed_value(model):
    categorical = SAMPLES.candidate.categorical.copy()
    categorical[:, -1] = hash_id("9")
    moved = replace(SAMPLES, candidate=replace(SAMPLES.candidate, categorical=categorical))
    assert np.array_equal(model.score(moved), model.score(SAMPLES))


def test_a_cached_context_is_extended_and_changes_no_score(model):
    context = None
    for tokens, reused in [(4, 0), (4, 4), (5, 4), (8, 5), (6, 0)]:
        scores, context = model.score_request(request(tokens), context)
        np.testing.assert_allclose(scores, model.score(request(tokens)), atol=1e-6)
        assert context.reused == reused
        assert context.nbytes > 0


@pytest.mark.parametrize(
    "change",
    [
        {"history": USER.history[::-1]},
        {"history_action": USER.history_action + 1},
        {"cut": USER.cut + 10**10, "long": USER.long + 4},
        {"user": make_samples(SPEC.layout, 1, 4).user},
    ],
)
def test_a_context_of_another_past_is_not_used(model, change):
    _, context = model.score_request(request(6))
    changed = request(8, replace(USER, **change))
    scores, context = model.score_request(changed, context)
    assert context.reused == 0
    np.testing.assert_allclose(scores, model.score(changed), atol=1e-6)


def test_a_context_of_another_model_is_not_used(trained, model):
    _, context = load_bundle(Folder(str(trained[0])), "fp32").score_request(request(6))
    assert model.score_request(request(6), context)[1].reused == 0
