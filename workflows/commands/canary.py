"""`rankline canary`."""

from typing import Annotated

import typer

from ...models.registry import Registry
from ..project import load_project
from ..terminal import console
from .options import DEFAULT_FILE, Overrides, ProjectFile


def canary(
    version: Annotated[str, typer.Argument(help="A version that `rankline status` lists.")],
    share: Annotated[
        float, typer.Option(help="The share of users, from 0 to 1. 0 ends it.")
    ] = 0.05,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Score requests without answering them.")
    ] = False,
    file: ProjectFile = DEFAULT_FILE,
    overrides: Overrides = None,
) -> None:
    """Give a version a share of the users, or with --shadow a copy of the requests."""
    from ..endpoint import check_loads

    project = load_project(file, overrides, check_model=False)
    registry = Registry(project.folder)
    registry.get(version)
    if 0 < share <= 1:
        check_loads(project, version)
    if shadow:
        routing = registry.set_shadow(version if share else None)
        console.print(f"Version {version} is the shadow." if share else "There is no shadow now.")
    elif (routing := registry.set_canary(version, share)).canary:
        console.print(f"Version {version} serves {share * 100:g}% of the users.")
    else:
        console.print(f"There is no canary now. Version {routing.champion} serves everybody.")
