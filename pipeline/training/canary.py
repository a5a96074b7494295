"""Canary against champion on real label rates, where impressions log the serving version."""

import datetime as dt
import math
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...features.arrays import owners
from ...features.spec import FeatureSpec
from ...models.metrics import Outcomes, around
from ...models.records import CanaryRates, LabelRates
from ...models.storage import Folder
from ..parts import read_parts, scratch, write_parts
from ..samples.table import SampleTable
from .holdout import span_of
from .recipe import digest
from .rows import Part, Rows
from .snapshot import Snapshot

_DAYS = 14


def compare_canary(snapshot: Snapshot, table: SampleTable) -> bool:
    """Stores the rates of the last two weeks for `status`. Returns whether they changed."""
    registry = snapshot.registry
    routing, stored = registry.routing(), registry.canary_rates()
    champion, canary = routing.champion, routing.canary
    days = list(table.days())[-_DAYS:]
    if not (champion and canary and days and table.spec.timed) or table.spec.sampled:
        return False
    span = span_of(table, days)
    inputs = digest(span.model_dump(mode="json"))
    if stored and (stored.inputs == inputs or stored.last_day > days[-1]):
        return False
    rows = Rows.of(table, span)
    with scratch(snapshot.workspace, "canary") as folder:
        make = partial(_served, rows, champion, canary)
        write_parts(make, rows.tasks(), folder, snapshot.compute.run, snapshot.progress)
        found = snapshot.compute.call(partial(_rates, folder, table.spec))
    if found is None:
        return False
    first, last, tasks = found
    registry.save_canary_rates(
        CanaryRates(
            champion=champion,
            canary=canary,
            first_day=first,
            last_day=last,
            tasks=tasks,
            inputs=inputs,
        )
    )
    return True


def _served(rows: Rows, champion: str, canary: str, parts: tuple[Part, ...]) -> pa.Table:
    tables = []
    for part in parts:
        samples, versions = rows.read(part), rows.table.read_ids(part.unit)["version"]
        arm = pc.index_in(versions.cast(pa.string()), pa.array([champion, canary]))
        columns = {
            "arm": arm,
            "day": np.full(samples.candidates, part.unit.day.toordinal()),
            "time": samples.time,
            "user": samples.user_hash[owners(samples.candidate_offsets)],
            "weight": samples.weight,
            **{f"label:{place}": labels for place, labels in enumerate(samples.labels.T)},
        }
        tables.append(pa.table(columns).filter(arm.is_valid()))
    return pa.concat_tables(tables)


def _rates(
    folder: Folder, spec: FeatureSpec
) -> tuple[dt.date, dt.date, dict[str, LabelRates]] | None:
    table = pa.concat_tables(read_parts(folder))
    arm, day, time, users, weight = (
        table[name].to_numpy() for name in ("arm", "day", "time", "user", "weight")
    )
    if len(np.unique(arm)) < 2:
        return None
    # Only while both served: rates differ more from hour to hour than from model to model.
    start = max(time[arm == side].min() for side in (0, 1))
    end = min(time[arm == side].max() for side in (0, 1))
    together = (start <= time) & (time <= end)
    tasks = {}
    for place, task in enumerate(spec.labels):
        labels = table[f"label:{place}"].to_numpy()
        old, new = (
            Outcomes.of(labels, weight * (together & (arm == side)), users, users)
            for side in (0, 1)
        )
        if (before := old.rate()) and (after := new.rate()):
            error = math.hypot(old.error(before), new.error(after))
            tasks[task] = LabelRates(
                champion_rows=len(old),
                canary_rows=len(new),
                champion=old.interval(before),
                canary=new.interval(after),
                difference=around(after.value - before.value, error),
            )
    if not tasks:
        return None
    first, last = (dt.date.fromordinal(int(f(day[together]))) for f in (np.min, np.max))
    return first, last, tasks
