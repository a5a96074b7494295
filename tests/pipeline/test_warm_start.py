import numpy as np
import pytest

from rankline.features.errors import RanklineError, Refused, UsageError
from rankline.features.ids import hash_ids
from rankline.models.bundle import load_bundle
from rankline.pipeline.training import job
from rankline.pipeline.training.recipe import Recipe
from rankline.pipeline.training.rows import Rows
from rankline.pipeline.training.versions import retrain_version
from rankline.workflows.snapshots import snapshot_of
from rankline.workflows.steps import refit as refit_step
from tests.pipeline.days import DAY_MS, ROWS, day, impressions
from tests.pipeline.days import shop as shop

FLAT = [
    "sources.impressions={path: logs}",
    "features={context: {categorical: [item, page]}}",
]


@pytest.fixture
def learnt(monkeypatch):
    """Every (row key, task) that training is given a label for, in order."""
    facts, real = [], job._train

    def spy(fit, *rest):
        for part in fit.rows.parts:
            samples = fit.rows.read(part)
            rows, tasks = np.nonzero(~np.isnan(samples.labels))
            facts.extend(zip(samples.key[rows].tolist(), tasks.tolist(), strict=True))
        return real(fit, *rest)

    monkeypatch.setattr(job, "_train", spy)
    return facts


def known(shop, record, span):
    rows = Rows.of(snapshot_of(shop.context()).recorded(record), span)
    return {
        (int(keys[row]), int(task))
        for keys, labels in map(rows.read_labels, rows.parts)
        for row, task in zip(*np.nonzero(~np.isnan(labels)), strict=True)
    }


def test_each_row_and_label_is_learnt_once_through_late_files_and_closing_windows(shop, learnt):
    shop.overrides += [
        "sources.events={path: events, user: user, item: item, time: ts, action: type}",
        "labels.order={action: order, within: 2d}",
    ]
    for number in range(5):
        shown = impressions(number)
        ordered = {name: shown[name][shown["clicked"] == 1] for name in ("user", "item", "ts")}
        ordered["ts"] += DAY_MS // 100
        shop.write(number, ordered | {"type": np.full(len(ordered["ts"]), "order")}, "events")
    first = shop.log(0, 1, 2, 3, 4).deploy(date=day(2))
    assert len(learnt) < 4 * ROWS, "some orders must still be unknown"
    shop.deploy(date=day(3))
    late = impressions(0, rows=70, seed=1)
    shop.write("late", late | {"user": late["user"] + 1000})
    last = shop.deploy(date=day(4))

    assert (first.parent, last.parent, last.start) == (None, "2", "from version 2")
    assert len(learnt) == len(set(learnt))
    assert set(learnt) == known(shop, last, last.data.training)
    assert list(last.data.holdout.days) == [day(4)]


def test_a_corrected_label_is_learnt_and_its_neighbours_are_not(shop, learnt):
    shop.log(0, 1, 2).deploy()
    mended = impressions(0)
    mended["clicked"][:10] ^= 1
    shop.write(0, mended)
    learnt.clear()
    assert shop.log(3).train().rows == len(learnt) == ROWS + 10


@pytest.mark.parametrize("refit", ["false", "true"])
def test_a_finished_day_run_again_is_skipped_and_writes_nothing(shop, refit):
    shop.log(0, 1).overrides.append(f"train.refit={refit}")
    for number in (2, 3):
        champion = shop.log(number).deploy()
        before = shop.files()
        version, results = shop.steps()
        assert version == champion.version and all(result.skipped for result in results)
        assert shop.files() == before


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("model.name=dcn_v2", "the model changed"),
        ("features.context.numeric=[]", "the features or labels changed"),
        ("train.warm_start=false", "as asked"),
    ],
)
def test_a_changed_model_or_feature_set_retrains_and_says_so(shop, override, said):
    shop.log(0, 1, 2).deploy()
    version, results = shop.log(3).steps(override)
    record = shop.registry.get(version)
    assert (record.parent, record.rows) == (None, 3 * ROWS) and said in results[0].summary
    assert record.verdict.baseline == "1" and record.verdict.differences["click"].rows == ROWS


def test_new_settings_on_the_same_day_train_from_scratch(shop):
    shop.log(0, 1, 2).deploy()
    record = shop.train("train.epochs=2")
    assert (record.version, record.parent, record.rows) == ("2", None, 4 * ROWS)


def test_a_full_retrain_replaces_the_days_warm_start_once(shop):
    shop.log(0, 1, 2).deploy()
    warm = shop.log(3).deploy()
    full = shop.deploy(from_scratch=True)
    assert (warm.parent, full.parent, full.version) == ("1", None, "3")
    assert shop.train(from_scratch=True) == shop.train() == full


def test_a_run_never_starts_from_a_model_that_saw_its_holdout(shop):
    shop.log(0, 1, 2, 3, 4, 5).deploy(date=day(2))
    shop.deploy(date=day(5))
    assert shop.train(date=day(3)).parent == "1"
    earliest = shop.train(date=day(1))
    assert earliest.parent is None and "may know the holdout" in earliest.start


def test_a_refit_learns_the_holdout_and_the_next_day_does_not_again(shop, learnt):
    shop.overrides.append("train.refit=true")
    newcomer = impressions(2)
    newcomer["item"][:20] = 999
    shop.log(0, 1).write(2, newcomer)
    refit = shop.deploy()
    passed = shop.registry.get(refit.parent)
    assert refit.refit and refit.rows == ROWS and refit.metrics == passed.metrics

    models = (load_bundle(shop.registry.bundle(each.version)) for each in (passed, refit))
    assert [model.knows("item", hash_ids(["999"]))[0] for model in models] == [False, True]
    assert shop.log(3).deploy().version == "4"
    assert len(learnt) == len(set(learnt)) == 4 * ROWS


def test_a_refit_that_made_the_model_worse_is_not_deployed(shop):
    passed = shop.log(0, 1, 2).deploy()
    context = shop.context("train.refit=true", "train.learning_rate=3")
    context.outputs.update(version=passed.version, passed=True)
    result = refit_step.run(context)
    assert "version" not in result.outputs and "is not used" in result.summary
    assert not shop.registry.get("2").verdict.passed


def test_a_refit_that_knows_part_of_the_holdout_gives_way_to_its_parent(shop):
    shop.overrides += ["train.refit=true", "train.holdout=2d"]
    shop.log(0, 1, 2, 3).deploy()
    challenger = shop.registry.get(shop.log(4).deploy().parent)
    assert challenger.parent == challenger.verdict.baseline == "1"
    assert challenger.verdict.differences["click"].rows == 2 * ROWS


def test_a_table_without_time_holds_out_its_end_and_grows_by_warm_starts(shop, learnt):
    shop.overrides += FLAT
    first = shop.log(1, 2).deploy()
    assert first.data.holdout.positions == (2700, 3000) and first.metrics["click"].rows == 300
    assert not set(learnt) & known(shop, first, first.data.holdout)
    second = shop.log(3).deploy()
    assert (second.parent, second.verdict.baseline) == ("1", "1")
    assert len(learnt) == len(set(learnt)) == 4050
    # A file that sorts first moves rows that the champion learnt into the holdout's place.
    shop.write(0, impressions(0, rows=10))
    assert shop.train("train.holdout=0.5").parent is None


@pytest.mark.parametrize(
    ("overrides", "error", "said"),
    [
        (["train.holdout=2d"], UsageError, "leaves no day to train on"),
        (["train.holdout=36h"], UsageError, "whole days"),
        ([*FLAT, "train.holdout=1d"], UsageError, "have no time"),
        (["checks.skip_days=[2025-03-01, 2025-03-02]"], Refused, 'No row has a known "click"'),
        (["gate.tasks=[clik]"], UsageError, "the labels are click"),
    ],
)
def test_a_split_that_cannot_be_made_names_the_remedy(shop, overrides, error, said):
    with pytest.raises(error, match=said):
        shop.log(0, 1).train(*overrides)


def test_a_run_that_diverges_makes_no_version(shop):
    with pytest.raises(RanklineError, match="finite"):
        shop.log(0, 1).train("train.learning_rate=1e30")
    assert shop.registry.versions() == []


def test_a_version_is_retrained_on_its_recorded_rows_whatever_arrived_since(shop):
    shop.log(0, 1, 2).deploy()
    old = shop.log(3).deploy()
    shop.write("late", impressions(2, seed=1))
    snapshot = snapshot_of(shop.context())
    new = retrain_version(snapshot, Recipe.of(old), old)
    assert (new.parent, new.rows, new.data) == (old.parent, old.rows, old.data)
    samples = Rows.of(snapshot.recorded(old), old.data.holdout).draw(200)
    scores = [load_bundle(shop.registry.bundle(v.version)).score(samples) for v in (old, new)]
    np.testing.assert_array_equal(*scores)
    assert len(shop.registry.training(new.version).source_files["impressions"]) == 4
