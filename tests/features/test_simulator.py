import datetime as dt

import numpy as np
import polars as pl
import pytest
import yaml

from rankline.features.errors import UsageError
from rankline.features.simulator import simulate


@pytest.fixture(scope="module")
def simulation(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("simulation"), impressions=60_000, days=7, seed=1)


def read(simulation, name):
    return pl.read_parquet(simulation.directory / name)


def auc(scores, labels):
    ranks = scores.rank().to_numpy()[labels.to_numpy()]
    return (ranks.mean() - (len(ranks) + 1) / 2) / (len(scores) - len(ranks))


def test_the_seed_alone_decides_the_files(tmp_path):
    def contents(name, seed):
        simulate(tmp_path / name, impressions=900, days=2, seed=seed, file_format="csv")
        return [path.read_bytes() for path in sorted((tmp_path / name).rglob("*.csv"))]

    assert contents("a", 1) == contents("b", 1) != contents("c", 2)


@pytest.mark.parametrize(("kind", "reader"), [("csv", pl.read_csv), ("jsonl", pl.read_ndjson)])
def test_every_format_holds_the_same_rows(tmp_path, kind, reader):
    simulate(tmp_path / "parquet", impressions=500, days=2)
    project = simulate(tmp_path / kind, impressions=500, days=2, file_format=kind).project_file
    for name in ("impressions", "events"):
        expected = pl.read_parquet(tmp_path / "parquet/logs" / name)
        assert reader(tmp_path / kind / "logs" / name / "*").equals(expected)
    for source in yaml.safe_load(project.read_text())["sources"].values():
        assert (project.parent / source["path"]).exists()


def test_each_file_holds_its_own_day(simulation):
    assert len(read(simulation, "logs/impressions")) == 60_000
    for day in simulation.days:
        for name in ("impressions", "events"):
            times = read(simulation, f"logs/{name}/{day}.parquet")["ts"]
            assert pl.from_epoch(times, "ms").dt.date().unique().to_list() == [day]


def test_requests_show_distinct_items_at_staggered_times(simulation):
    requests = (
        read(simulation, "logs/impressions")
        .group_by("request_id")
        .agg(pl.len(), pl.col("user_id", "item_id", "ts").n_unique())
    )
    assert (requests["user_id"] == 1).all()
    assert (requests["item_id"] == requests["len"]).all()
    assert (requests["ts"] == requests["len"]).all()
    assert requests["len"].mean() > 4


def test_users_are_long_tailed_and_items_open_daily(simulation):
    shown = read(simulation, "logs/impressions")
    rows = shown["user_id"].value_counts()["count"]
    assert rows.max() > 10 * rows.median()
    listed = read(simulation, "items.parquet").group_by("item_id").agg(pl.min("updated_at"))
    first = shown.group_by("item_id").agg(pl.min("ts")).join(listed, on="item_id", how="left")
    assert (first["updated_at"] < first["ts"]).sum() == len(first)
    assert set(pl.from_epoch(first["ts"], "ms").dt.date()) == set(simulation.days)


def test_events_are_the_true_outcomes_inside_the_label_windows(simulation):
    events = read(simulation, "logs/events").with_columns(pl.col("request_id").cast(pl.String))
    truth = simulation.truth().collect()
    truth = truth.filter(pl.col("ts") < events["ts"].max() - 7_200_000)
    for action, window in (("click", 1_800_000), ("order", 7_200_000)):
        joined = truth.join(
            events.filter(type=action),
            left_on=["request", "item"],
            right_on=["request_id", "item_id"],
            how="left",
        )
        delay = joined["ts_right"] - joined["ts"]
        assert (delay.is_not_null() == joined[action]).all()
        assert delay.min() > 0 and delay.max() <= window


def test_true_probabilities_are_calibrated_and_beat_popularity(simulation):
    truth = simulation.truth().collect()
    for label in ("click", "order"):
        bins = truth.group_by(fifth=pl.col(f"p_{label}").rank() // 12_001).agg(
            pl.mean(label, f"p_{label}")
        )
        np.testing.assert_allclose(bins[label], bins[f"p_{label}"], atol=0.012)
    cut = truth["ts"].quantile(0.8)
    rates = truth.filter(pl.col("ts") < cut).group_by("item").agg(rate=pl.mean("click"))
    later = truth.filter(pl.col("ts") >= cut).join(rates, on="item")
    assert 0.6 < auc(later["rate"], later["click"]) < auc(later["p_click"], later["click"]) - 0.1


def test_impossible_simulations_are_refused(tmp_path):
    with pytest.raises(UsageError, match="not over"):
        simulate(tmp_path, start=dt.date.today())
    with pytest.raises(UsageError, match="2 impressions a day"):
        simulate(tmp_path, impressions=3, days=7)
