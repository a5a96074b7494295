"""Brings one source's table up to date with its files. Nothing here commits."""

import datetime as dt
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from ...features.errors import RanklineError
from ...features.times import numbered_day
from ..delta import DataFile
from ..tables import hash_ranges
from ..tasks import TaskRunner
from .changes import Changes, find_changes
from .diagnosis import check_contents, no_files
from .layout import parts_for
from .ledger import Content, Ledger, Stored
from .listing import list_files
from .logs import grouped, merge_log
from .matching import Matching
from .rejects import plan_tidying, tidy
from .schema import PIECE_BITS
from .staging import Staged, restage, stage_piece
from .target import Target
from .versions import Versioning, conflict_reason, merge_versions


@dataclass(frozen=True)
class Update:
    ledger: Ledger
    files_read: int = 0
    rows_read: int = 0
    scratch: Sequence[str] = ()
    """Files in the table's folder that no version will hold."""


@dataclass
class _Draft:
    """The parts of the next ledger, as the tasks' results come in."""

    contents: dict[str, Content]
    files: list[Stored]
    rejects: list[DataFile]
    dropped: list[int]
    """The pieces whose rows go."""
    repeats: int = 0
    scratch: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.owners = {n: key for key, content in self.contents.items() for n in content.numbers}

    def paths(self) -> dict[int, str]:
        return {number: self.contents[key].path for number, key in self.owners.items()}

    def by_content(
        self, rows: Iterable[tuple[tuple[int, dt.date], int]]
    ) -> dict[str, Counter[dt.date]]:
        days: dict[str, Counter[dt.date]] = {}
        for (number, day), count in rows:
            days.setdefault(self.owners[number], Counter())[day] += count
        return days

    def change(self, key: str, **fields: object) -> None:
        self.contents[key] = self.contents[key].model_copy(update=fields)


def update_table(
    target: Target, ledger: Ledger, path: str, effective: int, run: TaskRunner
) -> Update:
    """`effective` is when changes to users or items take effect if they give no time."""
    reading = target.reading
    listing = list_files(path, ignored=target.workspace)
    if not listing.files and (path != ledger.path or not ledger.contents):
        raise no_files(reading, path)
    posted = (
        list_files(str(target.workspace / "posted" / reading.table)).files
        if reading.versioned
        else []
    )
    changes = find_changes(target, ledger, path, listing, posted, run)
    ledger_now = {
        "reading": reading,
        "path": path,
        "seen": changes.seen,
        "contents": changes.contents,
    }
    if not changes.pieces and not changes.dropped and reading == ledger.reading:
        updated = ledger.model_copy(update=ledger_now)
        if not ledger.contents:
            check_contents(target, updated, listing, True)
        return Update(updated)

    staged = run(partial(stage_piece, target), changes.pieces)
    draft = _Draft(dict(changes.contents), [], list(ledger.rejects), _numbers(changes.dropped))
    _count(draft, changes, staged)
    fresh = [stored for each in staged for stored in each.files]
    ledger_now |= {"contents": draft.contents, "rejects": draft.rejects}
    new_settings = reading != ledger.reading or not ledger.kept
    check_contents(target, ledger.model_copy(update=ledger_now), listing, new_settings)
    if reading.versioned:
        _merge_versions(target, ledger, draft, fresh, effective, run)
    else:
        _merge_log(target, ledger, draft, fresh, changes, run)

    rejects, stale = plan_tidying(draft.rejects, draft.dropped)
    rejects += [
        file for files in run(partial(tidy, target, draft.dropped), stale) for file in files
    ]
    paths = draft.paths()

    def place(stored: Stored) -> tuple[str, int]:
        if reading.in_file_order:
            return paths[stored.start >> PIECE_BITS], stored.start
        return stored.file.partition.get("day", ""), stored.file.bounds[reading.owner][0]

    files = sorted(draft.files, key=place)
    updated = Ledger(
        reading=reading,
        path=path,
        seen={name: each for name, each in changes.seen.items() if each.content in draft.contents},
        contents=draft.contents,
        pieces=ledger.pieces + len(changes.pieces),
        kept=tuple(stored for stored in files if stored.rejects is None),
        set_aside=tuple(stored for stored in files if stored.rejects is not None),
        rejects=tuple(rejects),
        repeats=draft.repeats,
    )
    account = updated.account()
    if account.read != account.kept + account.rejected:
        raise RanklineError(
            f"{reading.key}: {account.read:,} rows were read, but {account.kept:,} kept and "
            f"{account.rejected:,} rejected. Nothing was stored. This is a fault in Rankline."
        )
    used = {stored.file.path for stored in files}
    scratch = [*draft.scratch, *(each.file.path for each in fresh if each.file.path not in used)]
    files_read = len({task.piece.file.path for task in changes.pieces})
    return Update(updated, files_read, sum(each.read for each in staged), scratch)


def _numbers(contents: Iterable[Content]) -> list[int]:
    return [number for content in contents for number in content.numbers]


def _count(draft: _Draft, changes: Changes, staged: Sequence[Staged]) -> None:
    for task, result in zip(changes.pieces, staged, strict=True):
        key = draft.owners[task.number]
        content, days = draft.contents[key], draft.by_content(result.days.items())
        draft.change(
            key,
            read=content.read + result.read,
            days=dict(Counter(content.days) + days.get(key, Counter())),
            faults=dict(Counter(content.faults) + result.faults),
            columns=tuple(sorted(result.columns.union(content.columns))),
        )
        draft.rejects += result.rejects


def _merge_log(
    target: Target,
    ledger: Ledger,
    draft: _Draft,
    fresh: list[Stored],
    changes: Changes,
    run: TaskRunner,
) -> None:
    old = [*ledger.kept, *ledger.set_aside]
    gone = [draft.contents[key] for key in changes.vanished]
    emptied = {day for content in changes.dropped for day in content.days}
    if target.reading != ledger.reading:
        days = {day for content in gone for day in content.days}
        groups = [files for (day, _), files in grouped(old).items() if day in days]
        carried = run(partial(restage, target, _numbers(gone)), groups)
        fresh += [stored for each in carried for stored in each.files]
        counts = draft.by_content(pair for each in carried for pair in each.days.items())
        for key, rows in counts.items():
            draft.change(key, days=dict(rows))
        old, emptied = [], set()
    arrived = _numbers(draft.contents[key] for key in changes.arrived)
    matching = Matching((), draft.dropped, _numbers(gone), arrived)
    merged = merge_log(target, old, fresh, matching, emptied, draft.paths(), run)
    draft.files, draft.repeats, draft.scratch = merged.files, merged.repeats, merged.scratch
    for key, rows in draft.by_content(merged.moved.items()).items():
        content = draft.contents[key] = draft.contents[key].without(rows)
        if not content.days:
            # All its good rows are in another file now, and so are its bad ones.
            draft.dropped += draft.contents.pop(key).numbers
            draft.owners = {n: owner for n, owner in draft.owners.items() if owner != key}


def _merge_versions(
    target: Target,
    ledger: Ledger,
    draft: _Draft,
    fresh: list[Stored],
    effective: int,
    run: TaskRunner,
) -> None:
    first = not ledger.kept or target.reading.version_keys != ledger.reading.version_keys
    generations = {number: draft.contents[key].generation for number, key in draft.owners.items()}
    plan = Versioning(ledger.kept, fresh, effective, first, generations, draft.paths())
    parts = parts_for(sum(stored.memory for stored in [*ledger.kept, *fresh]), target.task_bytes)
    results = run(partial(merge_versions, target, plan), hash_ranges(parts))
    draft.files = [stored for result in results for stored in result.files]
    draft.repeats = sum(result.repeats for result in results)
    draft.rejects += [file for result in results for file in result.rejects]
    conflicts = (
        ((number, numbered_day(day)), count)
        for result in results
        for (number, day), count in result.conflicts.items()
    )
    for key, rows in draft.by_content(conflicts).items():
        content = draft.contents[key]
        faults: Mapping[str, int] = {**content.faults, conflict_reason(target): rows.total()}
        draft.change(key, days=content.without(rows).days, faults=faults)
