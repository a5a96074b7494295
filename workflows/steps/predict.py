"""Scores logged impressions. `with` takes `output`, and optionally `version`, `from` and `to`."""

import datetime as dt
from pathlib import Path

from ...features.errors import UsageError
from ...models.registry import Registry
from ...pipeline.parts import check_writable
from ...pipeline.training.predictions import write_predictions
from ..snapshots import snapshot_of
from ..step import StepContext, StepResult


def run(context: StepContext) -> StepResult:
    project, options = context.project, context.options
    output = project.directory / Path(str(options.get("output") or "scores.parquet")).expanduser()
    check_writable(output)
    version = options.get("version")
    record = Registry(project.folder).chosen(None if version is None else str(version))
    first, last = (_day(name, options.get(name)) for name in ("from", "to"))
    rows = write_predictions(snapshot_of(context), record, output, first, last, project.precision)
    said = f"{rows:,} rows scored by version {record.version}, in {output}"
    return StepResult(said, rows, outputs={"predictions": str(output)})


def _day(name: str, value: object) -> dt.date | None:
    try:
        return None if value is None else dt.date.fromisoformat(str(value))
    except ValueError:
        raise UsageError(f'{name}: "{value}" is not a day; write it like 2026-03-14.') from None
