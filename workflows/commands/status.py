"""`rankline status`."""

import json
from dataclasses import asdict
from typing import Annotated, Any

import typer
from rich.table import Table

from ...models.records import Interval, Version
from ...models.registry import Registry
from ..project import load_project
from ..runs import RunRecord, Runs
from ..terminal import console
from .options import DEFAULT_FILE, Overrides, ProjectFile

_SHOWN = 10


def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print everything as JSON.")] = False,
    file: ProjectFile = DEFAULT_FILE,
    overrides: Overrides = None,
) -> None:
    """Show runs, steps, model versions and metrics."""
    workspace = load_project(file, overrides, check_model=False).folder
    registry, runs = Registry(workspace), Runs(workspace).all()
    if as_json:
        print(json.dumps(_everything(registry, runs), indent=1))
    elif not runs and not registry.versions():
        console.print(f"Nothing has run in {workspace}. Start with `rankline run`.")
    else:
        _print_runs(runs)
        _print_versions(registry)
        _print_traffic(registry)


def _everything(registry: Registry, runs: list[RunRecord]) -> dict[str, Any]:
    routing, rates = registry.routing(), registry.canary_rates()
    return {
        "champion": routing.champion,
        "rollback_target": routing.previous,
        "canary": routing.canary,
        "share": routing.share,
        "shadow": routing.shadow,
        "canary_rates": rates.model_dump(mode="json") if rates else None,
        "quarantined": {str(day): why.reason for day, why in registry.quarantine().days.items()},
        "versions": [version.model_dump(mode="json") for version in registry.versions()],
        "runs": [asdict(run) for run in runs],
    }


def _table(*columns: str) -> Table:
    return Table(*columns, box=None, pad_edge=False)


def _print_runs(runs: list[RunRecord]) -> None:
    table = _table("Run", "Workflow", "Date", "Started (UTC)", "State")
    for run in runs[-_SHOWN:]:
        started = run.started[:16].replace("T", " ")
        table.add_row(run.id.lstrip("0"), run.workflow, run.date or "", started, run.state)
    console.print(table, "")
    table = _table("Last run", "State", "Seconds", "Rows", "")
    for step in runs[-1].steps if runs else ():
        rows = "" if step.rows is None else f"{step.rows:,}"
        table.add_row(step.name, step.state, f"{step.seconds:.1f}", rows, step.summary)
    console.print(table, "")


def _print_versions(registry: Registry) -> None:
    routing, versions = registry.routing(), registry.versions()
    roles = {routing.shadow: "shadow", routing.canary: "canary", routing.champion: "champion"}
    table = _table("Version", "Model", "State", "Task", "AUC", "GAUC", "Loss", "Calibration")
    shown = [v for v in versions if v in versions[-_SHOWN:] or v.version in roles]
    for version in shown:
        head = [version.version, version.model, roles.get(version.version) or _verdict(version)]
        for task, measured in version.metrics.items():
            figures = (measured.auc, measured.gauc, measured.loss, measured.calibration)
            table.add_row(*head, task, *("-" if x is None else f"{x:.4f}" for x in figures))
            head = ["", "", ""]
        if not version.metrics:
            table.add_row(*head)
    console.print(table if shown else "No model yet.")
    measures = [measured for version in shown for measured in version.metrics.values()]
    if any(measured.gauc_by == "user" for measured in measures):
        console.print("GAUC is by user, as the logs name no request; do not choose models by it.")
    if any(measured.sampled for measured in measures):
        console.print("Negatives are sampled, so these figures are not those of real traffic.")


def _verdict(version: Version) -> str:
    if version.verdict is None:
        return "not gated"
    return "passed" if version.verdict.passed else "refused"


def _print_traffic(registry: Registry) -> None:
    routing = registry.routing()
    if routing.canary:
        console.print(f"Version {routing.canary} is the canary, with {routing.share:.1%} of users.")
    if routing.sequence:
        console.print(f"Last change, {routing.moved:%Y-%m-%d %H:%M} UTC: {routing.reason}")
    if rates := registry.canary_rates():
        table = _table(f"{rates.first_day} to {rates.last_day}", "Champion", "Canary", "Difference")
        for task, rate in rates.tasks.items():
            table.add_row(task, *map(_interval, (rate.champion, rate.canary, rate.difference)))
        console.print(table)
    for day, why in registry.quarantine().days.items():
        console.print(f"{day} is quarantined: {why.reason} Undo with `rankline release {day}`.")


def _interval(interval: Interval) -> str:
    return f"{interval.value:.4f} ({interval.low:.4f} to {interval.high:.4f})"
