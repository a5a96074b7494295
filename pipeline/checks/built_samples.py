"""The checks after samples are built: ranges, label rates, join coverage, drift and leaks."""

import datetime as dt
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...features.arrays import Doubles, Floats, owners
from ...features.progress import Progress, silent
from ...features.samples import Samples
from ...features.spec import FeatureSpec
from ...features.times import NO_DAY
from ...models.storage import Folder
from ..samples.table import SampleTable, Unit
from ..tasks import TaskRunner, run_on_ray
from .config import ChecksConfig
from .leaks import Search, declared_leaks, find_leaks, leak_checks
from .measures import Limit, Measure
from .profiles import Profile, profile_samples, total
from .results import Check, Results
from .scan import Part
from .stage import StageRun, unknown_name
from .suites import Rule, between, own_rules
from .trends import FEWEST_ROWS, trends

_TABLE = "samples"
# Columns made for the checks, named so that they meet no feature.
_WEIGHT, _AGE, _LEAST = "(weight)", "(history age)", "(least counter)"
_FEWEST_TO_JUDGE = 1000
"""Fewer rows may well hold one class."""


@dataclass(frozen=True)
class _Built:
    table: SampleTable
    rules: Sequence[Rule]
    own: Sequence[Rule]
    name: str = _TABLE

    @property
    def width(self) -> int:
        return 4 + sum(len(rule.columns) for rule in (*self.rules, *self.own))

    def digests(self) -> Mapping[dt.date, str]:
        spec = self.table.spec.fingerprint()
        return {date: spec + day.digest for date, day in self.table.days().items() if day.units}

    def parts(self, day: dt.date, most_rows: int) -> list[Part]:
        groups: list[list[Unit]] = [[]]
        rows = [0]
        for unit in self.table.days()[day].units:
            if rows[-1] and rows[-1] + unit.candidates > most_rows:
                groups.append([])
                rows.append(0)
            groups[-1].append(unit)
            rows[-1] += unit.candidates
        return [Part(day, count, units) for count, units in zip(rows, groups, strict=True)]

    def load(self, part: Part) -> tuple[pa.Table, pa.Table, Profile]:
        spec, frames, profiles = self.table.spec, [], []
        names = {name: None for rule in (*self.rules, *self.own) for name in rule.columns}
        for unit in part.where:
            samples = self.table.read(unit)
            columns = _columns(spec, samples)
            # Great Expectations compares float32 values one at a time, in Python.
            frames.append(pa.table({name: columns[name].astype(np.float64) for name in names}))
            profiles.append(profile_samples(spec, samples))
        rows = pa.concat_tables(frames)
        return rows, rows, total(profiles)


def check_built_samples(
    workspace: Folder,
    table: SampleTable,
    config: ChecksConfig,
    run: TaskRunner = run_on_ray,
    progress: Progress = silent,
) -> tuple[Results, bool]:
    """The results, which are also stored, and whether they were known already."""
    spec = table.spec
    subject = _Built(table, tuple(_rules(spec, config)), own_rules(config.expect, _TABLE))
    for name in (name for rule in subject.own for name in rule.columns):
        if name not in (choices := _numbers(spec)):
            raise unknown_name("expect", name, "label or numeric feature", choices)
    stage = StageRun(workspace, "samples", [subject], config, run, spec)
    if known := stage.known():
        return known, True
    days, config = stage.scan(progress)[_TABLE], stage.config
    measures = [*_coverage(days, config), *_rates(days, spec, config)]
    measures += trends(_TABLE, days, config, spec)
    leaks = declared_leaks(spec, config.allow_leak)
    if checks := leak_checks(spec):
        named = {finding.check for finding in leaks}
        search = Search(table, config.allow_leak, config.skip_days)
        leaks += [each for each in run(find_leaks, [search])[0] if each.check not in named]
    return stage.conclude(measures, checks, leaks), False


def _numbers(spec: FeatureSpec) -> list[str]:
    features = spec.layout.user.numeric + spec.layout.candidate.numeric
    return [*spec.labels, *(feature.name for feature in features)]


def _columns(spec: FeatureSpec, samples: Samples) -> dict[str, Floats | Doubles]:
    owner, numeric = owners(samples.candidate_offsets), samples.candidate.numeric
    values = [*samples.labels.T, *samples.user.numeric[owner].T, *numeric.T]
    counters = numeric[:, len(spec.item.numeric) + len(spec.context.numeric) :]
    age, seeing = np.full(samples.candidates, np.nan), samples.visible > 0
    last_seen = (samples.history_offsets[owner] + samples.visible - 1)[seeing]
    age[seeing] = samples.time[seeing] - samples.history_time[last_seen]
    return {
        **dict(zip(_numbers(spec), values, strict=True)),
        _WEIGHT: samples.weight,
        _AGE: age,
        _LEAST: np.fmin.reduce(counters, axis=1, initial=0),
    }


def _rules(spec: FeatureSpec, config: ChecksConfig) -> Iterator[Rule]:
    def check(name: str, subject: str = "", limit: str = "") -> Check:
        return Check(name=name, table=_TABLE, subject=subject, limit=limit)

    yield between(check("weights"), _WEIGHT, 0, None)
    if spec.history_actions:
        limit = "all of it is before the request"
        yield between(check("history", limit=limit), _AGE, 1, None)
    if spec.cross or spec.item_stats:
        yield between(check("counters"), _LEAST, 0, None)
    for name, label in spec.labels.items():
        if not label.numeric:
            yield between(check("label values", name), name, 0, 1)
    # A source's own columns have been through their ranges already.
    read = {name for each in ("impressions", "users", "items") for name in spec.columns(each)}
    for name, limits in config.ranges.items():
        if name in _numbers(spec) and name not in read:
            remedy = f"If such values are right, widen checks.ranges.{name}."
            yield between(check("range", name), name, limits.min, limits.max, remedy)


def _coverage(days: Mapping[dt.date, Profile], config: ChecksConfig) -> Iterator[Measure]:
    rows = sum(day.rows for day in days.values())
    judged = rows >= (1 if "min_coverage" in config.model_fields_set else FEWEST_ROWS)
    if config.min_coverage is None or not judged:
        return
    limit = Limit("join coverage", "min_coverage", low=config.min_coverage)
    for source in dict.fromkeys(source for day in days.values() for source in day.joined):
        share = sum(day.joined[source] for day in days.values()) / rows
        yield Measure(
            limit,
            source,
            "",
            None,
            share,
            f"{share:.1%} of the impressions found a feature there",
            f"Check that sources.{source}.key holds the same ids as sources.impressions."
            f"{source[:-1]}, and that any sources.{source}.time is not later than the logs. "
            "If so few are meant to match, lower checks.min_coverage.",
        )


def _rates(
    days: Mapping[dt.date, Profile], spec: FeatureSpec, config: ChecksConfig
) -> Iterator[Measure]:
    main = next(iter(spec.labels))
    for name, label in spec.labels.items():
        counts = {date: day.labels[name] for date, day in days.items()}
        kept = [each for date, each in counts.items() if date not in config.skip_days]
        known, ones = sum(each.known for each in kept), sum(each.total for each in kept)
        if name == main and not label.numeric and known >= _FEWEST_TO_JUDGE:
            yield Measure(
                Limit("both classes", "", low=1),
                _TABLE,
                name,
                None,
                min(ones, known - ones),
                f"all {known:,} known labels are {int(ones > 0)}.",
                f"Check the column, or the action's name and window, in labels.{name}. "
                "For logs with positives only, write {negatives: 4}.",
            )
        if not (limits := config.label_rates.get(name)) or not known:
            continue
        limit = Limit("label rate", f"label_rates.{name}", limits.min, limits.max)
        remedy = f"If that rate is right, widen checks.label_rates.{name}."
        rates: dict[dt.date | None, float] = {None: ones / known}
        for date, each in counts.items():
            if each.known >= FEWEST_ROWS and date != NO_DAY:
                rates[date] = each.total / each.known
        for day, rate in rates.items():
            yield Measure(limit, _TABLE, name, day, rate, f"the mean is {rate:.4g}", remedy)
