"""What a workflow step is given and what it returns."""

import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..features.progress import Progress, silent
from .project import Project


@dataclass(frozen=True)
class StepResult:
    """A step that finds its work already done returns `skipped`, with the same `outputs`."""

    summary: str = ""
    """One line for the terminal."""
    rows: int | None = None
    skipped: bool = False
    outputs: Mapping[str, Any] = field(default_factory=dict)
    """JSON values kept with the run, for later steps, `status` and the report."""


@dataclass(frozen=True)
class StepContext:
    project: Project
    date: dt.date | None = None
    """The last day of logs that the run may see; None for all."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The step's `with` in the workflow file."""
    outputs: Mapping[str, Any] = field(default_factory=dict)
    """The outputs of every step that this one needs, directly or not, merged in order."""
    progress: Progress = silent
