import json
from contextlib import contextmanager

import pytest

from rankline.features.errors import RanklineError, UsageError
from rankline.pipeline.training import job
from rankline.workflows import snapshots
from rankline.workflows.commands.compare import compare
from rankline.workflows.search import parse_entry, search_points
from tests.pipeline.days import ROWS, day
from tests.pipeline.days import shop as shop


@pytest.fixture
def groups(shop, monkeypatch):
    """The fits of each worker group that `compare` starts; it runs without Ray."""
    started, work = [], job._work

    def spy(fits, *arguments, **options):
        started.append(fits)
        work(fits, *arguments, **options)

    @contextmanager
    def ingested(project, title, date):
        yield shop.context(date=date)

    monkeypatch.setattr(job, "_work", spy)
    monkeypatch.setattr(snapshots, "ingested", ingested)
    shop.log(0, 1, 2, 3)
    return started


def test_models_share_one_worker_group_and_are_ranked_beside_the_baseline(shop, groups, capsys):
    models = ["dnn", "dcn_v2:features.history=[]", "user_tower"]
    compare(models, as_json=True, file=shop.file)
    lines = {line["name"]: line for line in json.loads(capsys.readouterr().out)["standings"]}
    assert [len(fits) for fits in groups] == [3] and set(lines) == {*models, "historical rate"}
    losses = [line["metrics"]["click"]["logloss"] for line in lines.values()]
    assert losses == sorted(losses) and shop.registry.versions() == []
    baseline = lines.pop("historical rate")["metrics"]["click"]
    assert baseline["auc"] > 0.7 and baseline["rows"] == ROWS
    for line in lines.values():
        apart = line["against_baseline"]["click"]
        gap = line["metrics"]["click"]["logloss"] - baseline["logloss"]
        assert apart["rows"] == ROWS and apart["loss"]["value"] == pytest.approx(gap)
        assert min(line["costs"].values()) > 0 and line["impressions_per_second"] > 0

    compare([*models, "deepfm"], file=shop.file)
    assert [len(fits) for fits in groups] == [3, 1]
    assert capsys.readouterr().out.count("±") == 1 + 4 * 4


@pytest.mark.slow
def test_every_architecture_gets_a_full_line(shop, groups, capsys):
    compare(["all"], as_json=True, file=shop.file, overrides=["precision=auto"])
    lines = json.loads(capsys.readouterr().out)["standings"]
    assert [len(fits) for fits in groups] == [18]
    assert sum(bool(line["costs"] and line["costs"]["flops_per_candidate"]) for line in lines) == 18


def test_a_search_never_reads_the_holdout_and_survives_a_trial_that_fails(shop, groups, capsys):
    compare(["dnn"], ["train.learning_rate=1e-9,0.01,1e30"], as_json=True, file=shop.file)
    board = json.loads(capsys.readouterr().out)
    assert (board["searched_on"], board["holdout"]) == (str(day(2)), str(day(3)))
    days = [{part.unit.day for fit in fits for part in fit.rows.parts} for fits in groups]
    assert days == [{day(0), day(1)}, {day(0), day(1), day(2)}]
    [line] = (line for line in board["standings"] if line["name"] == "dnn")
    assert line["settings"] == ["train.learning_rate=0.01"]
    assert [bool(each["error"]) for each in line["search"]] == [False, False, True]
    compare(["dnn"], ["train.learning_rate=1e-9,0.01,1e30"], file=shop.file)
    assert "* train.learning_rate=0.01" in capsys.readouterr().out


def test_a_model_that_fails_leaves_the_others_ranked(shop, groups, capsys):
    with pytest.raises(RanklineError, match="finite"):
        compare(["dnn:train.learning_rate=1e30", "dlrm"], file=shop.file)
    assert "dlrm" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("models", "said"),
    [(["dlrn"], "dlrm"), (["dnn:hiden=[4]"], "hidden"), (["dnn:train.holdout=2d"], "same rows")],
)
def test_a_mistake_is_refused_before_any_training(shop, groups, models, said):
    with pytest.raises(UsageError, match=said):
        compare(models, file=shop.file)
    assert groups == []


def test_commas_inside_brackets_do_not_part_values():
    assert parse_entry("dnn:hidden=[8, 4],train.epochs=2") == (
        "dnn",
        ["model.hidden=[8, 4]", "train.epochs=2"],
    )
    points = search_points(["model.hidden=[8,4],[2]", "train.epochs=1,2"], None)
    assert len(points) == 4 and points[0] == ("model.hidden=[8,4]", "train.epochs=1")
    assert search_points([], None) == [()]


def test_a_random_search_is_seeded_distinct_and_in_range():
    grid = ["train.learning_rate=1e-4..1e-1", "train.epochs=1..3"]
    points = search_points(grid, 40)
    assert points == search_points(grid, 40) != search_points(grid, 40, seed=1)
    rates, epochs = zip(*([each.partition("=")[2] for each in p] for p in points), strict=True)
    assert len(set(points)) == 40 and set(epochs) == {"1", "2", "3"}
    assert 1e-4 <= min(map(float, rates)) < 1e-3 and 1e-2 < max(map(float, rates)) <= 1e-1
    assert len(search_points(["train.epochs=1..2"], 10)) == 2


@pytest.mark.parametrize(
    ("grid", "trials"), [(["train.epochs=1..3"], None), ([], 3), (["epochs=1"], None), (["x"], 1)]
)
def test_a_search_that_makes_no_sense_is_refused(grid, trials):
    with pytest.raises(UsageError, match="--grid"):
        search_points(grid, trials)
