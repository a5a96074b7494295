"""A simulated project whose files a test can spoil, and whose checks run without Ray."""

from dataclasses import dataclass, field

import polars as pl

from rankline.features.simulator import Simulation
from rankline.pipeline.checks.built_samples import check_built_samples
from rankline.pipeline.checks.clean_tables import check_tables
from rankline.pipeline.ingest.job import ingest
from rankline.pipeline.samples.build import build_samples
from rankline.pipeline.tables import CleanTables
from rankline.pipeline.tasks import run_here
from rankline.workflows.project import load_project


def run_checks(project, date=None, run=run_here):
    """Raises `Refused` as a run would; returns the results of both stages."""
    spec = project.spec()
    ingest(project.folder, project.sources, spec, date=date, run=run_here)
    tables = CleanTables.open(project.folder, date=date)
    before, _ = check_tables(tables, spec, project.checks, run)
    before.require_passed()
    samples = build_samples(project.folder, spec, tables, run=run_here)
    after, _ = check_built_samples(project.folder, samples, project.checks, run)
    after.require_passed()
    return before, after


@dataclass
class Checked:
    simulation: Simulation
    tasks: list = field(default_factory=list)
    """What the last `check` gave to workers."""

    def path(self, name, day=None):
        stem = name if day is None else f"logs/{name}/{self.simulation.days[day]}"
        return self.simulation.directory / f"{stem}.parquet"

    def edit(self, name, change, day=None):
        change(pl.read_parquet(self.path(name, day))).write_parquet(self.path(name, day))

    def check(self, *overrides, date=None):
        def run(function, tasks, *rest):
            self.tasks += tasks
            return run_here(function, tasks, *rest)

        self.tasks = []
        return run_checks(load_project(self.simulation.project_file, overrides), date, run)
