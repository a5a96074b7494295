"""Builds the samples of every day whose logs have changed."""

from ...pipeline.samples.build import build_samples
from ...pipeline.tables import CleanTables
from ..step import StepContext, StepResult


def run(context: StepContext) -> StepResult:
    project = context.project
    tables = CleanTables.open(project.folder, context.outputs.get("tables"), context.date)
    table = build_samples(project.folder, project.spec(), tables, context.progress)
    days = table.days()
    rows = sum(day.candidates for day in days.values())
    summary = f"{rows:,} rows in {sum(unit.samples for unit in table.units()):,} samples"
    if table.spec.timed:
        summary += f"; {len(table.rebuilt)} of {len(days)} days built"
    outputs = {"samples": table.version}
    return StepResult(summary, rows, skipped=not table.rebuilt, outputs=outputs)
