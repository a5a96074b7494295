"""`rankline promote`."""

from typing import Annotated

import typer

from ...models.registry import Registry
from ..project import load_project
from ..terminal import console
from .options import DEFAULT_FILE, Overrides, ProjectFile


def promote(
    version: Annotated[str, typer.Argument(help="A version that `rankline status` lists.")],
    file: ProjectFile = DEFAULT_FILE,
    overrides: Overrides = None,
) -> None:
    """Make a version the champion. A running endpoint follows once it is warm."""
    from ..endpoint import check_loads

    project = load_project(file, overrides, check_model=False)
    registry = Registry(project.folder)
    verdict = registry.get(version).verdict
    check_loads(project, version)
    routing = registry.promote(version)
    back = f" `rankline rollback` returns to {routing.previous}." if routing.previous else ""
    console.print(f"Version {version} is the champion.{back}")
    if verdict and not verdict.passed:
        console.print(f"The gate had refused it: {' '.join(verdict.reasons)}")
