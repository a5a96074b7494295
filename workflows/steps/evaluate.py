"""Measures the new version on its holdout, and a running canary on real label rates."""

from ...pipeline.training.canary import compare_canary
from ...pipeline.training.evaluation import evaluate, summary
from ..snapshots import samples_of, snapshot_of, version_of
from ..step import StepContext, StepResult


def run(context: StepContext) -> StepResult:
    snapshot, record = snapshot_of(context), version_of(context)
    worked = not record.metrics
    if worked:
        wanted = context.options.get("importance") is not False
        record = evaluate(snapshot, record, with_importance=wanted)
    if context.project.sources.impressions.version:
        worked |= compare_canary(snapshot, samples_of(context))
    task, measured = next(iter(record.metrics.items()))
    metrics = {name: each.model_dump(mode="json") for name, each in record.metrics.items()}
    outputs = {"version": record.version, "metrics": metrics}
    return StepResult(summary(task, measured), measured.rows, not worked, outputs)
