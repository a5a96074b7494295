"""`rankline retrain`."""

from typing import Annotated

import typer

from ...features.errors import Refused, UsageError
from ...models.registry import Registry
from ..cluster import project_session
from ..lock import exclusive
from ..project import load_project
from ..terminal import console, progress_bar
from .options import DEFAULT_FILE, Overrides, ProjectFile


def retrain(
    version: Annotated[str, typer.Argument(metavar="V", help="The version to repeat.")],
    from_scratch: Annotated[
        bool, typer.Option("--from-scratch", help="Do not continue from its parent.")
    ] = False,
    current_settings: Annotated[
        bool,
        typer.Option("--current-settings", help="Take model and train from the project file."),
    ] = False,
    file: ProjectFile = DEFAULT_FILE,
    overrides: Overrides = None,
) -> None:
    """Train and judge a new version on exactly the data of an old one. Moves no traffic."""
    project = load_project(file, overrides)
    old = Registry(project.folder).get(version)
    if old.refit:
        raise UsageError(
            f"Version {version} is a refit, which has no holdout left to be measured on. "
            f"Retrain version {old.parent}, which it continues."
        )

    from ...pipeline.tables import CleanTables
    from ...pipeline.training.evaluation import evaluate, summary
    from ...pipeline.training.recipe import Recipe
    from ...pipeline.training.snapshot import Compute, Snapshot
    from ...pipeline.training.versions import retrain_version
    from ..snapshots import recipe_of
    from ..steps.gate import acceptance, decide, refusal

    recipe = Recipe.of(old)
    if current_settings:
        recipe = recipe_of(project).model_copy(update={"spec": recipe.spec})
    with exclusive(project.folder), project_session(project), progress_bar("retrain") as progress:
        tables = CleanTables.open(project.folder, old.data.tables, old.data.date)
        compute = Compute.on_ray(recipe.train)
        snapshot = Snapshot(project.folder, tables, old.data.date, compute, progress)
        new = evaluate(snapshot, retrain_version(snapshot, recipe, old, from_scratch=from_scratch))
        verdict = decide(project, snapshot, new)
    console.print(f"Version {new.version}: {new.start}, {new.rows:,} rows")
    for record in (old, new):
        for task, measured in record.metrics.items():
            console.print(f"  version {record.version}, {summary(task, measured)}")
    if not verdict.passed:
        raise Refused(refusal(new.version, verdict))
    console.print(f"Gate: {acceptance(new.version, verdict)}.")
    console.print(f"Serve it with `rankline promote {new.version}`.")
