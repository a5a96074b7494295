"""Brings a spec's sample table up to date with the clean tables."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ...features import packing
from ...features.errors import UsageError
from ...features.progress import Progress, silent
from ...features.spec import FeatureSpec
from ...features.times import NO_DAY
from ...models.storage import Folder
from ..delta import DataFile
from ..tables import CleanTables, payload
from ..tasks import TaskRunner, run_on_ray
from .bucket import Batch, build_bucket
from .plan import Plan
from .summaries import Summary, summaries, summarise, summary_folder
from .table import Day, Manifest, SampleTable, Unit, delta_table


def build_samples(
    folder: Folder,
    spec: FeatureSpec,
    tables: CleanTables,
    progress: Progress = silent,
    run: TaskRunner = run_on_ray,
) -> SampleTable:
    """Builds each day whose inputs have changed. The caller holds the workspace's lock.

    A day that comes out as it was keeps its files. Nothing shows until a commit, so a killed
    build leaves only files that a vacuum removes. Days after `tables.date` are left alone.
    """
    _check_tables(spec, tables)
    plan, table = Plan(tables, spec), delta_table(folder, spec)
    version = table.version()
    stored = Manifest.load(table, version).days
    inputs = {day: plan.inputs(day) for day in plan.days["impressions"]}
    stale = [day for day in inputs if day not in stored or stored[day].inputs != inputs[day]]
    days = {
        d: each for d, each in stored.items() if d in inputs or d > (tables.date or dt.date.max)
    }
    rebuilt = set(stored) - set(days)
    if version and not stale and not rebuilt:
        return SampleTable.open(folder, spec, version, tables.date)
    files = {file.path: file for file in table.files(version)} if version else {}

    def commit() -> int:
        held = sorted({unit.file for each in days.values() for unit in each.units})
        state = Manifest(days=days).model_dump_json().encode()
        return table.commit([files[path] for path in held], packing.SCHEMA, ["day"], state=state)

    known = list(summaries(plan, summary_folder(folder, spec)))
    done = 0
    for batch_days in plan.batches(stale):
        first = min(plan.sources(batch_days[0]))
        needed = tuple(each for each in known if first <= each.day <= batch_days[-1])
        report = _portion(progress, done / len(stale), (done + len(batch_days)) / len(stale))
        written = _build(Batch(plan, tuple(batch_days), needed, table), run, report)
        for day in batch_days:
            own = [(file, units) for file, units in written if units[0].day == day]
            made = Day(inputs[day], tuple(unit for _, units in own for unit in units))
            if day in days and days[day].digest == made.digest:
                days[day] = replace(days[day], inputs=made.inputs)
                for file, _ in own:
                    table.folder.delete(file.path)
            else:
                days[day] = made
                files |= {file.path: file for file, _ in own}
                rebuilt.add(day)
        version, done = commit(), done + len(batch_days)
    if not stale:
        version = commit()
    _drop_other_summaries(summary_folder(folder, spec), known, tables.date)
    opened = SampleTable.open(folder, spec, version, tables.date)
    return replace(opened, rebuilt=tuple(sorted(rebuilt)))


def _build(batch: Batch, run: TaskRunner, progress: Progress) -> list[tuple[DataFile, list[Unit]]]:
    plan, present = batch.plan, set(batch.summaries[0].folder.files())
    missing = [each for each in batch.summaries if not present.issuperset(each.files)]
    run(partial(summarise, plan.tables, plan.spec), missing, _portion(progress, 0, 0.2))
    results = run(partial(build_bucket, batch), plan.parts(batch.days), _portion(progress, 0.2, 1))
    return [each for result in results for each in result]


def _portion(progress: Progress, start: float, end: float) -> Progress:
    return lambda done, total, note="": progress(start + (end - start) * done / total, 1, note)


def _drop_other_summaries(folder: Folder, current: Sequence[Summary], date: dt.date | None) -> None:
    kept = {name for each in current for name in each.files}
    for name in folder.files():
        if name not in kept and name[: len(str(NO_DAY))] <= str(date or dt.date.max):
            folder.delete(name)


def _check_tables(spec: FeatureSpec, tables: CleanTables) -> None:
    """An older model's spec may ask for what the tables no longer have."""
    reading = tables.reading("impressions")
    if (reading.timezone, reading.timed) != (spec.timezone, spec.timed):
        raise UsageError(
            "This model was trained with another timezone or sources.impressions.time than the "
            "project has now. Put the setting back, or train a new model with `rankline run`."
        )
    for table in ("impressions", "events", "users", "items"):
        for column, kinds in spec.columns(table).items():
            names = [payload(kind, column) for kind in kinds]
            if not (tables.has(table) and all(map(tables.reading(table).column, names))):
                raise UsageError(
                    f'The {table} table has no column "{column}", which these features need. '
                    f"Name it in sources.{table}.keep and run `rankline run --until ingest`."
                )
