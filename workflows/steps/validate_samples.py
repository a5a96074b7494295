"""Checks built samples, and looks for label leaks, before anything trains on them."""

from ...pipeline.checks.built_samples import check_built_samples
from ...pipeline.samples.table import SampleTable
from ..step import StepContext, StepResult


def run(context: StepContext) -> StepResult:
    project = context.project
    version = context.outputs.get("samples")
    table = SampleTable.open(project.folder, project.spec(), version, context.date)
    results, known = check_built_samples(
        project.folder, table, project.checks, progress=context.progress
    )
    results.require_passed()
    return StepResult(results.summary, results.rows, skipped=known)
