"""Continues a version that passed the gate over its holdout."""

from functools import partial

from ...models.records import Span, Verdict, Version
from .recipe import Recipe, digest
from .rows import Rows
from .scoring import Scorer, Scores, score_columns
from .snapshot import Snapshot
from .versions import make_version
from .warm_start import Start

_CHECKED_ROWS = 10_000


def refit_version(snapshot: Snapshot, recipe: Recipe, passed: Version) -> tuple[Version, bool]:
    """The refit, and whether this call had to make it. A broken one has a refusal as verdict."""
    registry, fingerprint = snapshot.registry, digest(passed.version, passed.fingerprint, "refit")
    for record in registry.versions():
        if record.fingerprint == fingerprint:
            return record, False
    training, holdout = passed.data.training, passed.data.holdout
    both = Span(
        days=training.days | holdout.days,
        positions=holdout.positions and (0, holdout.positions[1]),
    )
    rows = Rows.of(snapshot.recorded(passed), holdout)
    start = Start(rows, f"from version {passed.version}, over its holdout", passed)
    data = passed.data.model_copy(update={"training": both})
    files = registry.training(passed.version).source_files
    record = make_version(snapshot, recipe, start, data, fingerprint, files)
    before, after = (
        Scorer(registry.bundle(each.version), recipe.precision, snapshot.compute.device)
        for each in (passed, record)
    )
    fault = snapshot.compute.call(partial(_fault, before, after, rows), scoring=True)
    # The parent may have been let through by hand; its refit then is too.
    verdict = (passed.verdict or Verdict(passed=True)).model_copy(update={"passed": True})
    if fault:
        verdict = Verdict(passed=False, reasons=(fault,))
    if evaluation := registry.evaluation(passed.version):
        registry.save_evaluation(record.version, evaluation)
    inherited = {"refit": True, "metrics": passed.metrics, "verdict": verdict}
    registry.save(record := record.model_copy(update=inherited))
    return record, True


def _fault(before: Scorer, after: Scorer, rows: Rows) -> str | None:
    """No unseen rows are left, but a model that is worse on those it has just learnt is broken."""
    samples, spec = rows.draw(_CHECKED_ROWS), rows.table.spec
    task = next(iter(spec.labels))
    old, new = (
        Scores(spec, score_columns(spec, samples, scorer.model().score(samples)))
        for scorer in (before, after)
    )
    rise = new.outcomes(task).difference(new.predicted(task), old.predicted(task)).loss
    if rise is None or rise.low <= 0:
        return None
    return f"its {task} loss on the rows that it has just learnt rose by {rise.value:.4f}."
