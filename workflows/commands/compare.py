"""`rankline compare`."""

from pathlib import Path
from typing import Annotated

import typer

from ...features.errors import RanklineError
from ...models.architectures.catalog import ARCHITECTURES
from ..project import Project, load_project
from ..search import parse_entry, search_points
from .options import DEFAULT_FILE, Date, Overrides, ProjectFile


def compare(
    models: Annotated[
        list[str],
        typer.Argument(metavar="MODEL...", help="Names, `all`, or variants like mtgr:size=tiny."),
    ],
    grid: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="Search these values, or a range KEY=LOW..HIGH."),
    ] = None,
    trials: Annotated[
        int | None, typer.Option(min=1, help="Try this many random points of the grid.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything as JSON.")] = False,
    date: Date = None,
    file: ProjectFile = DEFAULT_FILE,
    overrides: Overrides = None,
) -> None:
    """Train each model on the same samples and print a leaderboard. Deploys nothing."""
    project = load_project(file, overrides, check_model=False)
    points = search_points(grid or (), trials, project.train.seed)
    names = [name for entry in models for name in (ARCHITECTURES if entry == "all" else [entry])]
    variants = {
        name: [_variant(project, file, overrides or [], name, point) for point in points]
        for name in names
    }

    from ...pipeline.training import leaderboard
    from ..leaderboard_text import print_leaderboard
    from ..snapshots import excluded_days, ingested, recipe_of, snapshot_of

    entries = {
        name: list(map(leaderboard.Trial, map(recipe_of, projects), points))
        for name, projects in variants.items()
    }
    with ingested(project, "compare", date) as context:
        snapshot, base = snapshot_of(context), recipe_of(project)
        board = leaderboard.compare(snapshot, base, entries, excluded_days(project))
    if as_json:
        print(board.model_dump_json(indent=1))
    else:
        print_leaderboard(board)
    if failed := [f"{line.name}: {line.error}" for line in board.standings if line.error]:
        raise RanklineError("\n".join(failed))


def _variant(
    project: Project, file: Path, overrides: list[str], entry: str, point: tuple[str, ...]
) -> Project:
    """The project file's model options go with its own model; others take only its size."""
    name, own = parse_entry(entry)
    fresh = []
    if name != project.model.name:
        size = "small" if project.model.size.startswith("paper") else project.model.size
        fresh = [f"model={{size: {size}}}"]
    return load_project(file, [*fresh, *overrides, f"model.name={name}", *own, *point])
