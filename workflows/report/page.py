"""Gathers what a workspace has recorded, and fills the page with it."""

import datetime as dt
import math
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import jinja2

from ...models.records import Evaluation, Routing, Version
from ...models.registry import Registry
from ...models.storage import Folder
from ...pipeline.checks.profiles import Profile
from ...pipeline.checks.results import Results
from ...pipeline.checks.scan import stored_profiles
from ...pipeline.ingest.ledger import Account, Head, Ledger
from ...pipeline.ingest.schema import LOGS, VERSIONED
from ..runs import RunRecord, Runs
from . import charts
from .charts import Chart, Point, chart
from .collapse import Collapse, collapse

NAME = "report.html"
_MOST_RUNS, _MOST_FINDINGS, _MOST_SPECTRA = 30, 200, 6
_CURVE_POINTS = 20


@dataclass(frozen=True)
class _Model:
    record: Version
    evaluation: Evaluation | None
    charts: list[Chart | None]
    collapse: Collapse
    spectra: list[Chart | None]


def render(workspace: Folder, name: str, version: str | None = None) -> str:
    """The page on the latest run and on a version: by default that run's, else the champion."""
    registry, runs = Registry(workspace), Runs(workspace).all()[-_MOST_RUNS:]
    run, versions, routing = runs[-1] if runs else None, registry.versions(), registry.routing()
    shown = registry.get(version) if version else _subject(registry, run, versions)
    return (
        _templates()
        .get_template("page.html")
        .render(
            name=name,
            run=run,
            outcome=_outcome(run) if run else None,
            problems=_problems(run) if run else [],
            earlier=runs[:-1],
            model=_model(registry, shown) if shown else None,
            task=next(iter(shown.metrics), "the main task") if shown else None,
            versions=versions,
            version_charts=_version_charts(versions),
            routing=routing,
            roles=_roles(routing),
            quarantine=registry.quarantine().days,
            accounts=_accounts(workspace),
            data_charts=_data_charts(workspace),
            checks={
                "Before samples are built": Results.stored(workspace, "tables"),
                "After samples are built": Results.stored(workspace, "samples"),
            },
        )
    )


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {
        name: getattr(charts, name) for name in ("LEFT", "RIGHT", "TOP", "BOTTOM")
    }
    templates.globals["MOST_FINDINGS"] = _MOST_FINDINGS
    templates.filters |= {
        "count": lambda value: "" if value is None else f"{value:,.0f}",
        "figure": _figure,
        "moment": lambda text: f"{dt.datetime.fromisoformat(text):%Y-%m-%d %H:%M %Z}",
    }
    return templates


def _figure(value: float | None, places: int = 4) -> str:
    return "\N{EN DASH}" if value is None else f"{value:.{places}f}"


def _subject(registry: Registry, run: RunRecord | None, versions: list[Version]) -> Version | None:
    named = [registry.find(step.outputs.get("version")) for step in run.steps] if run else []
    choices = [*reversed(named), registry.champion(), *versions[-1:]]
    return next(filter(None, choices), None)


def _outcome(run: RunRecord) -> str:
    """The report is a run's last step, so a run that has come as far as it is as good as over."""
    states = {step.state for step in run.steps}
    if run.state != "running":
        return run.state
    return next((state for state in ("failed", "refused") if state in states), "done")


def _problems(run: RunRecord) -> list[str]:
    problems = [step.summary for step in run.steps if step.state in ("failed", "refused")]
    return list(dict.fromkeys(filter(None, [*problems, run.error])))


def _roles(routing: Routing) -> dict[str | None, str]:
    return {
        routing.previous: "rollback target",
        routing.shadow: "shadow",
        routing.canary: f"canary, {routing.share:.0%}",
        routing.champion: "champion",
    }


def _accounts(workspace: Folder) -> dict[str, Account]:
    versions = Head.of(workspace).versions
    names = [name for name in (*LOGS, *VERSIONED) if name in versions]
    return {name: Ledger.of(workspace, name, versions[name]).account() for name in names}


def _model(registry: Registry, record: Version) -> _Model:
    measured = record.parent if record.refit and record.parent else record.version
    evaluation = registry.evaluation(measured)
    curve: list[Point] = [(point.rows, point.loss) for point in registry.training(measured).curve]
    drawn = [chart("Training loss", "impressions learnt", {"": _smoothed(curve)})]
    if evaluation:
        for task, bins in evaluation.calibration.items():
            points = [(each.predicted, each.observed) for each in bins]
            title = f"Calibration of {task}"
            drawn.append(
                chart(title, "predicted (across), observed (up)", {"": points}, diagonal=True)
            )
        if len(evaluation.by_day) > 1:
            aucs = {
                task: {day: tasks[task].auc for day, tasks in evaluation.by_day.items()}
                for task in evaluation.metrics
            }
            drawn.append(_by_day("AUC by holdout day", aucs))
    tables = collapse(registry, record.version)
    spectra = [
        chart(
            each.field,
            f"abundance {each.abundance:.1f}; a random table has {each.random_abundance:.1f}",
            {"": [(rank, value / each.spectrum[0]) for rank, value in enumerate(each.spectrum, 1)]},
            zero=True,
        )
        for each in tables.fields[:_MOST_SPECTRA]
        if any(each.spectrum)
    ]
    return _Model(record, evaluation, drawn, tables, spectra)


def _smoothed(curve: list[Point]) -> list[Point]:
    """Averages neighbouring points, since one batch's loss is mostly the luck of its users."""
    size = math.ceil(len(curve) / _CURVE_POINTS) or 1
    groups = [curve[start : start + size] for start in range(0, len(curve), size)]
    return [(group[-1][0], fmean(loss for _, loss in group)) for group in groups]


def _version_charts(versions: list[Version]) -> list[Chart | None]:
    measured = [each for each in versions if each.metrics]
    if len(measured) < 2:
        return []
    names = {float(place): each.version for place, each in enumerate(measured)}
    tasks = dict.fromkeys(task for each in measured for task in each.metrics)
    return [
        chart(
            f"{title} by version",
            "version",
            {
                task: [
                    (place, getattr(each.metrics[task], figure))
                    for place, each in enumerate(measured)
                    if task in each.metrics
                ]
                for task in tasks
            },
            names=names,
        )
        for title, figure in (
            ("AUC", "auc"),
            ("Log loss", "logloss"),
            ("Calibration", "calibration"),
        )
    ]


def _data_charts(workspace: Folder) -> list[Chart | None]:
    logs = stored_profiles(workspace, "tables")
    rows = {name: {day: each.rows for day, each in logs.get(name, {}).items()} for name in LOGS}
    days: dict[dt.date, Profile] = stored_profiles(workspace, "samples").get("samples", {})
    means: dict[str, dict[dt.date, Any]] = {}
    for day, profile in days.items():
        for name, counts in profile.labels.items():
            means.setdefault(name, {})[day] = counts.total / counts.known if counts.known else None
    return [
        _by_day("Rows by day", rows, zero=True),
        _by_day("Label means by day", means, zero=True),
    ]


def _by_day(title: str, series: dict[str, dict[dt.date, Any]], zero: bool = False) -> Chart | None:
    days = sorted({day for values in series.values() for day in values})
    if len(days) < 2:
        return None
    places = {day: float(place) for place, day in enumerate(days)}
    points = {
        name: sorted((places[day], value) for day, value in values.items())
        for name, values in series.items()
    }
    names = {place: f"{day:%m-%d}" for day, place in places.items()}
    return chart(title, "day", points, names=names, zero=zero)
