"""Sets aside the days on which a good champion falls to chance: their labels cannot be right."""

import datetime as dt
import math
from functools import partial

from ...models.records import QuarantinedDay, TaskMetrics
from ...models.registry import Registry
from ..samples.table import SampleTable
from .config import GateConfig
from .holdout import span_of
from .recipe import Recipe
from .rows import Rows
from .scoring import Scorer, Scores, score_columns
from .snapshot import Snapshot

_ROWS = 20_000
"""Scored for each day; enough to tell chance from an AUC of 0.55."""
_GOOD_LIFT = 0.05
_LEFT_OF_LIFT = 0.25
_SIGMAS = 3
_EXPECTED_RARE = 30


def screen(snapshot: Snapshot, table: SampleTable, config: GateConfig) -> None:
    """Has the champion score each day that is new or changed, and updates the quarantine."""
    registry = snapshot.registry
    champion, before = registry.champion(), registry.quarantine()
    if freed := before.days.keys() & config.release:
        registry.save_quarantine(before := before.without(*freed))
    if not (config.enabled and config.quarantine and champion and table.spec.timed):
        return
    recipe = Recipe.of(champion)
    usual = champion.metrics.get(next(iter(recipe.spec.labels)))
    # A run for an earlier date sees its last day's labels half known, and must change nothing.
    earlier = max(table.days(), default=dt.date.min) < max(champion.data.holdout.days)
    if earlier or usual is None or not is_good(usual):
        return
    if (own := snapshot.samples_like(table, champion)) is None:
        return
    digests = {day: stored.digest for day, stored in own.days().items() if stored.known[0]}
    judged = champion.data.training.days | before.cleared
    judged |= {day: found.digest for day, found in before.days.items()}
    spared = {*before.released, *config.release}
    days = [day for day in digests if judged.get(day) != digests[day] and day not in spared]
    # With nothing but the champion's own holdout to check, this is its day being run again.
    if all(champion.data.holdout.days.get(day) == digests[day] for day in days):
        return
    scorer = Scorer(registry.bundle(champion.version), recipe.precision, snapshot.compute.device)
    measured = snapshot.compute.score(partial(_measure, scorer, own), days, snapshot.progress)
    aside, cleared = dict(before.days), dict(before.cleared)
    for day, found in zip(days, measured, strict=True):
        aside.pop(day, None)
        cleared.pop(day, None)
        if reason := fallen(usual, found):
            said = f"version {champion.version} {reason}."
            aside[day] = QuarantinedDay(reason=said, digest=digests[day])
        else:
            cleared[day] = digests[day]
    update = {"days": dict(sorted(aside.items())), "cleared": cleared}
    registry.save_quarantine(before.model_copy(update=update))


def quarantined(registry: Registry, config: GateConfig) -> dict[dt.date, str]:
    """Each day that is kept out under these settings, with the reason."""
    if not (config.enabled and config.quarantine):
        return {}
    days = registry.quarantine().days
    return {day: found.reason for day, found in days.items() if day not in config.release}


def is_good(usual: TaskMetrics) -> bool:
    lift = (usual.auc or 0.5) - 0.5
    return lift >= max(_GOOD_LIFT, _SIGMAS * (usual.auc_error or 0.0))


def fallen(usual: TaskMetrics, found: TaskMetrics) -> str | None:
    """What shows that a day is at chance, or None if it is not or is too small to tell."""
    if usual.auc is None or usual.rate is None:
        return None
    if found.auc is None:
        rare = min(usual.rate, 1 - usual.rate) if usual.logloss is not None else 0.5
        alike = found.rows * rare >= _EXPECTED_RARE
        return f"finds one and the same label on all {found.rows:,} rows" if alike else None
    # A handful of rows can show no spread at all, so the error is at least that of pure chance.
    rate = found.rate if found.logloss is not None and found.rate is not None else 0.5
    error = max(found.auc_error or 0.0, (12 * found.rows * rate * (1 - rate)) ** -0.5)
    near_chance = found.auc - 0.5 < _LEFT_OF_LIFT * (usual.auc - 0.5)
    if near_chance and usual.auc - found.auc > _SIGMAS * math.hypot(error, usual.auc_error or 0.0):
        return f"has AUC {found.auc:.3f} there, against {usual.auc:.3f} on its own holdout"
    return None


def _measure(scorer: Scorer, table: SampleTable, day: dt.date) -> TaskMetrics:
    samples = Rows.of(table, span_of(table, [day])).draw(_ROWS)
    columns = score_columns(table.spec, samples, scorer.model().score(samples))
    return Scores(table.spec, columns).measure(next(iter(table.spec.labels)))
