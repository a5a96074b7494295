"""The models of one comparison, each in a folder named for its settings and samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

from ...features.errors import RanklineError
from ...features.spec import FeatureSpec
from ...models.records import Record, Span
from ...models.storage import Folder
from ...models.training.reports import Summary
from ..samples.table import SampleTable
from .costs import Costs, measure_costs
from .holdout import Split
from .job import Fit
from .recipe import Recipe, digest
from .rows import Rows
from .scoring import Scorer, Scores, score_rows
from .snapshot import Snapshot


@dataclass(frozen=True)
class Scored:
    folder: Folder
    spec: FeatureSpec

    def read(self) -> Scores:
        return Scores.read(self.folder / "scores", self.spec)


class Finished(Record):
    """Written after a model's scores, so that comparing again repeats no work."""

    summary: Summary
    costs: Costs | None = None


class Arena:
    """Trains and scores what is not there yet, and keeps only the latest comparison."""

    def __init__(self, snapshot: Snapshot, tables: Mapping[str, SampleTable]) -> None:
        self.snapshot, self._tables = snapshot, tables
        self.folder = snapshot.workspace / "compare"
        self._used: set[str] = set()

    def table(self, recipe: Recipe) -> SampleTable:
        return self._tables[recipe.spec.fingerprint()]

    def train(
        self, recipes: Sequence[Recipe], split: Split, *, with_costs: bool = False
    ) -> list[tuple[Scored, Finished] | RanklineError]:
        """Models that want the same workers share one start of Ray Train."""
        snapshot, names = self.snapshot, [self._name(recipe, split) for recipe in recipes]
        self._used.update(names)
        fits = {
            name: Fit(recipe, Rows.of(self.table(recipe), split.training), self.folder / name)
            for name, recipe in zip(names, recipes, strict=True)
            if not Finished.load(self.folder / name, "finished.json")
        }
        failures: dict[Folder, RanklineError] = {}
        for _, alike in groupby(sorted(fits.values(), key=_workers), _workers):
            group = list(alike)
            results = snapshot.compute.fit(group, snapshot.workspace, snapshot.progress)
            for fit, result in zip(group, results, strict=True):
                if isinstance(result, RanklineError):
                    failures[fit.folder] = result
                    continue
                try:
                    self._finish(fit, result, split.holdout, with_costs)
                except (RanklineError, RuntimeError) as error:  # PyTorch raises the second.
                    cause = getattr(error, "cause", error)
                    failures[fit.folder] = RanklineError(f"Scoring failed: {cause}")
        outcomes: list[tuple[Scored, Finished] | RanklineError] = []
        for name, recipe in zip(names, recipes, strict=True):
            folder = self.folder / name
            finished = Finished.load(folder, "finished.json")
            outcomes.append(
                (Scored(folder, recipe.spec), finished) if finished else failures[folder]
            )
        return outcomes

    def drop_earlier(self) -> None:
        for name in set(self.folder.children()) - self._used - {"baseline"}:
            (self.folder / name).clear()

    def _finish(self, fit: Fit, summary: Summary, holdout: Span, with_costs: bool) -> None:
        compute, rows = self.snapshot.compute, Rows.of(fit.rows.table, holdout)
        title = f"scoring with {fit.recipe.model.name}"
        titled = replace(
            self.snapshot,
            progress=lambda done, total, note="": self.snapshot.progress(done, total, title),
        )
        scorer = Scorer(fit.folder / "bundle", fit.recipe.precision, compute.device)
        score_rows(titled, scorer, rows, fit.folder / "scores")
        costs = compute.call(partial(measure_costs, scorer, rows)) if with_costs else None
        fit.folder.write("finished.json", Finished(summary=summary, costs=costs).encode())

    def _name(self, recipe: Recipe, split: Split) -> str:
        stored = self.table(recipe).days()
        spans = [
            [span.positions, [[str(day), stored[day].digest] for day in span.days]]
            for span in (split.training, split.holdout)
        ]
        return digest(recipe.identity(), spans)


def _workers(fit: Fit) -> str:
    return fit.recipe.train.model_dump_json(include={"workers", "gpu", "cpus_per_worker"})
