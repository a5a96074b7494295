"""Measures a version on its holdout, and stores the results with it."""

import datetime as dt
from collections import defaultdict
from functools import partial

import numpy as np

from ...features.errors import RanklineError
from ...features.spec import FeatureSpec
from ...models.records import Evaluation, Importance, Span, TaskMetrics, Version
from ...models.registry import Registry
from ...models.storage import Folder
from ..samples.vocabulary import context_texts
from ..tables import CleanTables
from .importance import importance, sample_size
from .recipe import Recipe
from .rows import Rows
from .scoring import Scorer, Scores, score_rows
from .slices import slices
from .snapshot import Snapshot

_SLICED_ROWS = 2_000_000
"""A larger holdout's slices are measured on a share of its users."""


def holdout_scores(registry: Registry, version: str) -> Folder:
    return registry.files(version) / "scores"


def evaluate(snapshot: Snapshot, record: Version, *, with_importance: bool = True) -> Version:
    """Returns the record with its metrics. The scores are kept for the gate."""
    registry, recipe, compute = snapshot.registry, Recipe.of(record), snapshot.compute
    rows = Rows.of(snapshot.recorded(record), record.data.holdout)
    scorer = Scorer(registry.bundle(record.version), recipe.precision, compute.device)
    folder = holdout_scores(registry, record.version)
    score_rows(snapshot, scorer, rows, folder)
    snapshot.progress(0, 0, "measuring")
    work = partial(_measure, folder, recipe.spec, snapshot.tables, record.data.holdout)
    evaluation = compute.call(work)
    if with_importance:
        snapshot.progress(0, 0, "shuffling features")
        ranked, count = compute.call(partial(_importance, scorer, rows), scoring=True)
        evaluation = evaluation.model_copy(update={"importance": ranked, "importance_rows": count})
    registry.save_evaluation(record.version, evaluation)
    return registry.amend(record.version, metrics=evaluation.metrics)


def summary(task: str, measured: TaskMetrics) -> str:
    """One task's figures on one line."""
    figures = {
        "AUC": measured.auc,
        "GAUC" if measured.gauc_by == "request" else "GAUC by user": measured.gauc,
        "log loss": measured.logloss,
        "RMSE": measured.rmse,
        "calibration": measured.calibration,
    }
    said = ", ".join(f"{name} {value:.4f}" for name, value in figures.items() if value is not None)
    return f"{task}: {said or 'no known label'}{' (sampled negatives)' if measured.sampled else ''}"


def _measure(folder: Folder, spec: FeatureSpec, tables: CleanTables, span: Span) -> Evaluation:
    scores = Scores.read(folder, spec)
    for task in spec.labels:
        if not np.isfinite(scores.predicted(task)).all():
            raise RanklineError(
                f'The model gives "{task}" scores that are not finite, so it cannot be used. '
                "Lower train.learning_rate, or set precision to fp32."
            )
    metrics = scores.metrics()
    by_day: dict[dt.date, dict[str, TaskMetrics]] = {}
    for day in span.days if spec.timed else ():
        rows = np.flatnonzero(scores.columns["day"] == day.toordinal())
        by_day[day] = metrics if len(rows) == len(scores) else scores.take(rows).metrics()
    curves = {
        task: scores.outcomes(task).calibration_curve(scores.predicted(task))
        for task in spec.labels
    }
    share = -(-len(scores) // _SLICED_ROWS)
    scores = scores.take(np.flatnonzero(scores.columns["user"] % share == 0))
    texts = partial(context_texts, tables, first_day=min(span.days), last_day=max(span.days))
    sliced: dict[str, dict[str, dict[str, TaskMetrics]]] = defaultdict(dict)
    for by, value, rows in slices(spec, scores.columns, texts):
        if len(rows):
            sliced[by][value] = scores.take(rows).metrics()
    return Evaluation(metrics=metrics, by_day=by_day, slices=sliced, calibration=curves)


def _importance(scorer: Scorer, rows: Rows) -> tuple[tuple[Importance, ...], int]:
    model = scorer.model()
    samples = rows.draw(sample_size(model, rows.candidates))
    return importance(model, samples), samples.candidates
