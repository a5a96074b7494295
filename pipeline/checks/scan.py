"""Runs the row suites on workers, over the days that have not been through them yet."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import pyarrow as pa

from ...features.progress import Progress
from ...features.times import NO_DAY
from ...models.records import Record
from ...models.storage import Folder
from ..samples import plan
from ..tasks import TaskRunner
from .profiles import Profile, total
from .results import Finding, Stage
from .suites import Breach, Rule, validate

TASK_VALUES = 16_000_000
"""Rows times columns in one task. Each worker spends seconds importing Great Expectations, so
small data stays in one task."""
_REVISION = 2
"""Raise it when profiles or generated rules change their meaning."""


@dataclass(frozen=True)
class Part:
    """A day, or a piece of one that is too large for a task."""

    day: dt.date
    rows: int
    where: Any = None


class Subject(Protocol):
    """A table as the checks see it."""

    @property
    def name(self) -> str: ...

    @property
    def rules(self) -> Sequence[Rule]:
        """The generated rules, each of which judges every row on its own."""

    @property
    def own(self) -> Sequence[Rule]:
        """The project's rules, which judge a part as a whole."""

    @property
    def width(self) -> int:
        """About how many values a row takes in memory."""

    def digests(self) -> Mapping[dt.date, str]: ...

    def parts(self, day: dt.date, most_rows: int) -> Sequence[Part]: ...

    def load(self, part: Part) -> tuple[pa.Table, pa.Table, Profile]:
        """The columns of `rules`, those of `own`, and the part's profile."""


class Scanned(Record):
    """One day of one table."""

    key: str = ""
    profile: Profile
    findings: tuple[Finding, ...] = ()


class _Memory(Record):
    tables: dict[str, dict[dt.date, Scanned]] = {}


@dataclass
class _Task:
    parts: list[tuple[Subject, Part]] = field(default_factory=list)
    values: int = 0


def digest(*things: object) -> str:
    return plan.digest(_REVISION, things)


def stored_profiles(workspace: Folder, stage: Stage) -> dict[str, dict[dt.date, Profile]]:
    """The days of each table that have been checked so far."""
    tables = _remembered(workspace, stage).tables
    return {name: {d: v.profile for d, v in days.items()} for name, days in tables.items()}


def _remembered(workspace: Folder, stage: Stage) -> _Memory:
    return _Memory.load(workspace / "checks", f"{stage}-days.json") or _Memory(tables={})


def scan(
    workspace: Folder,
    stage: Stage,
    subjects: Sequence[Subject],
    run: TaskRunner,
    progress: Progress,
) -> dict[str, dict[dt.date, Scanned]]:
    """Every visible day of each subject, oldest first."""
    memory = _remembered(workspace, stage)
    keys: dict[str, dict[dt.date, str]] = {}
    tasks = [_Task()]
    for subject in subjects:
        known = memory.tables.setdefault(subject.name, {})
        suite = digest(subject.rules, subject.own)
        keys[subject.name] = {d: digest(v, suite) for d, v in sorted(subject.digests().items())}
        for day, key in keys[subject.name].items():
            if day not in known or known[day].key != key:
                for part in subject.parts(day, TASK_VALUES // subject.width):
                    values = part.rows * subject.width
                    if tasks[-1].parts and tasks[-1].values + values > TASK_VALUES:
                        tasks.append(_Task())
                    tasks[-1].parts.append((subject, part))
                    tasks[-1].values += values

    if tasks[0].parts:
        pieces: dict[tuple[str, dt.date], list[Scanned]] = defaultdict(list)
        for task, outcomes in zip(tasks, run(check_rows, tasks, progress), strict=True):
            for (subject, part), outcome in zip(task.parts, outcomes, strict=True):
                pieces[subject.name, part.day].append(outcome)
        for (table, day), parts in pieces.items():
            findings = {each.check: each for part in parts for each in part.findings}
            memory.tables[table][day] = Scanned(
                key=keys[table][day],
                profile=total(part.profile for part in parts),
                findings=tuple(findings.values()),
            )
    days = {table: {day: memory.tables[table][day] for day in keys[table]} for table in keys}
    # Days after the last visible one are kept: they are only hidden from a run for an earlier date.
    for table, visible in days.items():
        last = max(visible, default=NO_DAY)
        memory.tables[table] = visible | {d: v for d, v in memory.tables[table].items() if d > last}
    (workspace / "checks").write(f"{stage}-days.json", memory.encode())
    return days


def check_rows(task: _Task) -> list[Scanned]:
    subjects = {subject.name: subject for subject, _ in task.parts}
    return [
        scanned
        for name, subject in subjects.items()
        for scanned in _checked(subject, [part for each, part in task.parts if each.name == name])
    ]


def _checked(subject: Subject, parts: Sequence[Part]) -> Iterator[Scanned]:
    loaded = [subject.load(part) for part in parts]
    # A validation has a fixed cost, so days go through together, and apart only to place a fault.
    together = validate(pa.concat_tables(rows for rows, _, _ in loaded), subject.rules)
    broken = [breach.rule for breach in together]
    for part, (rows, own_rows, profile) in zip(parts, loaded, strict=True):
        breaches = validate(rows, broken) + validate(own_rows, subject.own)
        yield Scanned(profile=profile, findings=tuple(_finding(each, part) for each in breaches))


def _finding(breach: Breach, part: Part) -> Finding:
    day = None if part.day == NO_DAY else part.day
    return Finding(
        check=breach.rule.check, detail=breach.detail, day=day, remedy=breach.rule.remedy
    )
