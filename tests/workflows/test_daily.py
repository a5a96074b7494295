"""The demo's project, from raw files to a served model, through the command line."""

import datetime as dt
import shlex
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from rankline.pipeline.samples.evidence import actions_behind, find_impression
from rankline.pipeline.tables import CleanTables
from rankline.workflows import api

from .programs import edit, rankline, ranks, status
from .test_manual import ROOT, blocks, commands

STEPS = [
    "ingest",
    "validate",
    "samples",
    "train",
    "evaluate",
    "gate",
    "publish",
    "deploy",
    "report",
]
SETTINGS = ["--set=serve.detached=false", "--set=precision=fp32"]


@pytest.fixture(scope="module")
def demo(cluster, tmp_path_factory):
    home = tmp_path_factory.mktemp("user")
    (home / "models.py").write_text("raise RuntimeError('this is not Rankline')")
    output = rankline("demo", "shop", "--impressions=30000", *SETTINGS, cwd=home)
    edit(home / "shop/rankline.yaml", serve={"detached": False}, precision="fp32")
    return home / "shop", output


@pytest.fixture
def project(demo):
    return api.load_project(demo[0] / "rankline.yaml")


def test_the_demo_ranks_items_over_http_with_a_model_that_has_learnt(demo):
    directory, output = demo
    assert "POST http://127.0.0.1:" in output and "  1. " in output
    assert len(output.splitlines()) < 45
    state = status(directory)
    (version,) = state["versions"]
    assert state["champion"] == version["version"]
    assert version["model"] == "mtgr" and version["impressions_per_second"] > 0
    assert version["metrics"]["click"]["auc"] > 0.6
    assert state["runs"][0]["date"] == "2025-03-07"
    assert [(s["name"], s["state"]) for s in state["runs"][0]["steps"]] == [
        (name, "done") for name in STEPS
    ]
    assert "champion" in rankline("status", cwd=directory)


def test_a_finished_day_run_again_changes_nothing(demo):
    def stored():
        files = (path for path in (demo[0] / "workspace").rglob("*") if path.is_file())
        kept = (p for p in files if not {"runs", "store", "report.html", "lock"} & set(p.parts))
        return {path: hash(path.read_bytes()) for path in kept}

    before = stored()
    rankline("run", cwd=demo[0])
    assert stored() == before
    assert {step["state"] for step in status(demo[0])["runs"][-1]["steps"][:-1]} == {"skipped"}


def test_the_score_workflow_and_the_python_api_give_the_same_rows(demo, project, tmp_path):
    day = dt.date(2025, 3, 7)
    rankline("run", "score", f"--from={day}", "--param=output=last.parquet", cwd=demo[0])
    written, rows = pq.read_table(demo[0] / "last.parquet"), api.features(project, day)
    assert written["item"].equals(rows["item"]) and written["click"].equals(rows["click"])
    np.testing.assert_allclose(written["p_click"], api.predict(project, day)["p_click"], atol=1e-5)

    shutil.copytree(demo[0] / "workspace/models/versions/1/bundle", tmp_path / "moved")
    samples = api.samples(project)
    scores = api.load_bundle(tmp_path / "moved", "fp32").score(samples.read(samples.units(day)[0]))
    np.testing.assert_allclose(written["p_click"][: len(scores)], scores[:, 0], atol=1e-5)


def test_explain_finds_as_many_raw_actions_as_each_feature_counted(demo, project):
    samples, tables = api.samples(project), CleanTables.open(project.folder)
    rows = api.features(project, dt.date(2025, 3, 7))
    for row in rows.sort_by([("click_by_category_1h", "descending")]).slice(0, 3).to_pylist():
        ids = {name: row[name] for name in ("request", "item")}
        impression = find_impression(samples, tables, ids, (None, None))
        assert impression.values == row
        behind = actions_behind(impression, samples.spec, tables)
        assert behind.pop("history")["item"].to_pylist() == row["history"]
        assert {name: len(actions) for name, actions in behind.items()} == {
            n: row[n] for n in behind
        }
        assert row["click_by_category_1h"] and "item_click_7d" in behind
    shown = rankline("explain", "--request", row["request"], "--item", row["item"], cwd=demo[0])
    assert f"  item {row['history'][-1]}  user {row['user']}" in shown


def test_the_demo_does_not_write_over_a_project(tmp_path):
    (tmp_path / "rankline.yaml").write_text("mine")
    assert "new folder" in rankline("demo", tmp_path, expect=2)
    assert (tmp_path / "rankline.yaml").read_text() == "mine"


def test_the_manuals_commands_and_code_run_on_the_demo(demo, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo[0], tmp_path / "shop"))
    operations, project_file = (ROOT / f"docs/{page}.md" for page in ("operations", "project-file"))
    Path("workflows").mkdir()
    Path("workflows/nightly.yaml").write_text(blocks(operations, "yaml")[0])
    Path("steps.py").write_text(blocks(operations, "python")[0])
    output = ""
    for page in ("features", "operations", "project-file"):
        for line in commands(ROOT / f"docs/{page}.md"):
            output += follow(line)
    assert "oncall Version 1 serves 2025-03-07" in output
    names = {}
    exec(blocks(project_file, "python")[0], names)
    assert len(names["rows"]) == len(names["scores"]) >= len(names["probabilities"]) > 0


def follow(line):
    arguments = shlex.split(line.partition(" > ")[0], comments=True)[1:]
    if arguments[0] == "release":  # The demo has no bad day; `test_gate` releases one.
        return rankline(*arguments, expect=2)
    if arguments[0] != "serve":
        return rankline(*arguments)
    try:  # On the tests' cluster, the endpoint is detached.
        return rankline(*arguments) + ranks(8000)["version"]
    finally:
        rankline("serve", "--stop")


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/logs.md"])
def test_a_new_users_first_commands_run(demo, tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    for folder in ("data", "path/to/logs"):
        shutil.copytree(demo[0] / "logs", folder)
    try:
        assert all(map(follow, commands(ROOT / page)))
    finally:
        rankline("serve", "--stop")
    assert status(tmp_path)["champion"] == "1"


@pytest.mark.slow
@pytest.mark.parametrize("page", ["evaluation", "report", "serving"])
def test_the_manuals_longer_commands_run_on_the_demo(demo, tmp_path, monkeypatch, page):
    monkeypatch.chdir(shutil.copytree(demo[0], tmp_path / "shop"))
    edit(Path("rankline.yaml"), model={"size": "tiny"})
    Path("pairs.csv").write_text("user,item\nu1,s1\nu1,s2\n")
    outputs = list(map(follow, commands(ROOT / f"docs/{page}.md")))
    assert outputs and all(outputs)
