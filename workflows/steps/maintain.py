"""Drops logs past their retention, and deletes files that no table version in use holds."""

from ...features.section import DAY_MS, milliseconds
from ...features.times import NO_DAY
from ...models.registry import Registry
from ...pipeline.maintenance import expire, first_kept_day, vacuum
from ...pipeline.tables import CleanTables
from ..step import StepContext, StepResult


def run(context: StepContext) -> StepResult:
    project, expired = context.project, 0
    folder, spec = project.folder, project.spec()
    if retention := project.tables.retention:
        days = CleanTables.open(folder, date=context.date).days("impressions")
        # The newest day's features must not lose any of the past that they look back on.
        span = max(milliseconds(retention), spec.lookback, spec.stat_days * DAY_MS)
        expired = expire(folder, first_kept_day(max(days, default=NO_DAY), span))
    models = [version.data for version in Registry(folder).versions()]
    freed = vacuum(folder, spec.fingerprint(), models, milliseconds(project.tables.vacuum_after))
    done = [f"{expired:,} rows expired"] * bool(expired)
    done += [f"{freed / 1e6:,.1f} MB of old files deleted"] * bool(freed)
    return StepResult(", ".join(done), skipped=not done)
