"""Rankline for notebooks. Only `run` starts Ray; the rest works in the calling process."""

import datetime as dt
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ..models import bundle
from ..models.config import Precision
from ..models.model import Model
from ..models.registry import Registry
from ..models.storage import Folder
from ..pipeline.samples.readable import readable_rows, readable_schema
from ..pipeline.samples.table import SampleTable
from ..pipeline.tables import CleanTables
from ..pipeline.training.predictions import write_predictions
from ..pipeline.training.snapshot import Snapshot
from .lock import exclusive
from .project import Project, load_project
from .runner import run_workflow as run

__all__ = ["features", "load_bundle", "load_model", "load_project", "predict", "run", "samples"]

Day = dt.date | None


def samples(project: Project) -> SampleTable:
    """The samples of the ingested logs; `read` gives a unit in the form that a model scores."""
    with exclusive(project.folder):
        return _snapshot(project).samples(project.spec())


def features(project: Project, first: Day = None, last: Day = None) -> pa.Table:
    """The rows of `rankline features`, for the logs that a run has ingested."""
    rows = readable_rows(samples(project), _snapshot(project).tables, first, last)
    return pa.concat_tables([readable_schema(project.spec()).empty_table(), *rows])


def predict(
    project: Project, first: Day = None, last: Day = None, version: str | None = None
) -> pa.Table:
    """The rows of `rankline predict`, for the logs that a run has ingested."""
    record = Registry(project.folder).chosen(version)
    with exclusive(project.folder), tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "scores.parquet")
        write_predictions(_snapshot(project), record, output, first, last, project.precision)
        return pq.read_table(output)


def load_model(project: Project, version: str | None = None) -> Model:
    """A kept version, by default the champion."""
    registry = Registry(project.folder)
    return bundle.load_bundle(registry.bundle(registry.chosen(version).version), project.precision)


def load_bundle(path: Path | str, precision: Precision = "auto") -> Model:
    """A bundle in any folder or under `s3://`; it needs no project or workspace."""
    remote = str(path).startswith("s3://")
    return bundle.load_bundle(Folder(str(path if remote else Path(path).resolve())), precision)


def _snapshot(project: Project) -> Snapshot:
    return Snapshot(project.folder, CleanTables.open(project.folder))
