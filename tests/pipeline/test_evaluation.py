import numpy as np
import pyarrow.parquet as pq
import pytest

from rankline.features.errors import UsageError
from rankline.models.metrics import Outcomes
from rankline.workflows.steps import evaluate, predict, train
from tests.pipeline.days import ROWS, day, impressions
from tests.pipeline.days import shop as shop


def predicted(shop, *overrides, **options):
    result = predict.run(shop.context(*overrides, **options))
    return pq.read_table(result.outputs["predictions"]).to_pydict()


def test_the_stored_evaluation_agrees_with_batch_scores_and_accounts_for_every_row(shop):
    shop.log(0, 1, 2).write(3, impressions(3) | {"user": impressions(3)["user"] + 100})
    record = shop.deploy("train.holdout=2d", importance=True)
    rows = predicted(shop, **{"from": "2025-03-03"})
    assert list(rows) == ["user", "item", "request", "time", "click", "p_click"]
    users = np.array(rows["user"], np.int64)
    outcomes = Outcomes.of(np.float32(rows["click"]), np.ones(2 * ROWS), users, users)
    expected = outcomes.measure(np.float32(rows["p_click"]))
    assert record.metrics["click"].model_dump() == pytest.approx(expected.model_dump())

    evaluation = shop.registry.evaluation(record.version)
    assert {day: each["click"].rows for day, each in evaluation.by_day.items()} == {
        day(2): ROWS,
        day(3): ROWS,
    }
    assert set(evaluation.slices) == {"user", "item", "history length", "context: page"}
    for values in evaluation.slices.values():
        assert sum(each["click"].rows for each in values.values()) == 2 * ROWS
    assert set(evaluation.slices["context: page"]) == {"home", "<search>"}
    assert evaluation.slices["user"]["new"]["click"].rows == (users >= 200).sum()
    found = {each.feature: each.loss for each in evaluation.importance}
    assert next(iter(found)) == "item" and found["page"].low > 0
    assert found["noise"].value < 0.01 and "history" in found


def test_predict_builds_features_from_the_models_own_settings(shop):
    shop.log(0, 1, 2).deploy()
    shop.log(3)
    before = predicted(shop)
    assert len(before["p_click"]) == 4 * ROWS and len(shop.registry.versions()) == 1
    assert predicted(shop, "features.context=[]", "features.history=[]") == before


def test_predict_says_what_is_missing(shop):
    with pytest.raises(UsageError, match="no champion model yet"):
        predicted(shop.log(0, 1))
    shop.deploy()
    with pytest.raises(UsageError, match="cover 2025-03-01 to 2025-03-02"):
        predicted(shop, **{"from": "2026-01-01"})
    with pytest.raises(UsageError, match="is a folder"):
        predicted(shop, output="logs")


def test_a_numeric_main_label_is_measured_and_gated(shop):
    shop.overrides.append("labels={seconds: {column: seconds, numeric: true}}")
    record = shop.log(0, 1, 2).deploy()
    measured = record.metrics["seconds"]
    assert measured.logloss is None and measured.rmse < impressions(2)["seconds"].std() / 2
    assert record.verdict.differences["seconds"].loss.high < 0
    assert isinstance(predicted(shop)["seconds"][0], float)


def test_sampled_negatives_mark_their_metrics(shop):
    shop.overrides += ["labels={buy: {negatives: 2}}", "features.context=[]"]
    version, results = shop.log(0, 1, 2).steps(steps=[train, evaluate])
    assert shop.registry.get(version).metrics["buy"].sampled
    assert "sampled negatives" in results[1].summary


def test_canary_and_champion_are_compared_while_both_served(shop):
    shop.overrides.append("sources.impressions.version=served_by")
    for number in range(3):
        shop.write(number, impressions(number) | {"served_by": np.full(ROWS, "1")})
    shop.deploy()
    shop.registry.set_canary(shop.train("train.seed=1").version, 0.5)
    shown = impressions(3)
    on_canary = (shown["user"] % 2 == 0) & (shown["ts"] > np.median(shown["ts"]))
    shown["clicked"][on_canary & (shown["noise"] < 0.5)] = 1
    shop.write(3, shown | {"served_by": np.where(on_canary, "2", "1")})
    shop.steps(steps=[train, evaluate])

    rates = shop.registry.canary_rates()
    click = rates.tasks["click"]
    assert (rates.first_day, rates.last_day) == (day(3), day(3))
    assert click.canary_rows == pytest.approx(on_canary.sum(), abs=5)
    assert click.champion_rows < ROWS / 3
    assert click.canary.value == pytest.approx(shown["clicked"][on_canary].mean(), abs=0.01)
    assert 0 < click.difference.low < click.canary.value - click.champion.value
    assert shop.steps(steps=[train, evaluate])[1][1].skipped
    shop.registry.set_canary(None)
    assert shop.registry.canary_rates() is None


@pytest.mark.slow
def test_a_judged_version_is_logged_to_mlflow_once(shop, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.chdir(shop.root)
    uri = f"sqlite:///{shop.root}/mlflow.db"
    shop.overrides.append(f"registry.mlflow.uri={uri}")
    record = shop.log(0, 1, 2).deploy("gate.min_auc=0.5")
    shop.registry.amend(record.version, verdict=None)
    shop.deploy()
    client = mlflow.MlflowClient(uri)
    [run] = client.search_runs([client.get_experiment_by_name("rankline").experiment_id])
    assert run.data.metrics["click.auc"] == record.metrics["click"].auc
    assert (run.data.params["model.name"], run.data.tags["verdict"]) == ("dnn", "passed")


def test_a_tracking_fault_does_not_hold_a_model_back(shop, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    pytest.importorskip("mlflow")
    assert shop.log(0, 1, 2).deploy("registry.mlflow.uri=nonsense://x").verdict.passed
    assert "Could not log version 1 to MLflow" in capsys.readouterr().err
