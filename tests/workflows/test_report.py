import datetime as dt
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import polars as pl
import pytest

from rankline.features.errors import Refused, UsageError
from rankline.features.simulator import simulate
from rankline.models import records
from rankline.models.config import ModelConfig
from rankline.models.registry import Registry
from rankline.models.storage import Folder
from rankline.workflows.commands.report import report
from rankline.workflows.report.charts import BOTTOM, LEFT, RIGHT, TOP, chart
from rankline.workflows.report.page import render
from rankline.workflows.runs import Runs, StepRecord
from tests.models.synthetic import make_samples, make_spec, train_on
from tests.pipeline.checked import Checked

MARKUP = '"><img src=x onerror=alert(1)></svg><script>{{ 7 * 7 }}</script>'
DAYS = (dt.date(2025, 3, 6), dt.date(2025, 3, 7))


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += f" {text}"


def add_version(registry, version, auc, verdict):
    metrics = {MARKUP: records.TaskMetrics(rows=900, rate=0.2, auc=auc, logloss=0.45)}
    data = records.Data(tables={}, spec="", samples=1, holdout={"days": dict.fromkeys(DAYS, "")})
    keys = {"fingerprint": "", "lineage": "", "config": {}, "data": data, "verdict": verdict}
    registry.save(records.Version(version=version, model="dnn", metrics=metrics, **keys))
    curve = [{"rows": 100 * step, "loss": 1 / step} for step in range(1, 50)]
    registry.save_training(version, records.Training(curve=curve))
    evaluation = records.Evaluation(
        metrics=metrics,
        by_day=dict.fromkeys(DAYS, metrics),
        slices={MARKUP: {MARKUP: metrics, "empty": {MARKUP: records.TaskMetrics()}}},
        calibration={MARKUP: [{"rows": 9, "predicted": p, "observed": p} for p in (0.1, 0.4)]},
        importance=[{"feature": MARKUP, "loss": {"value": 0.0123, "low": 0, "high": 0.02}}],
    )
    registry.save_evaluation(version, evaluation)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Version 1 is the champion, and the gate has refused version 2."""
    folder = Folder(str(tmp_path_factory.mktemp("workspace")))
    registry, runs = Registry(folder), Runs(folder)
    add_version(registry, "1", 0.7412, records.Verdict(passed=True))
    add_version(registry, "2", 0.5033, records.Verdict(passed=False, reasons=["AUC fell."]))
    registry.promote("1")
    samples = make_samples(make_spec().layout, 60)
    train_on(samples, ModelConfig(name="dnn", size="tiny"), registry.bundle("2").local)
    run = runs.begin("daily", DAYS[-1])
    run.steps += [
        StepRecord("train", "done", 12.5, 4200, MARKUP, {"version": "2"}),
        StepRecord("gate", "refused", 0.5, summary="The gate refused version 2."),
    ]
    runs.save(run)
    return folder


def test_a_refused_version_is_shown_with_its_verdict(workspace):
    text = Page(render(workspace, "shop")).text
    for expected in (
        "Run refused Champion version 1",
        "train done 12.5 4,200",
        "Model: version 2",
        "AUC fell.",
        "0.5033",
        "0.7412",
        "+0.0123",
        "Training loss",
        "AUC by holdout day",
        "AUC by version",
        "item_id",
        "a random table has",
    ):
        assert expected in text


def test_a_version_whose_bundle_is_gone_still_has_its_page(workspace):
    assert "Model: version 1" in Page(render(workspace, "shop", "1")).text
    with pytest.raises(UsageError, match="kept versions are 1, 2"):
        render(workspace, "shop", "9")


def assert_inert(page):
    assert page.text.count(MARKUP) > 10
    assert not {tag for tag, _ in page.tags} & {"script", "img", "link", "iframe"}
    links = [each.get("href", "#") + each.get("src", "") for _, each in page.tags]
    assert all(re.fullmatch(r"#\w*", link) for link in links)


def test_names_from_logs_stay_text_and_nothing_is_fetched(workspace):
    html = render(workspace, MARKUP)
    assert_inert(Page(html))
    assert "url(" not in html and "http:" not in html and "https:" not in html


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_reads_the_page_the_same_way(workspace, tmp_path):
    (page := tmp_path / "report.html").write_text(render(workspace, MARKUP))
    flags = "headless dump-dom disable-gpu disable-quic no-first-run disable-sync"
    flags += " disable-background-networking disable-component-update"
    flags += " no-sandbox" if os.geteuid() == 0 else ""
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}"]
    shown = subprocess.run([*command, page.as_uri()], capture_output=True, text=True, timeout=120)
    assert_inert(Page(shown.stdout))
    assert sum(tag == "polyline" for tag, _ in Page(shown.stdout).tags) >= 8


def test_the_command_works_before_any_run_and_after_failed_checks(tmp_path):
    logs = Checked(simulate(tmp_path, impressions=600, days=3))
    file = logs.simulation.project_file
    report(output=tmp_path / "new/empty.html", file=file)
    assert "Nothing has run yet" in (tmp_path / "new/empty.html").read_text()

    lost = pl.when(pl.int_range(pl.len()) > 2).then("user_id")
    logs.edit("impressions", lambda rows: rows.with_columns(lost), day=1)
    with pytest.raises(Refused):
        logs.check("checks.ranges.price={max: 10}")
    report(file=file)
    text = Page((tmp_path / "workspace/report.html").read_text()).text
    for expected in (
        "No model has been trained yet",
        "impressions 3 600 597 3 0 3 rejected",
        "first snapshot holds for all earlier times",
        "range items price failed",
        "Rows by day",
    ):
        assert expected in text


@pytest.mark.parametrize(
    "values", [[0.0], [0.5, 0.5], [1e-9, 3e-9], [-4e12, 7], [0.7, None, float("nan"), 0.70001]]
)
def test_every_point_lies_inside_its_chart(values):
    (points,) = chart("", "", {"": list(enumerate(values))}).lines.values()
    assert all(LEFT <= x <= RIGHT and TOP <= y <= BOTTOM for x, y in points)
