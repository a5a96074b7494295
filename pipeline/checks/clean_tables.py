"""The checks before samples are built: keys, ranges, rejected rows and volume."""

import datetime as dt
import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc

from ...features.config import IMPRESSION
from ...features.errors import UsageError
from ...features.progress import Progress, silent
from ...features.spec import FeatureSpec
from ...features.times import ALWAYS, NO_DAY
from ..ingest.ledger import FileAccount
from ..ingest.schema import Column, Reading
from ..samples.plan import power_of_two
from ..tables import CleanTables, hash_ranges
from ..tasks import TaskRunner, run_on_ray
from .config import ChecksConfig
from .measures import Limit, Measure
from .profiles import Profile, hours_of, total
from .results import Check, Results
from .scan import Part, digest
from .stage import StageRun, unknown_name
from .suites import Rule, between, own_rules, present
from .trends import FEWEST_ROWS, during, trends

_TOLERATED_REJECTS = 10
"""So many rejected rows pass the default limit in a file of any size."""
_MOST_ACTIONS = 1000
"""A column with more values than this holds no action names worth remembering."""


@dataclass(frozen=True)
class _Clean:
    tables: CleanTables
    name: str
    rules: Sequence[Rule]
    own: Sequence[Rule]

    @property
    def width(self) -> int:
        return 4 + sum(len(rule.columns) for rule in (*self.rules, *self.own))

    def digests(self) -> Mapping[dt.date, str]:
        days = {day: each.digest for day, each in self.tables.days(self.name).items()}
        # Users and items are not stored by day, so they are checked whole.
        return {NO_DAY: digest(days)} if self.tables.reading(self.name).versioned else days

    def parts(self, day: dt.date, most_rows: int) -> list[Part]:
        days, reading = self.tables.days(self.name), self.tables.reading(self.name)
        rows = sum(each.rows for each in days.values()) if reading.versioned else days[day].rows
        if reading.in_file_order:
            starts = range(0, rows, most_rows)
            return [
                Part(day, min(most_rows, rows - at), {"rows": (at, at + most_rows)})
                for at in starts
            ]
        count = power_of_two(rows / most_rows)
        return [Part(day, rows // count, {"users": each}) for each in hash_ranges(count)]

    def load(self, part: Part) -> tuple[pa.Table, pa.Table, Profile]:
        reading = self.tables.reading(self.name)
        own = {name: _column(reading, name) for rule in self.own for name in rule.columns}
        generated = [name for rule in self.rules for name in rule.columns]
        keys = [each.name for each in reading.columns if each.role and each.kind == "text"]
        names = [*generated, *keys, "time", *(each.name for each in own.values())]
        day = None if reading.versioned else part.day
        rows = self.tables.read(
            self.name, list(dict.fromkeys(names)), first_day=day, last_day=day, **part.where
        )
        profile = Profile(rows=len(rows))
        if reading.timed and not reading.versioned:
            profile = Profile(
                rows=len(rows),
                hours=hours_of(rows["time"].to_numpy(), reading.timezone),
                present={name: len(rows) - rows[name].null_count for name in keys},
                actions=_counted(rows["action"]) if "action" in keys else {},
            )
        # Of a key only its presence is checked, which spares turning its text into objects.
        checked = {
            name: pc.binary_length(rows[name]) if name in keys else rows[name] for name in generated
        }
        shown = {name: _as_written(rows, each) for name, each in own.items()}
        return pa.table(checked), pa.table(shown or {"time": rows["time"]}), profile


def check_tables(
    tables: CleanTables,
    spec: FeatureSpec,
    config: ChecksConfig,
    run: TaskRunner = run_on_ray,
    progress: Progress = silent,
) -> tuple[Results, bool]:
    """The results, which are also stored, and whether they were known already."""
    names = [name for name in ("impressions", "events", "users", "items") if tables.has(name)]
    _check_names(tables, names, spec, config)
    subjects = [
        _Clean(
            tables,
            name,
            tuple(_rules(tables.reading(name), spec, config)),
            own_rules(config.expect, name),
        )
        for name in names
    ]
    accounts = {name: tables.file_accounts(name) for name in names}
    stage = StageRun(tables.folder, "tables", subjects, config, run, (spec, accounts))
    if known := stage.known():
        return known, True
    profiles = stage.scan(progress)
    measures = [
        each for name in names for each in _rejects(tables.reading(name), accounts[name], config)
    ]
    shown = profiles["impressions"]
    measures += trends("impressions", shown, stage.config, spec)
    if events := profiles.get("events"):
        measures += trends("events", during(events, shown), stage.config, spec)
        measures += _action_names(total(events.values()).actions, spec, config)
    return stage.conclude(measures), False


def _counted(actions: pa.ChunkedArray) -> dict[str, int]:
    counts = pc.value_counts(actions.drop_null())
    if len(counts) > _MOST_ACTIONS:
        return {}
    return {each["values"]: each["counts"] for each in counts.to_pylist()}


def _action_names(
    logged: Mapping[str, int], spec: FeatureSpec, config: ChecksConfig
) -> Iterator[Measure]:
    """An action may be too rare to have happened yet, so only a look-alike shows a misspelling."""
    named = {label.action for label in spec.labels.values() if label.action}
    named |= {*spec.actions, *(action for each in spec.item_stats for action in each.actions)}
    others = {name.strip().casefold(): name for name in logged if name not in named}
    made = {IMPRESSION, *(name for name, label in spec.labels.items() if label.column)}
    for name in sorted(named - made - {*logged, *config.allow_absent}):
        plain = name.strip().casefold()
        # A prefix makes another action: unfollow, reorder.
        common = [
            other
            for other, written in others.items()
            if other == plain or (logged[written] >= FEWEST_ROWS and not other.endswith(plain))
        ]
        for other in difflib.get_close_matches(plain, common, n=1, cutoff=0.8):
            yield Measure(
                Limit("action name", "", low=1),
                "events",
                name,
                None,
                0,
                f'no row has this action, but {logged[others[other]]:,} have "{others[other]}".',
                f'Write "{others[other]}" in `labels` and `features`. If "{name}" is right and '
                f"has not happened yet, add `allow_absent: [{name}]` to `checks`.",
            )


def _rules(reading: Reading, spec: FeatureSpec, config: ChecksConfig) -> Iterator[Rule]:
    table = reading.table
    for column in reading.columns:
        if column.required and not (column.role == "user" and reading.anonymous):
            yield present(table, column.name)
        if column.kind != "number" or not column.wanted:
            continue
        check = Check(name="range", table=table, subject=column.source)
        if limits := config.ranges.get(column.source):
            remedy = f"If such values are right, widen checks.ranges.{column.source}."
            yield between(check, column.name, limits.min, limits.max, remedy)
        if table == "impressions" and column.source == spec.weight:
            yield between(check.model_copy(update={"name": "weights"}), column.name, 0, None)
        for name, label in spec.labels.items() if table == "impressions" else ():
            plain = label.at_least is None and label.among is None and not label.numeric
            if plain and label.column == column.source:
                yield Rule(
                    check.model_copy(update={"name": "label values", "limit": "0 or 1"}),
                    "expect_column_values_to_be_in_set",
                    {"column": column.name, "value_set": [0, 1]},
                    f"If other values are right, give labels.{name} `at_least`, `in` or `numeric`.",
                )
                break


def _rejects(
    reading: Reading, accounts: Sequence[FileAccount], config: ChecksConfig
) -> Iterator[Measure]:
    if config.max_rejected is None:
        return
    limit = Limit("rejected rows", "max_rejected", high=config.max_rejected)
    tolerated = 0 if "max_rejected" in config.model_fields_set else _TOLERATED_REJECTS
    counted = [
        each
        for each in accounts
        if not any(_matches(each.path, pattern) for pattern in config.accept_files)
    ]

    def measure(files: Sequence[FileAccount], place: str, remedy: str) -> Measure:
        read, rejected = sum(each.read for each in files), sum(each.rejected for each in files)
        reason = next(iter(max(files, key=lambda each: each.rejected).reasons), "")
        share = rejected / read if rejected > tolerated else 0.0
        detail = (
            f"{rejected:,} of {read:,} rows ({share:.1%}) of {place} were rejected, "
            f"most for: {reason}"
        )
        if (user := reading.column("user")) and reason == f'"{user.source}" is empty':
            remedy += f' To keep rows with no user, add `anonymous: [""]` to `{reading.key}`.'
        remedy = f"The table tables/rejects in the workspace has the rows. {remedy}"
        return Measure(limit, reading.table, "", None, share, detail, remedy)

    measures = [
        measure(
            [each],
            each.path,
            "Correct the file, or go on without those rows by adding "
            f'`accept_files: ["{"/".join(PurePosixPath(each.path).parts[-2:])}"]` to `checks`.',
        )
        for each in counted
    ]
    # Many small files can each stay under the tolerated count.
    if small := [each for each in counted if each.rejected <= tolerated]:
        measures.append(measure(small, "its files", "Correct them, or raise checks.max_rejected."))
    yield from measures


def _matches(path: str, pattern: str) -> bool:
    return bool(pattern) and (
        f"/{path}".endswith(f"/{pattern}") or PurePosixPath(path).match(pattern)
    )


def _column(reading: Reading, name: str) -> Column:
    """The clean column that the project file means by a source column's name, or by a role's."""
    wanted = [each for each in reading.columns if each.wanted]
    matches = [each for each in wanted if each.source == name]
    matches = sorted(matches, key=lambda each: each.kind != "number")
    if matches := matches or [each for each in wanted if each.role == name]:
        return matches[0]
    raise UsageError(
        f'checks.expect: {reading.table} does not keep the column "{name}". Choose from '
        f"{', '.join(dict.fromkeys(each.source for each in wanted))}, or add it to "
        f"{reading.key}.keep."
    )


def _as_written(rows: pa.Table, column: Column) -> pa.ChunkedArray:
    values = rows[column.name]
    if column.kind != "time":
        return values
    # A first snapshot's time stands for "always", and is no instant.
    return pc.if_else(pc.equal(values, ALWAYS), None, values).cast(pa.timestamp("ms", "UTC"))


def _check_names(
    tables: CleanTables, names: Sequence[str], spec: FeatureSpec, config: ChecksConfig
) -> None:
    for each in config.expect:
        if each.table not in (*names, "samples"):
            raise unknown_name("expect", each.table, "table", [*names, "samples"])
    for name in names:
        for rule in own_rules(config.expect, name):
            for column in rule.columns:
                _column(tables.reading(name), column)
    columns = [each for name in names for each in tables.reading(name).columns]
    numbers = [each.source for each in columns if each.kind == "number" and each.wanted]
    numbers += [each.name for each in spec.layout.user.numeric + spec.layout.candidate.numeric]
    for name in config.ranges:
        if name not in (*numbers, *spec.labels):
            raise unknown_name("ranges", name, "number", [*numbers, *spec.labels])
    for name in config.label_rates:
        if name not in spec.labels:
            raise unknown_name("label_rates", name, "label", spec.labels)
