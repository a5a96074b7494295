"""Checks the clean tables before samples are built from them."""

from ...pipeline.checks.clean_tables import check_tables
from ...pipeline.tables import CleanTables
from ..step import StepContext, StepResult


def run(context: StepContext) -> StepResult:
    project = context.project
    tables = CleanTables.open(project.folder, context.outputs.get("tables"), context.date)
    results, known = check_tables(tables, project.spec(), project.checks, progress=context.progress)
    results.require_passed()
    return StepResult(results.summary, results.rows, skipped=known)
