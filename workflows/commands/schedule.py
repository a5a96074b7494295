"""`rankline schedule`."""

import datetime as dt
import subprocess
import sys
from typing import Annotated

import typer

from ...features.errors import UsageError
from ...features.section import milliseconds
from ..project import load_project
from ..terminal import console
from .options import DEFAULT_FILE, Overrides, ProjectFile


def schedule(
    workflow: Annotated[str, typer.Argument(help="The workflow to run for each day.")] = "daily",
    once: Annotated[
        bool, typer.Option("--once", help="Run the days that are due, then exit: for cron.")
    ] = False,
    settle: Annotated[
        str, typer.Option(help="A day with rows is complete after this long with no new file.")
    ] = "10m",
    patience: Annotated[
        str, typer.Option(help="Run a day this long after it is due, complete or not.")
    ] = "6h",
    file: ProjectFile = DEFAULT_FILE,
    overrides: Overrides = None,
) -> None:
    """Run the daily workflow on the project's cron line, catching up on missed days."""
    from ..runner import plan
    from ..scheduler import Clock, Scheduler

    project = load_project(file, overrides)
    plan(project, workflow)
    if project.sources.impressions.time is None:
        raise UsageError("A schedule needs days. Set sources.impressions.time, or use `run`.")
    try:
        waits = milliseconds(settle) / 1000, milliseconds(patience) / 1000
    except ValueError as error:
        raise UsageError(f"--settle or --patience: {error}.") from None

    def run(day: dt.date | None, until: str | None) -> int:
        """In a process of its own, which reads the project anew and returns its memory."""
        if day:
            console.print(str(day), style="bold")
        arguments = ["daily", f"--until={until}"] if until else [workflow, f"--date={day}"]
        arguments += [f"--file={file}", *(f"--set={override}" for override in overrides or ())]
        command = [sys.executable, "-P", "-m", "rankline.workflows", "run", *arguments]
        with subprocess.Popen(command, start_new_session=True) as process:
            try:
                return process.wait()
            finally:
                process.terminate()
                process.wait()

    scheduler = Scheduler(project, workflow, run, *waits, Clock())
    if not once:
        scheduler.forever()
    elif not scheduler.due():
        console.print("No day is due.")
    elif status := scheduler.catch_up():
        raise typer.Exit(status if status > 0 else 1)
