"""The gate: a challenger against the champion, on the same rows, which neither has learnt."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...features.errors import UsageError
from ...features.spec import FeatureSpec
from ...models.records import Difference, Interval, TaskMetrics, Verdict, Version
from ...models.storage import Folder
from ..parts import scratch
from .config import GateConfig
from .evaluation import holdout_scores
from .holdout import describe
from .recipe import Recipe
from .rows import Rows
from .scoring import Scorer, Scores, score_rows
from .snapshot import Snapshot
from .warm_start import unseen


@dataclass(frozen=True)
class Contest:
    """One task's figures on the shared rows. Without `baseline`, the rival is a constant."""

    challenger: TaskMetrics
    baseline: TaskMetrics | None
    difference: Difference
    baseline_loss: float


@dataclass(frozen=True)
class _Rival:
    version: str
    rows: Rows
    """The holdout rows that it has not learnt, with its own features."""


def standing_verdict(snapshot: Snapshot, record: Version, config: GateConfig) -> Verdict | None:
    """The stored verdict, unless the limits changed or a pass was against another champion."""
    verdict, routing = record.verdict, snapshot.registry.routing()
    if verdict is None:
        return None
    refits = (each for each in snapshot.registry.versions() if each.refit)
    forms = {record.version, *(each.version for each in refits if each.parent == record.version)}
    if routing.champion in forms:
        # Also after `rankline promote` overruled a refusal: the decision has been made.
        return verdict.model_copy(update={"passed": True})
    if verdict.limits != config.fingerprint():
        return None
    settled = not forms.isdisjoint(routing.served) or verdict.champion == routing.champion
    return verdict if settled or not verdict.passed else None


def judge(
    snapshot: Snapshot, record: Version, config: GateConfig, replay: Callable[[], str | None]
) -> Verdict:
    """`replay` returns what differs between serving and offline, if anything does."""
    champion = snapshot.registry.routing().champion
    blank = Verdict(passed=True, champion=champion, limits=config.fingerprint())
    if not config.enabled:
        return blank.model_copy(update={"notes": ("The gate is off.",)})
    spec = Recipe.of(record).spec
    tasks = judged_tasks(spec, config)
    rival, notes = _baseline(snapshot, record, tasks[0])
    contests = _contests(snapshot, record, rival, tasks, config.confidence)
    reasons = [
        f"{task}: {reason}"
        for task in tasks
        for reason in objections(contests[task], config, main=task == tasks[0])
    ]
    if config.skew and not reasons:
        snapshot.progress(0, 0, "replaying requests")
        if problem := replay():
            reasons.append(f"Serving differs from offline: {problem}")
    return blank.model_copy(
        update={
            "passed": not reasons,
            "reasons": tuple(reasons),
            "notes": tuple(notes),
            "baseline": rival and rival.version,
            "differences": {task: contest.difference for task, contest in contests.items()},
        }
    )


def judged_tasks(spec: FeatureSpec, config: GateConfig) -> list[str]:
    """The main task first."""
    for task in config.tasks:
        if task not in spec.labels:
            labels = ", ".join(spec.labels)
            raise UsageError(f'gate.tasks names "{task}", but the labels are {labels}.')
    return list(dict.fromkeys([next(iter(spec.labels)), *config.tasks]))


def objections(contest: Contest, config: GateConfig, *, main: bool = True) -> Iterator[str]:
    """Each reason to refuse."""
    new, old, difference = contest.challenger, contest.baseline, contest.difference
    if new.auc is None or difference.loss is None or difference.auc is None:
        yield (
            f"it cannot be measured, as its {new.rows:,} holdout rows do not hold both outcomes. "
            "Check the label, or lengthen train.holdout."
        )
        return
    loss = "squared error" if new.logloss is None else "log loss"
    if main and config.min_auc is not None and new.auc < config.min_auc:
        yield f"AUC is {new.auc:.4f}, below gate.min_auc of {config.min_auc}."
    if old is None:
        if difference.loss.value >= 0:
            yield (
                f"{loss} is {contest.baseline_loss + difference.loss.value:.4f}, no better than a "
                f"constant's {contest.baseline_loss:.4f}. Add logs, features or epochs."
            )
        return
    shown = partial(_shown, confidence=config.confidence)
    if difference.loss.low > config.loss_margin * contest.baseline_loss:
        yield f"{loss} is worse than the champion's by {shown(difference.loss)}."
    if difference.auc.high < -config.auc_margin:
        yield f"AUC differs from the champion's by {shown(difference.auc)}."
    # GAUC by user punishes real-time features, so only GAUC by request counts.
    if new.gauc_by == "request" and difference.gauc and difference.gauc.high < -config.auc_margin:
        yield f"request GAUC differs from the champion's by {shown(difference.gauc)}."
    low, high = config.calibration
    if (
        new.calibration is not None
        and old.calibration is not None
        and not low <= new.calibration <= high
        and _distance(new.calibration) > _distance(old.calibration)
    ):
        yield (
            f"calibration is {new.calibration:.3f}, outside {low} to {high} and worse than "
            f"the champion's {old.calibration:.3f}."
        )


def contest(ours: Scores, theirs: Scores | None, task: str, confidence: float) -> Contest:
    """Both are judged by the challenger's labels. The constant is the best one for these rows."""
    if theirs is not None and not _same_task(ours.spec, theirs.spec, task):
        theirs = None
    if theirs is not None:
        ours, theirs = ours.paired(theirs)
    outcomes, measured = ours.outcomes(task), ours.measure(task)
    constant = np.full(len(ours), measured.rate or 0.0, np.float32)
    rival = constant if theirs is None else theirs.predicted(task)
    loss = outcomes.loss(rival)
    return Contest(
        measured,
        None if theirs is None else outcomes.measure(rival),
        outcomes.difference(ours.predicted(task), rival, confidence),
        0.0 if loss is None else loss.value,
    )


def _baseline(snapshot: Snapshot, record: Version, task: str) -> tuple[_Rival | None, list[str]]:
    """The version to beat, and what to say about that choice."""
    registry, holdout, table = snapshot.registry, record.data.holdout, snapshot.recorded(record)
    champion = registry.champion()
    if champion is None or champion.version == record.version:
        return None, []
    if not _same_task(table.spec, Recipe.of(champion).spec, task):
        return None, [f'The champion does not predict "{task}" in the same way.']
    if (theirs := snapshot.samples_like(table, champion)) is None:
        return None, ["The champion's features can no longer be built."]
    for rival in registry.ancestry(champion.version):
        span = unseen(snapshot, rival, table, holdout)
        # A refit that knows part of the holdout is days ahead of any challenger.
        if span.days and (span == holdout or not rival.refit):
            notes = [f"Compared on {describe(span)}."]
            if rival != champion:
                notes.append(f"Version {rival.version} stands in: the champion knows the holdout.")
            return _Rival(rival.version, Rows.of(theirs, span)), notes
    return None, ["The champion may have learnt all of the holdout."]


def _contests(
    snapshot: Snapshot, record: Version, rival: _Rival | None, tasks: list[str], confidence: float
) -> dict[str, Contest]:
    registry, recipe = snapshot.registry, Recipe.of(record)
    ours, theirs = (holdout_scores(registry, record.version), recipe.spec), None
    with scratch(snapshot.workspace, "gate") as folder:
        if rival:
            bundle = registry.bundle(rival.version)
            scorer = Scorer(bundle, recipe.precision, snapshot.compute.device)
            score_rows(snapshot, scorer, rival.rows, folder)
            theirs = folder, rival.rows.table.spec
        return snapshot.compute.call(partial(_compare, ours, theirs, tasks, confidence))


def _compare(
    ours: tuple[Folder, FeatureSpec],
    theirs: tuple[Folder, FeatureSpec] | None,
    tasks: list[str],
    confidence: float,
) -> dict[str, Contest]:
    new, old = Scores.read(*ours), None if theirs is None else Scores.read(*theirs)
    return {task: contest(new, old, task, confidence) for task in tasks}


def _same_task(ours: FeatureSpec, theirs: FeatureSpec, task: str) -> bool:
    """Whether the two models' outputs are on one scale, for the same rows."""
    new, old = ours.labels[task], theirs.labels.get(task)
    drawn = {max(label.negatives or 0 for label in spec.labels.values()) for spec in (ours, theirs)}
    return old is not None and new.numeric == old.numeric and len(drawn) == 1


def _distance(calibration: float) -> float:
    return abs(float(np.log(max(calibration, 1e-9))))


def _shown(interval: Interval, confidence: float) -> str:
    ends = f"{interval.low:+.4f} to {interval.high:+.4f}"
    return f"{interval.value:+.4f} ({confidence:.0%} interval {ends})"
