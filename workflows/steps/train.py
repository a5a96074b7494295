"""Trains the day's model, unless a version with these settings and samples exists."""

from ...features.errors import UsageError
from ...pipeline.training.gate import judged_tasks
from ...pipeline.training.holdout import describe
from ...pipeline.training.quarantine import screen
from ...pipeline.training.tracking import check_mlflow
from ...pipeline.training.versions import train_version
from ..snapshots import excluded_days, recipe_of, samples_of, snapshot_of
from ..step import StepContext, StepResult


def run(context: StepContext) -> StepResult:
    project, from_scratch = context.project, context.options.get("from_scratch") or False
    if not isinstance(from_scratch, bool):
        raise UsageError(f'from_scratch is "{from_scratch}". Give true or false.')
    snapshot, recipe, table = snapshot_of(context), recipe_of(project), samples_of(context)
    # Mistakes that later steps would find only after the training.
    judged_tasks(recipe.spec, project.gate)
    if project.registry.mlflow:
        check_mlflow()
    screen(snapshot, table, project.gate)
    excluded = excluded_days(project)
    record, made = train_version(snapshot, recipe, table, excluded, from_scratch=from_scratch)
    said = f"version {record.version} ({record.model})"
    if not made:
        said += " has learnt these samples"
    elif record.rows:
        said += f" {record.start}: {record.rows:,} rows at {record.impressions_per_second:,.0f}/s"
    else:
        said += f" {record.start}: no new row to learn"
    said += f"; holdout {describe(record.data.holdout)}"
    if aside := sorted(excluded & set(table.days())):
        said += f"; left out {', '.join(map(str, aside))}"
    return StepResult(said, record.rows, skipped=not made, outputs={"version": record.version})
