"""Logs with a planted signal, and the daily steps from ingest to the gate run in this process."""

import datetime as dt
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from rankline.features.section import DAY_MS
from rankline.models.records import Version
from rankline.models.registry import Registry
from rankline.pipeline.ingest.job import ingest
from rankline.pipeline.samples.build import build_samples
from rankline.pipeline.tasks import run_here
from rankline.pipeline.training.snapshot import Compute
from rankline.workflows.project import Project, load_project
from rankline.workflows.step import StepContext, StepResult
from rankline.workflows.steps import evaluate, gate, refit, train
from tests.pipeline.raw_logs import day

ROWS = 1500
_APPEAL = np.random.default_rng(0).normal(0, 1.5, 30)

SETTINGS = {
    "sources": {"impressions": {"path": "logs", "user": "user", "item": "item", "time": "ts"}},
    "labels": {"click": {"column": "clicked"}},
    "features": {
        "context": {"categorical": ["page"], "numeric": ["noise"], "clock": False},
        "history": {"length": 4, "realtime": 4},
        "cross": [],
        "item_stats": [],
    },
    "model": {"name": "dnn", "size": "tiny"},
    "train": {"batch_size": 128, "learning_rate": 0.01},
    # Models this small differ by more than chance from one seed to the next.
    "gate": {"skew": False, "loss_margin": 0.03, "auc_margin": 0.01},
    "precision": "fp32",
}


def impressions(number: int, rows: int = ROWS, seed: int = 0) -> dict[str, np.ndarray]:
    """A click depends on the item and the page; `noise` says nothing."""
    random = np.random.default_rng([number, seed])
    item, page = random.integers(0, len(_APPEAL), rows), random.integers(0, 2, rows)
    chance = 1 / (1 + np.exp(1 - _APPEAL[item] - page))
    midnight = (day(number) - dt.date(1970, 1, 1)).days * DAY_MS
    return {
        "user": random.integers(0, 200, rows),
        "item": item,
        "ts": midnight + random.integers(1, DAY_MS, rows),
        "page": np.array(["home", "<search>"])[page],
        "noise": random.random(rows),
        "clicked": (random.random(rows) < chance).astype(np.int64),
        "seconds": 60 * chance + random.random(rows),
    }


@dataclass
class Shop:
    root: Path
    overrides: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.file.write_text(yaml.safe_dump(SETTINGS, sort_keys=False))

    @property
    def file(self) -> Path:
        return self.root / "rankline.yaml"

    @property
    def registry(self) -> Registry:
        return Registry(self.project().folder)

    def project(self, *overrides: str) -> Project:
        return load_project(self.file, [*self.overrides, *overrides])

    def write(self, name: object, columns: dict[str, np.ndarray], source: str = "logs") -> None:
        (self.root / source).mkdir(exist_ok=True)
        pq.write_table(pa.table(columns), self.root / source / f"{name}.parquet")

    def log(self, *numbers: int) -> "Shop":
        for number in numbers:
            self.write(number, impressions(number))
        return self

    def context(self, *overrides: str, date: dt.date | None = None, **options) -> StepContext:
        """What the train step is given."""
        project = self.project(*overrides)
        tables = ingest(project.folder, project.sources, project.spec(), date, run=run_here).tables
        table = build_samples(project.folder, project.spec(), tables, run=run_here)
        outputs = {"tables": tables.versions, "samples": table.version}
        return StepContext(project, date, {"importance": False, **options}, outputs)

    def steps(self, *overrides: str, steps=(train, evaluate, gate, refit), **options):
        context, results = self.context(*overrides, **options), list[StepResult]()
        for step in steps:
            results.append(step.run(context))
            context.outputs.update(results[-1].outputs)
        return context.outputs["version"], results

    def train(self, *overrides: str, **options) -> Version:
        return self.registry.get(self.steps(*overrides, steps=[train], **options)[0])

    def deploy(self, *overrides: str, **options) -> Version:
        version, _ = self.steps(*overrides, **options)
        self.registry.promote(version)
        return self.registry.get(version)

    def files(self) -> dict[Path, int]:
        paths = (self.root / "workspace" / "models").rglob("*")
        return {path: path.stat().st_mtime_ns for path in paths if path.is_file()}


@pytest.fixture
def shop(tmp_path, monkeypatch) -> Shop:
    monkeypatch.setattr(Compute, "on_ray", lambda config: Compute())
    return Shop(tmp_path)
