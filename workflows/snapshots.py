"""Turns a project and a run's state into what training, evaluation and scoring work on."""

import datetime as dt
from collections.abc import Iterator
from contextlib import contextmanager

from ..features.errors import UsageError
from ..models.records import Version
from ..models.registry import Registry
from ..pipeline.checks.results import skipped_days
from ..pipeline.samples.table import SampleTable
from ..pipeline.tables import CleanTables
from ..pipeline.training.quarantine import quarantined
from ..pipeline.training.recipe import Recipe
from ..pipeline.training.snapshot import Compute, Snapshot
from .cluster import project_session
from .lock import exclusive
from .project import Project
from .readiness import check_sources
from .step import StepContext
from .terminal import progress_bar


def recipe_of(project: Project) -> Recipe:
    return Recipe(
        spec=project.spec(),
        model=project.model,
        train=project.train,
        precision=project.precision,
        source=project.model.source(project.directory),
    )


def snapshot_of(context: StepContext) -> Snapshot:
    project = context.project
    tables = CleanTables.open(project.folder, context.outputs.get("tables"), context.date)
    compute = Compute.on_ray(project.train)
    return Snapshot(project.folder, tables, context.date, compute, context.progress)


def samples_of(context: StepContext) -> SampleTable:
    project = context.project
    version = context.outputs.get("samples")
    return SampleTable.open(project.folder, project.spec(), version, context.date)


def version_of(context: StepContext) -> Version:
    """The version in the step's `with`, or else the one that an earlier step made."""
    version = context.options.get("version") or context.outputs.get("version")
    if version is None:
        raise UsageError("This step needs a model. Put `train` in its needs, or give it a version.")
    return Registry(context.project.folder).get(str(version))


def excluded_days(project: Project) -> set[dt.date]:
    """The days that neither training nor the holdout may use."""
    unchecked = skipped_days(project.folder, project.checks)
    return {*unchecked, *quarantined(Registry(project.folder), project.gate)}


@contextmanager
def ingested(project: Project, title: str, date: dt.date | None = None) -> Iterator[StepContext]:
    """For a command outside any workflow: the lock, Ray, a progress bar and up-to-date tables."""
    from .steps import ingest

    check_sources(project)
    with exclusive(project.folder), project_session(project), progress_bar(title) as progress:
        outputs = ingest.run(StepContext(project, date, progress=progress)).outputs
        yield StepContext(project, date, outputs=outputs, progress=progress)
