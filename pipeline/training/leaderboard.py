"""Trains several models on the same rows and ranks them. No version is made, no traffic moves."""

import datetime as dt
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...features.errors import RanklineError, UsageError
from ...models.records import Difference, Record, TaskMetrics
from .arena import Arena, Scored
from .costs import Costs
from .historical import score_historical
from .holdout import Split, describe
from .recipe import Recipe
from .rows import Rows
from .snapshot import Snapshot

BASELINE = "historical rate"


@dataclass(frozen=True)
class Trial:
    recipe: Recipe
    settings: tuple[str, ...] = ()
    """The searched values, as `key=value`."""


class Tried(Record):
    """One point of a search, on the main task and the days before the holdout."""

    settings: tuple[str, ...]
    metrics: TaskMetrics | None = None
    error: str | None = None


class Standing(Record):
    """One line of the leaderboard. The dictionaries go by task."""

    name: str
    settings: tuple[str, ...] = ()
    error: str | None = None
    metrics: dict[str, TaskMetrics] = {}
    against_best: dict[str, Difference] = {}
    against_baseline: dict[str, Difference] = {}
    costs: Costs | None = None
    impressions_per_second: float | None = None
    bundle: str | None = None
    search: tuple[Tried, ...] = ()


class Leaderboard(Record):
    training: str
    holdout: str
    searched_on: str | None = None
    standings: tuple[Standing, ...]
    """Lowest loss on the main task first."""


def compare(
    snapshot: Snapshot,
    base: Recipe,
    entries: Mapping[str, Sequence[Trial]],
    excluded: Collection[dt.date] = (),
) -> Leaderboard:
    """Of an entry with several trials, the best before the holdout is trained for the holdout."""
    recipes = [base, *(trial.recipe for trials in entries.values() for trial in trials)]
    if any(_rows_of(recipe) != _rows_of(base) for recipe in recipes):
        raise UsageError("Models are compared on the same rows. Vary neither labels nor holdout.")
    specs = {recipe.spec.fingerprint(): recipe.spec for recipe in recipes}
    arena = Arena(snapshot, {key: snapshot.samples(spec) for key, spec in specs.items()})
    table = arena.table(base)
    split = Split.of(table, base.train.holdout, excluded)
    searches = {name: trials for name, trials in entries.items() if len(trials) > 1}
    inner = split.inner(table, base.train.holdout) if searches else None
    tried = _search(arena, searches, inner) if inner else {}
    best = {name: int(np.argmin([_loss(each.metrics) for each in tried[name]])) for name in tried}
    chosen = {name: trials[best.get(name, 0)] for name, trials in entries.items()}
    baseline = Scored(arena.folder / "baseline", base.spec)
    training, holdout = Rows.of(table, split.training), Rows.of(table, split.holdout)
    score_historical(snapshot, training, holdout, baseline.folder / "scores")
    lines, scored = {BASELINE: Standing(name=BASELINE)}, {BASELINE: baseline}
    results = arena.train([trial.recipe for trial in chosen.values()], split, with_costs=True)
    for (name, trial), result in zip(chosen.items(), results, strict=True):
        line = Standing(name=name, settings=trial.settings, search=tuple(tried.get(name, ())))
        if isinstance(result, RanklineError):
            lines[name] = line.model_copy(update={"error": str(result)})
            continue
        scored[name], finished = result
        known = {
            "costs": finished.costs,
            "impressions_per_second": finished.summary.candidates_per_second,
            "bundle": str(scored[name].folder / "bundle"),
        }
        lines[name] = line.model_copy(update=known)
    arena.drop_earlier()
    return Leaderboard(
        training=describe(split.training),
        holdout=describe(split.holdout),
        searched_on=describe(inner.holdout) if inner else None,
        standings=_ranked(snapshot, lines, scored),
    )


def _search(
    arena: Arena, searches: Mapping[str, Sequence[Trial]], split: Split
) -> dict[str, list[Tried]]:
    trials = [(name, trial) for name in searches for trial in searches[name]]
    results = arena.train([trial.recipe for _, trial in trials], split)
    scored = [result[0] for result in results if not isinstance(result, RanklineError)]
    measured = iter(arena.snapshot.compute.run(_measure, scored))
    tried: dict[str, list[Tried]] = {name: [] for name in searches}
    for (name, trial), result in zip(trials, results, strict=True):
        if isinstance(result, RanklineError):
            tried[name].append(Tried(settings=trial.settings, error=str(result)))
        else:
            tried[name].append(Tried(settings=trial.settings, metrics=_main(next(measured))))
    return tried


def _ranked(
    snapshot: Snapshot, lines: Mapping[str, Standing], scored: Mapping[str, Scored]
) -> tuple[Standing, ...]:
    run = snapshot.compute.run
    metrics = dict(zip(scored, run(_measure, list(scored.values())), strict=True))
    order = sorted(scored, key=lambda name: _loss(_main(metrics[name])))
    pairs = [(scored[name], scored[rival]) for name in order for rival in (order[0], BASELINE)]
    differences = iter(run(_differences, pairs))
    standings = [
        lines[name].model_copy(
            update={
                "metrics": metrics[name],
                "against_best": next(differences),
                "against_baseline": next(differences),
            }
        )
        for name in order
    ]
    return (*standings, *(line for line in lines.values() if line.error))


def _measure(scored: Scored) -> dict[str, TaskMetrics]:
    return scored.read().metrics()


def _differences(pair: tuple[Scored, Scored]) -> dict[str, Difference]:
    ours, theirs = pair[0].read().paired(pair[1].read())
    return {
        task: ours.outcomes(task).difference(ours.predicted(task), theirs.predicted(task))
        for task in ours.spec.labels
    }


def _main(metrics: Mapping[str, TaskMetrics]) -> TaskMetrics:
    return next(iter(metrics.values()))


def _loss(measured: TaskMetrics | None) -> float:
    loss = measured.loss if measured else None
    return math.inf if loss is None or math.isnan(loss) else loss


def _rows_of(recipe: Recipe) -> tuple[object, ...]:
    labels = [
        (name, label.model_dump(exclude={"weight"})) for name, label in recipe.spec.labels.items()
    ]
    return labels, recipe.train.holdout, recipe.spec.timezone, recipe.spec.weight
