"""Refuses a version that is worse than the champion, cannot be measured, or serves with skew."""

from ...features.errors import Refused
from ...models.records import Verdict, Version
from ...pipeline.checks.results import skipped_days
from ...pipeline.training.evaluation import evaluate
from ...pipeline.training.gate import judge, standing_verdict
from ...pipeline.training.quarantine import quarantined
from ...pipeline.training.snapshot import Snapshot
from ...pipeline.training.tracking import log_version
from ..project import Project
from ..snapshots import samples_of, snapshot_of, version_of
from ..step import StepContext, StepResult
from ..terminal import errors


def run(context: StepContext) -> StepResult:
    project, snapshot, record = context.project, snapshot_of(context), version_of(context)
    _refuse_quarantined_day(context, snapshot, record)
    verdict = standing_verdict(snapshot, record, project.gate)
    skipped = verdict is not None
    if verdict is None:
        verdict = decide(project, snapshot, record)
    if not verdict.passed:
        raise Refused(refusal(record.version, verdict))
    outputs = {"version": record.version, "passed": True}
    return StepResult(acceptance(record.version, verdict), skipped=skipped, outputs=outputs)


def decide(project: Project, snapshot: Snapshot, record: Version) -> Verdict:
    """Judges a version and keeps the verdict with it."""
    if not record.metrics:
        record = evaluate(snapshot, record)

    def replay() -> str | None:
        from ..replay import replay_skew

        return replay_skew(project, record.version, snapshot.tables, snapshot.recorded(record))

    verdict = judge(snapshot, record, project.gate, replay)
    record = snapshot.registry.amend(record.version, verdict=verdict)
    if mlflow := project.registry.mlflow:
        try:
            log_version(mlflow, project.name, snapshot.registry, record)
        except Exception as error:
            # A tracking server that is down must not hold a good model back.
            errors.print(f"Could not log version {record.version} to MLflow: {error}")
    return verdict


def acceptance(version: str, verdict: Verdict) -> str:
    if verdict.reasons:
        return f"version {version} was refused, then promoted by hand"
    if not verdict.differences:
        return f"version {version} is unchecked: the gate is off"
    task, difference = next(iter(verdict.differences.items()))
    rival = f"version {verdict.baseline}" if verdict.baseline else "a constant"
    figures = (("loss", difference.loss), ("AUC", difference.auc))
    said = ", ".join(f"{name} {each.value:+.4f}" for name, each in figures if each)
    notes = "" if verdict.baseline else "".join(f". {note.rstrip('.')}" for note in verdict.notes)
    return f"version {version} passed against {rival} ({task} {said}){notes}"


def refusal(version: str, verdict: Verdict) -> str:
    reasons = "".join(f"\n  {reason}" for reason in verdict.reasons)
    stays = f"Version {verdict.champion} stays" if verdict.champion else "Nothing is deployed"
    return (
        f"The gate refused version {version}:{reasons}\n"
        f"{stays}. To serve it regardless, run `rankline promote {version}`."
    )


def _refuse_quarantined_day(context: StepContext, snapshot: Snapshot, record: Version) -> None:
    """A model of earlier days may be sound, but a run whose own day is bad must not look well."""
    project = context.project
    aside = quarantined(snapshot.registry, project.gate)
    days = samples_of(context).days() if aside else {}
    skipped = skipped_days(project.folder, project.checks)
    usable = (day for day in days if days[day].known[0] and day not in skipped)
    if (newest := max(usable, default=None)) not in aside:
        return
    reason = f"{newest} is quarantined: {aside[newest]}"
    if record.verdict is None:
        # With no limits named, it is judged afresh once the day is dealt with.
        champion = snapshot.registry.routing().champion
        verdict = Verdict(passed=False, reasons=(reason,), champion=champion)
        snapshot.registry.amend(record.version, verdict=verdict)
    raise Refused(
        f"{reason}\nThe day is kept out of training and holdout, and the champion stays. "
        f"Mend its logs, or if they are right, run `rankline release {newest}`."
    )
