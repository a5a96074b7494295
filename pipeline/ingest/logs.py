"""Merges newly staged rows into a log's table, rewriting only the days that they touch."""

import datetime as dt
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from ..tables import Range, hash_ranges, read_range
from ..tasks import TaskRunner
from .layout import parts_for, write_sorted
from .ledger import REPEATED, Stored
from .matching import Matched, Matching, match
from .rejects import reject_stored
from .schema import PIECE_BITS
from .target import Target


@dataclass(frozen=True)
class Merged:
    files: list[Stored]
    """Both the kept rows and those set aside."""
    moved: Counter[tuple[int, dt.date]]
    repeats: int
    scratch: list[str]
    """Files in the table's folder that have done their job."""


@dataclass(frozen=True)
class _Merge:
    files: Sequence[Stored]
    users: Range | None
    verdicts: Sequence[tuple[str, int]]
    """Files of verdicts, each with a row group."""


def grouped(files: Iterable[Stored]) -> dict[tuple[dt.date, int], list[Stored]]:
    """The files that are rewritten together: a day's or, without time, those of a run of rows."""
    groups: dict[tuple[dt.date, int], list[Stored]] = {}
    for stored in files:
        groups.setdefault((next(iter(stored.days)), stored.start), []).append(stored)
    return groups


def merge_log(
    target: Target,
    old: Sequence[Stored],
    fresh: Sequence[Stored],
    matching: Matching,
    emptied: set[dt.date],
    paths: Mapping[int, str],
    run: TaskRunner,
) -> Merged:
    """`emptied` are the days of the dropped pieces, and `paths` names the file of each piece."""
    reading = target.reading
    if reading.in_file_order:
        dropped, emptied = set(matching.dropped), set()
        old = [stored for stored in old if stored.start >> PIECE_BITS not in dropped]
    groups, touched = grouped([*old, *fresh]), grouped(fresh)
    # Equal rows share a day, so only `unique` needs to look beyond the days that have new rows.
    searched = groups if reading.unique or reading.in_file_order else {}
    if not searched and matching.vanished:
        searched = {key: groups[key] for key in touched if len(groups[key]) > 1}
    matching = replace(matching, files=[stored for each in searched.values() for stored in each])
    if reading.unique and reading.timed and old:
        changed = [*fresh, *(stored for stored in old if next(iter(stored.days)) in emptied)]
        matching = replace(matching, changed=changed, files=matching.files if changed else ())
    matches = run(partial(match, target, matching), range(matching.task_count(target.task_bytes)))

    files, merges = [], []
    for key, group in groups.items():
        verdicts = _verdicts(group, matches)
        if verdicts or key[0] in emptied or (key in touched and len(group) > 1):
            parts = parts_for(sum(stored.memory for stored in group), target.task_bytes)
            ranges = [None] if reading.in_file_order else hash_ranges(parts)
            merges += [_Merge(group, users, verdicts) for users in ranges]
        else:
            files += group
    for written in run(partial(_merge, target, matching.dropped, paths), merges):
        files += written
    repeats = sum(stored.repeats for stored in files if stored.rejects is None)
    return Merged(
        files,
        sum((matched.moved for matched in matches), Counter()),
        sum(matched.repeats for matched in matches) if reading.in_file_order else repeats,
        [matched.verdicts for matched in matches if matched.verdicts],
    )


def _verdicts(group: Sequence[Stored], matches: Sequence[Matched]) -> list[tuple[str, int]]:
    return [
        (matched.verdicts, matched.groups[stored.file.path])
        for matched in matches
        for stored in group
        if matched.verdicts and stored.file.path in matched.groups
    ]


def _merge(
    target: Target, dropped: Sequence[int], paths: Mapping[int, str], task: _Merge
) -> list[Stored]:
    reading, parts, sides = target.reading, [], []
    by = "origin" if reading.in_file_order else reading.owner
    for stored in task.files:
        for part in read_range(target.holder(stored), stored.file, None, by, task.users):
            parts.append(part.cast(reading.stored))
            sides.append(np.full(len(part), stored.rejects is not None))
    if not parts:
        return []
    rows, aside = pa.concat_tables(parts), np.concatenate(sides)
    del parts
    origins = rows["origin"].to_numpy()
    stays = ~np.isin(origins >> PIECE_BITS, dropped)
    if task.verdicts:
        verdicts = pa.concat_tables(_read_verdicts(target, *each) for each in task.verdicts)
        judged, moved = verdicts["origin"].to_numpy(), verdicts["moved"].to_numpy()
        stays &= ~np.isin(origins, judged[moved])
        aside ^= np.isin(origins, judged[~moved])
    start, repeated = task.files[0].start, rows.filter(stays & aside)
    rows = rows.filter(stays & ~aside).combine_chunks()
    written = write_sorted(target.table, rows, reading, start)
    for stored in write_sorted(target.repeats, repeated, reading, start):
        (rejects,) = reject_stored(target, repeated, REPEATED, paths)
        written.append(stored.model_copy(update={"rejects": rejects}))
    return written


def _read_verdicts(target: Target, path: str, group: int) -> pa.Table:
    with target.table.open(path) as parquet:
        return parquet.read_row_group(group, use_threads=False)
