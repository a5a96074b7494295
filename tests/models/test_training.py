"""One worker, from samples to a bundle."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from rankline.features.errors import RanklineError
from rankline.features.ids import hash_id
from rankline.features.section import DAY_MS
from rankline.models.bundle import Bundle
from rankline.models.config import ModelConfig
from rankline.models.metrics import Outcomes
from rankline.models.storage import Folder
from rankline.models.training.config import TrainConfig
from rankline.models.training.reports import Report
from rankline.models.training.schedule import repays_compiling
from tests.models.synthetic import make_samples, make_spec, train_on, true_logits

SPEC = make_spec()
MTGR = ModelConfig(name="mtgr", size="tiny")
DLRM = ModelConfig(name="dlrm", size="tiny")
SMALL, LARGE = make_samples(SPEC.layout, 150), make_samples(SPEC.layout, 2200)
UNSEEN = make_samples(SPEC.layout, 1500, seed=1)


class Killed(Exception):
    pass


def die_at(step):
    def report(report):
        if report.step == step:
            raise Killed

    return report


def auc(samples, scores):
    outcomes = Outcomes.of(samples.labels[:, 0], samples.weight, samples.group, samples.group)
    return outcomes.auc(scores[:, 0]).value


def with_items(samples, names):
    """The same samples, showing these items in turn."""
    categorical = samples.candidate.categorical.copy()
    categorical[:, 0] = np.resize([hash_id(name) for name in names], samples.candidates)
    return replace(samples, candidate=replace(samples.candidate, categorical=categorical))


def summary_of(path):
    return Bundle.open(Folder(str(path))).manifest.summary


@pytest.mark.parametrize(("model", "precision"), [(MTGR, "fp32"), (DLRM, "bf16")])
def test_the_defaults_learn_a_calibrated_model_from_ten_thousand_rows(tmp_path, model, precision):
    scores = train_on(LARGE, model, tmp_path, precision=precision).score(UNSEEN)
    assert scores.dtype == np.float32
    assert auc(UNSEEN, scores) > auc(UNSEEN, true_logits(SPEC.layout, UNSEEN)) - 0.03
    np.testing.assert_allclose(scores.mean(axis=0), UNSEEN.labels.mean(axis=0), rtol=0.06)


def test_ids_that_are_pure_noise_cost_little(tmp_path):
    random = np.random.default_rng(0)

    def with_rare_users(samples):
        categorical = samples.user.categorical.copy()
        categorical[:, 0] = random.integers(1, 1500, len(samples))
        return replace(samples, user=replace(samples.user, categorical=categorical))

    clean = train_on(LARGE, DLRM, tmp_path / "clean").score(UNSEEN)
    noisy = train_on(with_rare_users(LARGE), DLRM, tmp_path / "noisy").score(
        with_rare_users(UNSEEN)
    )
    assert auc(UNSEEN, noisy) > auc(UNSEEN, clean) - 0.005


def test_amounts_are_predicted_in_their_own_unit(tmp_path):
    spec = make_spec({"click": {"column": "click"}, "seconds": {"column": "s", "numeric": True}})
    unseen = make_samples(spec.layout, 500, seed=1)
    scores = train_on(make_samples(spec.layout, 1500), DLRM, tmp_path, spec=spec).score(unseen)
    errors = scores[:, 1] - unseen.labels[:, 1]
    assert abs(errors.mean()) < 3
    assert errors.std() < 0.65 * unseen.labels[:, 1].std()


def test_weights_count_and_unknown_labels_do_not(tmp_path):
    labels = LARGE.labels.copy()
    labels[:, 0] = np.arange(len(labels)) % 2
    labels[:, 1] = np.where(np.arange(len(labels)) % 5 == 0, 1, np.nan)
    weight = (1000 + 2000 * labels[:, 0]).astype(np.float32)
    scores = train_on(replace(LARGE, labels=labels, weight=weight), DLRM, tmp_path).score(UNSEEN)
    assert scores[:, 0].mean() == pytest.approx(0.75, abs=0.02)
    assert scores[:, 1].min() > 0.99


def test_down_sampled_negatives_leave_scores_calibrated(tmp_path):
    samples = make_samples(SPEC.layout, 3400)  # About 10,000 rows are kept.
    scores = train_on(samples, DLRM, tmp_path, config=TrainConfig(keep_negatives=0.4)).score(UNSEEN)
    assert summary_of(tmp_path).candidates < 0.8 * samples.candidates
    np.testing.assert_allclose(scores.mean(axis=0), UNSEEN.labels.mean(axis=0), rtol=0.08)


def test_a_project_with_no_history_or_user_features_trains(tmp_path):
    spec = make_spec(history=[], user=[])
    samples = make_samples(spec.layout, 50, long=(0, 0), realtime=(0, 0))
    assert np.isfinite(train_on(samples, MTGR, tmp_path, spec=spec).score(samples)).all()


def test_prefetching_changes_nothing_even_while_ids_are_evicted(tmp_path):
    samples = make_samples(SPEC.layout, 200, ids=100_000)
    scores = []
    for prefetch in (0, 4):
        config = TrainConfig(prefetch=prefetch, embeddings={"memory": "200kB"})
        scores.append(
            train_on(samples, MTGR, tmp_path / str(prefetch), config=config).score(samples)
        )
    last = summary_of(tmp_path / "4").curve[-1]
    assert last.evicted > 0
    assert last.table_bytes <= 200_000
    assert np.array_equal(*scores)


def test_a_run_killed_at_step_seven_ends_as_an_unbroken_one(tmp_path):
    model = ModelConfig(name="mtgr", size="tiny", dropout=0.2)
    config = TrainConfig(epochs=2, batch_size=64, checkpoint_every="0s", shuffle_memory=60_000)
    expected = train_on(SMALL, model, tmp_path / "unbroken", config=config).score(SMALL)

    options = {"config": config, "checkpoints": Folder(str(tmp_path / "checkpoints"))}
    with pytest.raises(Killed):
        train_on(SMALL, model, tmp_path / "broken", report=die_at(7), **options)
    [whole] = (tmp_path / "checkpoints").glob("*/*")
    shutil.copytree(whole, whole.with_name("8"), ignore=shutil.ignore_patterns("bundle.json"))
    reports = []
    resumed = train_on(SMALL, model, tmp_path / "broken", report=reports.append, **options)

    assert reports[0].step == 8
    assert reports[-1].candidates == 2 * SMALL.candidates
    assert np.array_equal(resumed.score(SMALL), expected)
    losses = [[r.loss for r in summary_of(tmp_path / run).curve] for run in ("broken", "unbroken")]
    assert losses[0] == losses[1]
    assert not list((tmp_path / "checkpoints").iterdir())


def test_a_checkpoint_of_other_data_is_not_resumed(tmp_path):
    folder = Folder(str(tmp_path / "checkpoints"))
    options = {"config": TrainConfig(checkpoint_every="0s"), "checkpoints": folder}
    with pytest.raises(Killed):
        train_on(SMALL, DLRM, tmp_path / "model", report=die_at(2), **options)
    reports, flipped = [], replace(SMALL, labels=1 - SMALL.labels)
    train_on(flipped, DLRM, tmp_path / "model", report=reports.append, **options)
    assert reports[0].step == 1


def test_a_finished_bundle_is_never_overwritten(tmp_path):
    train_on(SMALL, DLRM, tmp_path)
    train_on(SMALL, DLRM, tmp_path, report=die_at(1))
    with pytest.raises(RanklineError, match="already holds another model"):
        train_on(SMALL, MTGR, tmp_path)


def test_a_warm_start_keeps_vectors_and_fitted_state_and_adds_new_ids(tmp_path):
    first = train_on(with_items(SMALL, "AB"), DLRM, tmp_path / "1")
    later = make_samples(SPEC.layout, 100, seed=5)
    parent = Folder(str(tmp_path / "1"))
    second = train_on(with_items(later, "0AC"), DLRM, tmp_path / "2", parent=parent)

    ids = np.array([hash_id(name) for name in "0ABC"])
    assert first.knows("item_id", ids).tolist() == [False, True, True, False]
    assert second.knows("item_id", ids).all()
    np.testing.assert_equal(second.encoder.state, first.encoder.state)
    name, lookup = next(
        (name, lookup)
        for name, lookup in first.architecture.lookups.items()
        if lookup.place == "candidate" and "item_id" in lookup.fields
    )
    before, after = (
        model.inputs(with_items(SMALL, "AB")).embedded[name][:2, lookup.fields.index("item_id")]
        for model in (first, second)
    )
    assert torch.equal(after[1], before[1])
    assert not torch.equal(after[0], before[0])
    with pytest.raises(RanklineError, match="another model or other features"):
        train_on(later, MTGR, tmp_path / "3", parent=parent)


def test_a_warm_start_drops_ids_older_than_max_age(tmp_path):
    config, parent = TrainConfig(embeddings={"max_age": "7d"}), None
    few = SMALL.take(np.arange(20))
    for day, items in [(0, "AB"), (5, "BC"), (10, "D"), (11, "E")]:
        samples = replace(with_items(few, items), time=few.time + day * DAY_MS)
        model = train_on(samples, DLRM, tmp_path / str(day), config=config, parent=parent)
        parent = Folder(str(tmp_path / str(day)))
    known = model.knows("item_id", np.array([hash_id(name) for name in "ABCDE"]))
    assert known.tolist() == [False, True, True, True, True]


def test_a_loss_that_is_not_finite_fails_the_run_and_saves_nothing(tmp_path):
    config = TrainConfig(learning_rate=1e30, checkpoint_every="0s")
    with pytest.raises(RanklineError, match=r"not finite.*train\.learning_rate"):
        train_on(SMALL, DLRM, tmp_path, config=config)
    assert Bundle.find(Folder(str(tmp_path))) is None


@pytest.mark.parametrize(
    "rate",
    [
        {"learning_rate": 1e30},
        {"learning_rate": float("inf")},
        {"embeddings": {"learning_rate": float("inf")}},
    ],
)
def test_a_blow_up_in_the_last_update_fails_the_run_and_saves_nothing(tmp_path, rate):
    one_step = TrainConfig(batch_size=10 * SMALL.candidates, **rate)
    with pytest.raises(RanklineError, match="weights is not finite"):
        train_on(SMALL, DLRM, tmp_path, config=one_step)
    assert Bundle.find(Folder(str(tmp_path))) is None


def test_data_with_no_known_label_is_refused(tmp_path):
    with pytest.raises(RanklineError, match="No training row has a known label"):
        train_on(replace(SMALL, labels=SMALL.labels * np.nan), DLRM, tmp_path)


def test_reports_reach_the_caller_and_tensorboard(tmp_path):
    reports = []
    train_on(SMALL, DLRM, tmp_path, report=reports.append)
    last = reports[-1]
    assert (last.step, last.candidates) == (last.steps, SMALL.candidates)
    assert last.table_rows == last.admitted > 0
    assert f"{last.table_rows} ids" in last.note()
    [events] = (tmp_path / "tensorboard").iterdir()
    for name in ["train/loss", "auc/click", "train/input_wait", "train/candidates_per_second"]:
        assert events.read_bytes().count(name.encode()) >= len(reports) - 1


def test_compiling_needs_a_long_run_and_a_compiler(monkeypatch):
    def repays(steps, compiler):
        monkeypatch.setenv("CXX", compiler)
        speed = {"step": 10, "steps": steps, "candidates": 1000, "candidates_per_second": 1000.0}
        return repays_compiling(Report.model_construct(**speed), torch.device("cpu"))

    assert repays(100_000, "sh")
    assert not repays(1000, "sh")
    assert not repays(100_000, "no-such-compiler")


@pytest.mark.slow
def test_a_compiled_run_learns_the_same_model(tmp_path):
    eager, compiled = (
        train_on(SMALL, DLRM, tmp_path / str(on), config=TrainConfig(compile=on)).score(SMALL)
        for on in (False, True)
    )
    np.testing.assert_allclose(compiled, eager, atol=1e-3)
