"""`rankline report`."""

from pathlib import Path
from typing import Annotated

import typer

from ..project import load_project
from ..terminal import console
from .options import DEFAULT_FILE, Overrides, ProjectFile


def report(
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Where to write it; by default, in the workspace."),
    ] = None,
    version: Annotated[
        str | None, typer.Option(help="The model to show; by default, the latest run's.")
    ] = None,
    file: ProjectFile = DEFAULT_FILE,
    overrides: Overrides = None,
) -> None:
    """Write the HTML report: one file that opens offline."""
    from ..report.page import NAME, render

    project = load_project(file, overrides)
    page = render(project.folder, project.name, version).encode()
    if output is None:
        project.folder.write(NAME, page)
    else:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_bytes(page)
    console.print(f"Wrote {output or project.folder / NAME}")
