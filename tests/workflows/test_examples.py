"""Each example's project file, on made-up rows in its data set's format."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from rankline.models.registry import Registry
from rankline.workflows import api

EXAMPLES = Path(__file__).parents[2] / "examples"


def criteo(folder, random, rows=12_000):
    counts, values = random.poisson(3, (13, rows)), random.zipf(1.5, (26, rows))
    label = random.random(rows) < 1 / (1 + np.exp(2.5 - 0.3 * counts[0] - (values[0] == 1)))
    columns = [label.astype(int), *counts, *(np.char.mod("%08x", each % 2**32) for each in values)]
    table = pl.DataFrame({str(place): each for place, each in enumerate(columns)})
    gaps = pl.when(pl.int_range(rows) % 7 > 0).then(pl.col("3", "20"))
    table.with_columns(gaps).write_csv(folder / "train.txt", separator="\t", include_header=False)


def completejourney(folder, random, baskets=1500):
    basket, product = np.repeat(np.arange(baskets), 4), np.arange(300)
    household = basket % 40
    times = np.datetime64("2017-01-01T08:00", "ns") + basket * np.timedelta64(20, "m")
    bought = (household % 3 + 3 * random.zipf(1.4, len(basket))) % 310
    tables = {
        "transactions": {"household_id": household, "store_id": basket % 3, "basket_id": basket}
        | {"product_id": bought, "transaction_timestamp": times},
        "products": {"product_id": product}
        | dict.fromkeys(("department", "brand", "product_category"), product % 6),
        "demographics": {"household_id": np.arange(15)}
        | {name: ["a", "b", None] * 5 for name in ("age", "income", "household_size")},
    }
    for name, columns in tables.items():
        pl.DataFrame(columns).write_parquet(folder / f"{name}.parquet")


@pytest.mark.parametrize(("write", "task"), [(criteo, "click"), (completejourney, "buy")])
def test_an_example_runs_to_a_champion(cluster, tmp_path, write, task):
    shutil.copy(EXAMPLES / write.__name__ / "rankline.yaml", tmp_path)
    (tmp_path / "data").mkdir()
    write(tmp_path / "data", np.random.default_rng(0))
    project = api.load_project(tmp_path / "rankline.yaml", ["serve.detached=false"])
    api.run(project)
    metrics = Registry(project.folder).champion().metrics[task]
    assert metrics.auc > 0.6
    assert metrics.sampled == (task == "buy")


@pytest.mark.parametrize(
    "path", sorted(EXAMPLES.glob("*/rankline.yaml")), ids=lambda p: p.parent.name
)
def test_every_example_is_a_valid_project(path):
    assert api.load_project(path).spec().layout.tasks
