"""`rankline run`."""

import datetime as dt
from typing import Annotated

import typer

from ...features.errors import Refused, UsageError
from ..cluster import project_session
from ..project import load_project
from ..terminal import console, errors
from ..workflow import Workflow
from ..yaml_file import parse_assignment
from .options import DEFAULT_FILE, Date, FirstDay, LastDay, Overrides, ProjectFile


def run(
    workflow: Annotated[
        str, typer.Argument(help="daily, backfill, full-retrain, score, or your own.")
    ] = "daily",
    date: Date = None,
    until: Annotated[str | None, typer.Option(metavar="STEP", help="Stop after STEP.")] = None,
    first: FirstDay = None,
    last: LastDay = None,
    param: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Set a workflow's parameter.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the steps only.")] = False,
    file: ProjectFile = DEFAULT_FILE,
    overrides: Overrides = None,
) -> None:
    """Run a workflow; by default `daily`, from the logs to a deployed model."""
    from ..runner import plan, run_workflow

    project = load_project(file, overrides)
    params = dict(parse_assignment(assignment, "--param") for assignment in param or ())
    planned = plan(project, workflow, until, params)
    days = _days(first, last or date) if planned.each_day else []
    for name, day in () if days else (("from", first), ("to", last)):
        if day and name not in planned.params:
            raise UsageError(
                f"{workflow} takes no --{name}. Use --date for the logs up to one day, "
                "or `rankline run backfill` for a range of days."
            )
        params |= {name: str(day)} if day else {}
    if dry_run:
        _describe(planned.given(params), days)
    elif not days:
        run_workflow(project, workflow, date=date, until=until, params=params)
    else:
        refused = []
        with project_session(project):
            for day in days:
                console.print(str(day), style="bold")
                try:
                    # If even the last day is too early, nothing was trained: that must not pass.
                    run_workflow(
                        project,
                        workflow,
                        date=day,
                        until=until,
                        params=params,
                        may_be_early=day < days[-1],
                    )
                except Refused as refusal:
                    errors.print(str(refusal))
                    refused.append(str(day))
        if refused:
            raise Refused(f"Every day ran, but these were refused: {', '.join(refused)}.")


def _days(first: dt.date | None, last: dt.date | None) -> list[dt.date]:
    if first is None or last is None or first > last:
        raise UsageError("This workflow runs day by day. Give --from and a --to not before it.")
    return [first + dt.timedelta(days) for days in range((last - first).days + 1)]


def _describe(workflow: Workflow, days: list[dt.date]) -> None:
    if days:
        console.print(f"For each of the {len(days)} days from {days[0]} to {days[-1]}:")
    for name in workflow.order():
        settings = workflow.steps[name].model_dump(mode="json", exclude_defaults=True)
        described = (
            f"{key}: {', '.join(value) if isinstance(value, list) else value}"
            for key, value in settings.items()
        )
        console.print(f"{name:<9} {'; '.join(described)}")
    for name, value in workflow.params.items():
        console.print(f"params.{name} = {value}")
