import numpy as np
import polars as pl
import pytest
import yaml

from rankline.features.errors import Refused
from rankline.pipeline.checks.separation import binned, separation
from rankline.workflows.project import load_project
from tests.pipeline.checked import run_checks


def impressions(size, seed=0):
    random = np.random.default_rng(seed)
    affinity = random.normal(size=size)
    click = random.random(size) < 1 / (1 + np.exp(1 - 1.5 * affinity))
    long_view = click & (random.random(size) < 0.7)
    return pl.DataFrame(
        {
            "user": random.integers(max(size // 10, 2), size=size),
            "item": random.integers(50, size=size),
            "ts": 1_741_305_600_000 + random.integers(2 * 86_400_000, size=size),
            "row": np.arange(size),
            "affinity": affinity,
            "page": random.integers(4, size=size),
            "click": click.astype(int),
            "long_view": long_view.astype(int),
            "play_time": random.lognormal(7 + 3.5 * click, 0.8),
            "dwell": pl.Series(np.where(click, random.random(size), np.nan), nan_to_null=True),
            "trail": np.where(click, "list|detail", "list"),
        }
    )


def check(folder, rows, context, label="click", **more):
    folder.mkdir(exist_ok=True)
    rows.write_parquet(folder / "log.parquet")
    roles = {} if more.pop("flat", False) else {"user": "user", "item": "item", "time": "ts"}
    settings = {
        "sources": {"impressions": {"path": "log.parquet", **roles}, **more.pop("sources", {})},
        "labels": {"main": {"column": label}, **more.pop("labels", {})},
        "features": {"context": context, **more.pop("features", {})},
        **more,
    }
    (folder / "rankline.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    return run_checks(load_project(folder / "rankline.yaml"))[1]


@pytest.mark.parametrize(
    ("column", "context", "label"),
    [
        ("play_time", {"numeric": ["affinity", "play_time"]}, "click"),
        ("dwell", {"numeric": ["dwell"]}, "click"),
        ("trail", {"tags": {"trail": "|"}}, "click"),
        ("long_view", {"categorical": ["page", "long_view"]}, "click"),
        ("click", {"numeric": ["click"]}, "long_view"),
    ],
)
def test_an_outcome_used_as_a_feature_is_named(tmp_path, column, context, label):
    with pytest.raises(Refused, match=f'label leak: impressions, "{column}": it gives') as refusal:
        check(tmp_path, impressions(4000), context, label)
    assert str(refusal.value).count("label leak") == 1


def test_a_leak_in_a_flat_table_is_named(tmp_path):
    with pytest.raises(Refused, match='"play_time"'):
        check(tmp_path, impressions(1000), {"numeric": ["play_time"]}, flat=True)


def test_any_labels_own_column_is_a_leak_at_any_size(tmp_path):
    with pytest.raises(Refused, match='"long_view": it is the column of label "long"'):
        labels = {"long": {"column": "long_view"}}
        check(tmp_path, impressions(6), {"numeric": ["long_view"]}, labels=labels)


def test_a_leak_can_be_allowed_by_name(tmp_path):
    rows, context = impressions(2000), {"numeric": ["play_time", "dwell"]}
    with pytest.raises(Refused, match=r"allow_leak: \[dwell\]") as refusal:
        check(tmp_path, rows, context, checks={"allow_leak": ["play_time"]})
    assert "play_time" not in str(refusal.value)
    assert check(tmp_path, rows, context, checks={"allow_leak": ["play_time", "dwell"]}).passed


@pytest.mark.parametrize("size", [30, 200, 4000])
def test_ids_and_strong_honest_features_pass_even_with_repeated_rows(tmp_path, size):
    context = {"categorical": ["row", "page", "ts"], "numeric": ["affinity"]}
    assert check(tmp_path, pl.concat([impressions(size)] * 3), context).findings == ()


@pytest.mark.parametrize("item", ["item", "row"])
def test_an_item_column_leaks_only_if_the_id_does_not_explain_it(tmp_path, item):
    rows = impressions(2000).with_columns(item=item).with_columns(click=pl.col("item") % 2)
    rows.select("item", sold="click").unique().write_parquet(tmp_path / "items.parquet")
    more = {
        "sources": {"items": {"path": "items.parquet", "key": "item"}},
        "features": {"item": {"numeric": ["sold"]}},
    }
    if item == "item":
        assert check(tmp_path, rows, {}, **more).findings == ()
    else:
        with pytest.raises(Refused, match='label leak: items, "sold"'):
            check(tmp_path, rows, {}, **more)


@pytest.mark.parametrize(("items", "ids"), [(50, ["item"]), (10, [])], ids=["few rows", "no id"])
def test_a_category_that_decides_the_label_is_a_trait_of_its_items(tmp_path, items, ids):
    rows = impressions(100).with_columns(item=pl.col("row") % items, click=pl.col("row") % 2)
    rows.select("item", kind="click").unique().write_parquet(tmp_path / "items.parquet")
    more = {
        "sources": {"items": {"path": "items.parquet", "key": "item"}},
        "features": {"item": {"categorical": [*ids, "kind"]}},
    }
    assert check(tmp_path, rows, {}, **more).findings == ()


def test_a_train_only_position_may_rule_a_click_out(tmp_path):
    position = pl.col("row") % 10
    rows = impressions(10_000).with_columns(
        position=position, click=pl.col("click") * (position < 2)
    )
    assert check(tmp_path, rows, {"train_only": {"position": 0}}).findings == ()
    with pytest.raises(Refused, match='"position"'):
        check(tmp_path, rows, {"categorical": ["position"]})


@pytest.mark.parametrize("seed", range(5))
def test_the_auc_is_that_of_scoring_each_half_by_the_other(seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=600).astype(np.float32)
    positive, half = random.random(600) < 1 / (1 + np.exp(-2 * values)), random.random(600) < 0.5
    codes = binned(values, positive)
    others = [(codes == code) & (half != side) for code, side in zip(codes, half, strict=True)]
    scores = np.array([(positive[o].sum() + positive.mean()) / (o.sum() + 1) for o in others])
    wins = (np.sign(scores[positive, None] - scores[~positive]) + 1) / 2
    variance = wins.mean(1).var() / len(wins) + wins.mean(0).var() / len(wins.T)
    expected = wins.mean() - 2 * variance**0.5
    assert separation(codes, positive, half).auc == pytest.approx(expected)
