"""The rest of the contract: from raw logs, every architecture serves its offline scores."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from rankline.features.errors import UsageError
from rankline.features.simulator import simulate
from rankline.models.architectures.catalog import ARCHITECTURES
from rankline.workflows.commands.diagnose import diagnose
from tests.serving.shop import Shop, post, write_logs
from tests.workflows.programs import rankline, status

OWN_MODEL = Path(__file__).parents[2] / "examples/own_model"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    write_logs(folder := tmp_path_factory.mktemp("shop"))
    shop = Shop(folder)
    shop.ingest()
    shop.publish()
    return shop


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def assert_serves_the_offline_scores(shop, version):
    shop.registry.promote(version)
    offline = shop.predict(version)
    busy = {name: body for name, body in shop.requests().items() if body["user"] in ("busy", "7")}
    with shop.client() as client:
        # With ids, so that a second model's test does not add the same actions again.
        events = [action | {"id": str(n)} for n, action in enumerate(shop.actions())]
        post(client, "events", {"events": events})
        for name, body in list(busy.items())[:12]:
            answer = post(client, "rank", body)
            assert answer["version"] == version and len(answer["items"]) == 4
            for item in answer["items"]:
                served = list(item["scores"].values())
                np.testing.assert_allclose(served, offline[name, item["item"]], rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_http_gives_the_scores_of_predict(shop, name):
    assert_serves_the_offline_scores(shop, shop.but(f"model.name={name}").train())


def test_an_own_architecture_serves_after_its_file_is_gone(shop):
    file = shutil.copy(OWN_MODEL / "two_towers.py", shop.folder)
    version = shop.but("model.file=two_towers.py", "model.name=TwoTowers").train()
    Path(file).unlink()
    assert_serves_the_offline_scores(shop, version)


@pytest.mark.slow
def test_the_own_model_example_trains_on_two_ray_workers(cluster, tmp_path):
    for name in ("rankline.yaml", "two_towers.py"):
        shutil.copy(OWN_MODEL / name, tmp_path)
    simulate(tmp_path / "demo", impressions=20_000, days=4)
    rankline("run", "--until", "evaluate", "--set", "train.workers=2", cwd=tmp_path)
    (version,) = status(tmp_path)["versions"]
    assert version["model"] == "TwoTowers" and version["metrics"]["click"]["auc"] > 0.55


def test_diagnose_prints_key_fields_that_a_project_can_retrain_with(shop, capsys):
    full = shop.but("model.name=dcn_v2", "model.hcnet.key_fields=all")
    version, file = full.train(), shop.folder / "rankline.yaml"
    diagnose(version, as_json=True, file=file)
    found = json.loads(capsys.readouterr().out)
    assert {"item", "category"} <= {field["field"] for field in found["fields"]}
    assert "item" in found["pair_map"]["sources"]

    diagnose(version, key_fields=2, file=file)
    suggested = yaml.safe_load(capsys.readouterr().out.split("best:")[1])["hcnet"]["key_fields"]
    assert suggested == list(found["attention"])[:2]
    assert full.but(f"model.hcnet.key_fields={json.dumps(suggested)}").train() != version


def test_diagnose_without_a_model_says_how_to_get_one(tmp_path):
    write_logs(tmp_path)
    with pytest.raises(UsageError, match="rankline run"):
        diagnose(file=tmp_path / "rankline.yaml")
