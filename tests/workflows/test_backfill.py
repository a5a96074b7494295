"""`rankline run backfill`, with the steps up to training run in this process."""

from contextlib import nullcontext
from functools import partial

import pytest

from rankline.features.errors import UsageError
from rankline.pipeline.tasks import run_here
from rankline.workflows import runner
from rankline.workflows.commands import run as command
from rankline.workflows.runs import Runs
from rankline.workflows.steps import ingest, samples, validate, validate_samples
from tests.pipeline.days import day
from tests.pipeline.days import shop as shop


@pytest.fixture
def backfill(shop, monkeypatch):
    def without_ray(project):
        return nullcontext()

    for step, name in (
        (ingest, "ingest"),
        (validate, "check_tables"),
        (samples, "build_samples"),
        (validate_samples, "check_built_samples"),
    ):
        monkeypatch.setattr(step, name, partial(getattr(step, name), run=run_here))
    monkeypatch.setattr(command, "project_session", without_ray)
    monkeypatch.setattr(runner, "run_workflow", partial(runner.run_workflow, session=without_ray))
    return partial(command.run, "backfill", until="evaluate", file=shop.log(0, 1).file)


def test_days_too_early_to_train_on_are_ingested_and_passed_over(shop, backfill, capsys):
    backfill(first=day(-1), last=day(1))
    assert capsys.readouterr().out.count("passed over: too early to train") == 2
    runs = Runs(shop.project().folder).all()
    assert [run.state for run in runs] == ["done"] * 3
    assert runs[0].steps[0].state == "done"
    assert [run.steps[-1].state for run in runs] == ["skipped", "skipped", "done"]
    assert [list(each.data.holdout.days) for each in shop.registry.versions()] == [[day(1)]]


def test_a_backfill_that_never_gets_to_train_says_why(backfill):
    with pytest.raises(UsageError, match="no day to train on"):
        backfill(first=day(0), last=day(1), overrides=["train.holdout=2d"])
