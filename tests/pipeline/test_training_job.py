import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest

from rankline.features.errors import UsageError
from rankline.models.bundle import load_bundle
from rankline.models.training.config import TrainConfig
from rankline.pipeline.training.holdout import Split
from rankline.pipeline.training.job import Fit, fit_on_ray
from rankline.pipeline.training.resources import Allotment, allot, reserve
from rankline.pipeline.training.rows import Rows
from rankline.workflows.snapshots import recipe_of, samples_of
from tests.pipeline.days import ROWS, Shop

MORTAL = '''
import os
from pathlib import Path

import torch.distributed

from rankline.models.architectures.dnn import DNN


class Mortal(DNN):
    """Notes each step of the second worker, which dies in its tenth."""

    def forward(self, inputs):
        if self.training and torch.distributed.get_rank() == 1:
            with Path({steps!r}).open("a") as steps:
                steps.write("x")
            if Path({steps!r}).stat().st_size == 10:
                os._exit(1)
        return super().forward(inputs)
'''


@pytest.mark.parametrize(
    ("settings", "gpu", "free", "expected"),
    [
        ({}, False, [{"CPU": 8}], Allotment(8, False)),
        ({"workers": 3}, False, [{"CPU": 4}, {"CPU": 3}], Allotment(2, False)),
        ({"workers": 2}, False, [{"CPU": 1}], Allotment(0.5, False)),
        ({"workers": 5}, False, [{"CPU": 2}], None),
        ({"workers": 2, "cpus_per_worker": 2}, False, [{"CPU": 3}, {"CPU": 1}], None),
        ({"workers": 2}, True, [{"CPU": 64}, {"CPU": 8, "GPU": 2}], Allotment(4, True)),
        ({"workers": 2}, True, [{"CPU": 8, "GPU": 1.5}], None),
    ],
)
def test_workers_share_what_is_free_on_each_node(settings, gpu, free, expected):
    assert allot(TrainConfig(**settings), gpu, free) == expected


def test_workers_that_do_not_fit_beside_a_replica_are_refused_and_not_left_waiting(cluster):
    import ray

    cpus = ray.available_resources()["CPU"]
    held = ray.util.placement_group([{"CPU": 0.5}])
    try:
        ray.get(held.ready(), timeout=60)
        with pytest.raises(UsageError, match=r"replicas or other jobs leave .* CPU free"):
            reserve(TrainConfig(workers=int(2 * cpus) + 1, wait="0s"))
    finally:
        ray.util.remove_placement_group(held)


def test_a_worker_killed_mid_epoch_is_replaced_and_no_sample_is_skipped_or_repeated(
    cluster, tmp_path
):
    steps = tmp_path / "steps"
    (tmp_path / "mortal.py").write_text(MORTAL.format(steps=str(steps)))
    shop = Shop(tmp_path, ["train.workers=2", "train.checkpoint_every=0s"]).log(0, 1, 2)
    context = shop.context()
    table, workspace = samples_of(context), context.project.folder
    split = Split.of(table, None)
    unbroken = Fit(recipe_of(context.project), Rows.of(table, split.training), workspace / "a")
    mortal = recipe_of(shop.project("model.name=Mortal", "model.file=mortal.py"))
    broken = replace(unbroken, recipe=mortal, folder=workspace / "b")
    notes = []

    summaries = fit_on_ray([unbroken, broken], workspace, lambda *said: notes.append(said[2]))

    assert [summary.candidates for summary in summaries] == [2 * ROWS, 2 * ROWS]
    # Only the step that the worker died in, and at most one before it, ran twice.
    assert summaries[1].steps > 12 and 1 <= steps.stat().st_size - summaries[1].steps <= 2
    samples = Rows.of(table, split.holdout).draw(ROWS)
    scores = [load_bundle(fit.folder / "bundle").score(samples) for fit in (unbroken, broken)]
    np.testing.assert_array_equal(*scores)
    assert any("loss" in note for note in notes)


@pytest.mark.slow
def test_the_commands_work_on_ray(cluster, tmp_path):
    shop = Shop(tmp_path).log(0, 1, 2)

    def rankline(*arguments):
        command = [sys.executable, "-m", "rankline.workflows", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return done.stdout

    rankline("run", "--until", "gate")
    assert "Version 2: from scratch" in rankline("retrain", "1")
    first, second = shop.registry.versions()
    assert second.metrics["click"].auc == pytest.approx(first.metrics["click"].auc, abs=1e-4)
    rankline("predict", "-o", "scores.parquet", "--version", "2")
    assert pq.read_metadata(tmp_path / "scores.parquet").num_rows == 3 * ROWS
    assert "historical rate" in rankline("compare", "dnn", "dlrm")
