"""Which version a run continues from, and which rows and labels are new to it."""

from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np

from ...features.arrays import Floats, Ints
from ...features.ids import combine
from ...models.records import Span, Version
from ..samples.table import SampleTable
from .holdout import Split
from .recipe import Recipe
from .rows import Part, Rows
from .snapshot import Snapshot


@dataclass(frozen=True)
class Start:
    rows: Rows
    """What there is to learn."""
    why: str
    parent: Version | None = None


def plan_start(snapshot: Snapshot, recipe: Recipe, table: SampleTable, split: Split) -> Start:
    """The champion, or its nearest ancestor that has not seen the holdout; else nothing."""
    everything = Rows.of(table, split.training)
    champion = snapshot.registry.champion()
    if champion is None:
        return Start(everything, "from scratch")
    if champion.lineage != recipe.lineage:
        same = champion.data.spec == recipe.spec.fingerprint()
        changed = "the model" if same else "the features or labels"
        return Start(everything, f"from scratch, as {changed} changed")
    for parent in snapshot.registry.ancestry(champion.version):
        if unseen(snapshot, parent, table, split.holdout) != split.holdout:
            continue
        rows = unlearnt(snapshot, parent, table, split.training)
        if not rows.candidates and Recipe.of(parent).identity() != recipe.identity():
            return Start(everything, "from scratch, as settings changed and no row is new")
        return Start(rows, f"from version {parent.version}", parent)
    return Start(everything, f"from scratch, as version {champion.version} may know the holdout")


def unseen(snapshot: Snapshot, record: Version, table: SampleTable, span: Span) -> Span:
    """The part of a span that lies after all that a version has learnt."""
    learnt = record.data.training
    if span.positions is None and learnt.positions is None:
        # An ancestor may have learnt a later day that has been set aside since.
        line = snapshot.registry.ancestry(record.version)
        last = max(max(each.data.training.days) for each in line)
        return Span(days={day: span.days[day] for day in span.days if day > last})
    if span.positions is None or learnt.positions is None:
        return Span()
    # Positions say nothing if rows were since added or removed before the last one learnt.
    end = learnt.positions[1]
    if end >= span.positions[1] or _key_at(table, end) != _key_at(snapshot.recorded(record), end):
        return Span()
    return Span(days=span.days, positions=(max(end, span.positions[0]), span.positions[1]))


def unlearnt(snapshot: Snapshot, parent: Version, table: SampleTable, span: Span) -> Rows:
    """The span's labels that were not known, with the same value, in the parent's training rows."""
    before = Rows.of(snapshot.recorded(parent), parent.data.training)
    now = Rows.of(table, span)
    # A unit that both hold whole has nothing new, and is not even read.
    same = _whole_units(before) & _whole_units(now)
    old, new = (
        {day: tuple(parts) for day, parts in groupby(changed, lambda part: part.unit.day)}
        for changed in (
            [part for part in rows.parts if not (part.whole and _identity(part) in same)]
            for rows in (before, now)
        )
    )
    days = [day for day in new if day in old]
    tasks = [(old[day], new[day]) for day in days]
    new |= zip(days, snapshot.compute.run(partial(_compare, before, now), tasks), strict=True)
    parts = (part for parts in new.values() for part in parts)
    return Rows(table, tuple(part for part in parts if part.candidates and any(part.unit.known)))


def _compare(
    before: Rows, now: Rows, task: tuple[tuple[Part, ...], tuple[Part, ...]]
) -> tuple[Part, ...]:
    old, new = task
    learnt = np.concatenate([_facts(*before.read_labels(part)).ravel() for part in old])
    learnt.sort()
    narrowed = []
    for part in new:
        keys, labels = now.read_labels(part)
        facts = _facts(keys, labels)
        found = learnt.take(np.searchsorted(learnt, facts), mode="clip") == facts
        narrowed.append(part.only(~found & ~np.isnan(labels)))
    return tuple(narrowed)


def _facts(keys: Ints, labels: Floats) -> Ints:
    """[rows, tasks] a hash of each row, task and value, so that a corrected label is a new one."""
    values = np.ascontiguousarray(labels).view(np.int32).astype(np.int64)
    return combine(combine(keys[:, None], np.arange(labels.shape[1])), values)


def _identity(part: Part) -> tuple[object, int]:
    return part.unit.day, part.unit.checksum


def _whole_units(rows: Rows) -> set[tuple[object, int]]:
    return {_identity(part) for part in rows.parts if part.whole}


def _key_at(table: SampleTable, count: int) -> list[int]:
    """The key of the last of the first `count` rows; empty if there are fewer."""
    span = Span(days=dict.fromkeys(table.days(), ""), positions=(count - 1, count))
    rows = Rows.of(table, span)
    return [int(rows.read_labels(part)[0][0]) for part in rows.parts]
