"""Ingests every source, then commits: first each table, last the head that names their versions."""

import datetime as dt
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ...features.progress import Progress, silent
from ...features.spec import FeatureSpec
from ...features.times import ALWAYS, NO_DAY, day_end
from ...models.storage import Folder
from ..config import Sources
from ..tables import CleanTables
from ..tasks import TaskRunner, run_on_ray
from .commit import commit_ledgers
from .ledger import Head, Ledger
from .schema import plan_reading
from .target import Target
from .update import Update, update_table

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Ingested:
    tables: CleanTables
    changed: bool
    files_read: int
    """By this call."""
    rows_read: int


def ingest(
    workspace: Folder,
    sources: Sources,
    spec: FeatureSpec,
    date: dt.date | None = None,
    progress: Progress = silent,
    *,
    run: TaskRunner = run_on_ray,
    task_bytes: int = Target.task_bytes,
) -> Ingested:
    """Reads what is new, whatever its dates; `date` is the day that the run is for.

    If anything fails, the tables stay as they were.
    """
    head = Head.of(workspace)
    earlier = {**head.retired, **head.versions}
    horizon, effective = head.horizon, ALWAYS
    updates: dict[str, Update] = {}
    targets: dict[str, Target] = {}
    for index, (name, source) in enumerate(sources.named().items()):
        ledger = Ledger.of(workspace, name, earlier[name]) if name in earlier else None
        reading = plan_reading(name, source, spec, ledger.reading if ledger else None)
        target = targets[name] = Target(workspace, reading, task_bytes)
        shown = _showing(run, progress, name, index, len(sources.named()))
        updates[name] = update_table(
            target, ledger or Ledger(reading=reading), source.path, effective, shown
        )
        # Logs without time have no "later" for a change to wait for.
        if name == "impressions" and spec.timed:
            last = max(
                (day for each in updates[name].ledger.kept for day in each.days), default=NO_DAY
            )
            # No samples lie past the logs, so a mistyped date holds up no later run's changes.
            horizon = max(horizon or NO_DAY, min(date or last, last))
            effective = day_end(max(horizon, date or last), spec.timezone)

    ledgers: Mapping[str, Ledger] = {name: update.ledger for name, update in updates.items()}
    versions = commit_ledgers(workspace, head, ledgers, horizon).versions
    for name, update in updates.items():
        for path in update.scratch:
            targets[name].table.folder.delete(path)
    return Ingested(
        CleanTables.open(workspace, versions, date),
        versions != head.versions,
        sum(update.files_read for update in updates.values()),
        sum(update.rows_read for update in updates.values()),
    )


def _showing(run: TaskRunner, bar: Progress, name: str, index: int, count: int) -> TaskRunner:
    """A runner that moves one source's part of the bar: most for its longest list of tasks."""
    reached = 0.0

    def shown(
        function: Callable[[_Task], _Result], tasks: Sequence[_Task], progress: Progress = silent
    ) -> list[_Result]:
        nonlocal reached
        start, share = reached, (1 - reached) / 2 * bool(tasks)
        reached += share
        return run(
            function,
            tasks,
            lambda done, total, note="": bar(index + start + share * done / total, count, name),
        )

    return shown
