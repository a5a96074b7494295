"""`rankline release`."""

import datetime as dt
from typing import Annotated

import typer

from ...features.errors import UsageError
from ...models.registry import Registry
from ..lock import exclusive
from ..project import load_project
from ..terminal import console
from .options import DEFAULT_FILE, Overrides, ProjectFile, parse_day


def release(
    day: Annotated[dt.date, typer.Argument(parser=parse_day, metavar="DAY", help="As 2026-03-14.")],
    file: ProjectFile = DEFAULT_FILE,
    overrides: Overrides = None,
) -> None:
    """Let a quarantined day back into training and holdout."""
    workspace = load_project(file, overrides, check_model=False).folder
    registry = Registry(workspace)
    with exclusive(workspace):
        quarantine = registry.quarantine()
        if day not in {*quarantine.days, *quarantine.released}:
            held = ", ".join(map(str, quarantine.days))
            others = f"These are: {held}." if held else "No day is."
            raise UsageError(f"{day} is not quarantined. {others}")
        registry.save_quarantine(quarantine.without(day))
    console.print(f"{day} is released, and the next run uses it.")
