"""With `train.refit`, continues a version that passed the gate over its holdout."""

from ...features.errors import Refused
from ...pipeline.training.refit import refit_version
from ..snapshots import recipe_of, snapshot_of, version_of
from ..step import StepContext, StepResult


def run(context: StepContext) -> StepResult:
    if not context.project.train.refit:
        return StepResult(skipped=True)
    snapshot, record = snapshot_of(context), version_of(context)
    if not context.outputs.get("passed"):
        raise Refused(f"Version {record.version} has not passed the gate. Put `gate` before refit.")
    if record.refit:
        return StepResult(skipped=True)
    refit, made = refit_version(snapshot, recipe_of(context.project), record)
    if refit.verdict and not refit.verdict.passed:
        said = f"refit {refit.version} is not used, as {refit.verdict.reasons[0].rstrip('.')}"
        return StepResult(said, skipped=not made)
    said = f"refit on {refit.rows:,} holdout rows as version {refit.version}"
    return StepResult(said, refit.rows, skipped=not made, outputs={"version": refit.version})
