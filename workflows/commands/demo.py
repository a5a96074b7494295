"""`rankline demo`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from ...features.errors import UsageError
from ..cluster import project_session
from ..project import Project, load_project
from ..terminal import console, progress_bar
from .options import Overrides

_MARK = ".rankline-demo"


def demo(
    directory: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="Where to write the logs and the project.")
    ] = Path("rankline-demo"),
    impressions: Annotated[int, typer.Option(min=10_000, help="How many to simulate.")] = 60_000,
    file: Annotated[
        Path | None,
        typer.Option("--file", "-f", help="The project file to write, in place of DIR."),
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Simulate an app's logs, train on them, and rank a request over HTTP."""
    from ..endpoint import serving
    from ..runner import run_workflow

    file = file or directory / "rankline.yaml"
    _write_project(file, impressions)
    project = load_project(file, overrides)
    with project_session(project):
        run_workflow(project)
        with progress_bar("serve"), serving(project, port=None) as url:
            _rank(project, url)
    console.print(f"\nNext, in {shlex.quote(str(file.parent))}: rankline status, or rankline serve")


def _write_project(file: Path, impressions: int) -> None:
    """A second demo in one folder goes on with the first one's files, edits and all."""
    from ...features.simulator import simulate

    directory = file.parent
    if (directory / _MARK).exists():
        if file.exists():
            return
    else:
        names = (file.name, "rankline.yaml", "logs", "truth", "workspace", "users.*", "items.*")
        for path in (path for name in names for path in directory.glob(name)):
            raise UsageError(f"The demo would write over {path}. Give it a new folder.")
        directory.mkdir(parents=True, exist_ok=True)
        (directory / _MARK).touch()
    with progress_bar("simulate") as progress:
        simulation = simulate(directory, impressions=impressions, progress=progress)
    simulation.project_file.rename(file)
    console.print(f"Simulated {len(simulation.days)} days of a food-delivery app in {directory}.")


def _rank(project: Project, url: str) -> None:
    """Asks again for the items of the last request in the logs."""
    import httpx
    import polars as pl

    logs = pl.read_parquet(max((project.directory / "logs/impressions").iterdir()))
    shown = logs.filter(pl.col("request_id") == pl.col("request_id").get(pl.col("ts").arg_max()))
    request = {
        "user": shown["user_id"][0],
        "time": shown["ts"].min(),
        "context": {"page": shown["page"][0]},
        "items": [
            {"item": item, "context": {"distance": distance}}
            for item, distance in shown.select("item_id", "distance").rows()
        ],
    }
    token = os.environ.get("RANKLINE_TOKEN")
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    response = httpx.post(
        f"{url}/v1/rank", json=request, headers=headers, timeout=60, trust_env=False
    )
    answer = response.raise_for_status().json()
    console.print(f"\nPOST {url}/v1/rank: user {request['user']}, version {answer['version']}")
    for place, item in enumerate(answer["items"], 1):
        scores = "  ".join(f"{task} {score:.3f}" for task, score in item["scores"].items())
        console.print(f"{place:>3}. {item['item']:<10} {scores}")
