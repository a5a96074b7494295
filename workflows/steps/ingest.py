"""Reads new and changed source files into the clean Delta tables."""

from ...features.times import NO_DAY
from ...pipeline.ingest.job import ingest
from ...pipeline.ingest.schema import LOGS
from ..step import StepContext, StepResult


def run(context: StepContext) -> StepResult:
    project = context.project
    result = ingest(project.folder, project.sources, project.spec(), context.date, context.progress)
    tables = result.tables
    accounts = tables.accounts()
    last_day = max(tables.days("impressions"), default=NO_DAY)
    summary = "no new files"
    if result.changed:
        rejected = sum(account.rejected for account in accounts.values())
        summary = (
            f"{result.rows_read:,} rows from {result.files_read:,} files; "
            f"{accounts['impressions'].kept:,} impressions and {rejected:,} rejected rows in all"
        )
    return StepResult(
        summary,
        rows=result.rows_read,
        skipped=not result.changed,
        outputs={
            "tables": tables.versions,
            "ingest": {name: account.model_dump(mode="json") for name, account in accounts.items()},
            "last_day": None if last_day == NO_DAY else last_day.isoformat(),
            "ends": {name: end for name in LOGS if (end := tables.end(name)) is not None},
        },
    )
