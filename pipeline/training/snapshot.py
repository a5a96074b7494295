"""The data that one run sees, and the means to work on it."""

import datetime as dt
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from ...features.errors import UsageError
from ...features.progress import Progress, silent
from ...features.spec import FeatureSpec
from ...models.records import Version
from ...models.registry import Registry
from ...models.storage import Folder
from ...models.training.config import TrainConfig
from ..samples.build import build_samples
from ..samples.table import SampleTable
from ..tables import CleanTables
from ..tasks import TaskRunner, run_here, run_on_ray
from .job import Fit, Result, fit_here, fit_on_ray
from .recipe import Recipe
from .resources import wants_gpu

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Compute:
    """Where work runs; by default in this process."""

    run: TaskRunner = run_here
    score: TaskRunner = run_here
    """For tasks that load a model onto `device`."""
    device: str = "cpu"
    fit: Callable[[Sequence[Fit], Folder, Progress], list[Result]] = fit_here

    @staticmethod
    def on_ray(config: TrainConfig) -> "Compute":
        if wants_gpu(config):
            return Compute(run_on_ray, partial(run_on_ray, gpus=1), "cuda", fit_on_ray)
        return Compute(run_on_ray, run_on_ray, "cpu", fit_on_ray)

    def call(self, function: Callable[[], _Value], *, scoring: bool = False) -> _Value:
        """Runs one task, so that the rows it reads stay off the driver."""
        return (self.score if scoring else self.run)(_call, [function])[0]


@dataclass(frozen=True)
class Snapshot:
    workspace: Folder
    tables: CleanTables
    date: dt.date | None = None
    compute: Compute = Compute()
    progress: Progress = silent

    @property
    def registry(self) -> Registry:
        return Registry(self.workspace)

    def samples(self, spec: FeatureSpec) -> SampleTable:
        """The samples of this run's logs under any model's settings; builds what is missing."""
        return build_samples(self.workspace, spec, self.tables, self.progress, run=self.compute.run)

    def samples_like(self, table: SampleTable, record: Version) -> SampleTable | None:
        """The same logs under a version's settings; None if the tables no longer allow those."""
        spec = Recipe.of(record).spec
        try:
            return table if spec.fingerprint() == table.spec.fingerprint() else self.samples(spec)
        except UsageError:
            return None

    def recorded(self, record: Version) -> SampleTable:
        """The samples exactly as they were when a version was trained."""
        spec, data = Recipe.of(record).spec, record.data
        return SampleTable.open(self.workspace, spec, data.samples, data.date)


def _call(function: Callable[[], _Value]) -> _Value:
    return function()
