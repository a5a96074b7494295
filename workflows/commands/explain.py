"""`rankline explain`."""

import datetime as dt
from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from ...features.errors import UsageError
from ..project import load_project
from ..terminal import console
from .options import DEFAULT_FILE, FirstDay, LastDay, Overrides, ProjectFile


def explain(
    user: Annotated[str | None, typer.Option(help="The impression's user.")] = None,
    item: Annotated[str | None, typer.Option(help="Its item.")] = None,
    request: Annotated[str | None, typer.Option(help="Its request.")] = None,
    time: Annotated[str | None, typer.Option(help="It was shown at or before this.")] = None,
    first: FirstDay = None,
    last: LastDay = None,
    actions: Annotated[int, typer.Option(min=0, help="How many to list for each feature.")] = 5,
    file: ProjectFile = DEFAULT_FILE,
    overrides: Overrides = None,
) -> None:
    """Show the latest matching impression's features and the raw actions behind each."""
    import pyarrow as pa

    from ...features.time_text import parse_times
    from ...pipeline.samples.evidence import actions_behind, find_impression
    from ...pipeline.samples.table import SampleTable
    from ...pipeline.tables import CleanTables

    project = load_project(file, overrides, check_model=False)
    spec, zone = project.spec(), ZoneInfo(project.timezone)
    at = parse_times(pa.array([time], pa.string()), project.timezone)[0].as_py()
    if time is not None and at is None:
        raise UsageError(f'--time: "{time}" is not a time. Write it like 2026-03-14T09:30:00.')
    named = {"user": user, "item": item, "request": request}
    ids = {column: text for column, text in named.items() if text is not None}
    samples, tables = SampleTable.open(project.folder, spec), CleanTables.open(project.folder)
    impression = find_impression(samples, tables, ids, (first, last), at)
    if impression is None:
        raise UsageError(
            "No stored impression matches. Ids are text, so 7 is not 007; "
            "`rankline run --until samples` takes in new logs."
        )
    behind = actions_behind(impression, spec, tables)
    width = max(map(len, impression.values))
    for name, value in impression.values.items():
        console.print(f"{name:<{width}}  {_shown(value, zone)}")
        if name in behind and actions:
            if (earlier := len(behind[name]) - actions) > 0:
                console.print(f"    {earlier:,} earlier actions, then", style="dim")
            for row in behind[name].slice(max(earlier, 0)).to_pylist():
                when = _shown(dt.datetime.fromtimestamp(row["time"] / 1000, zone), zone)
                line = f"    {when}  {row['action']}  item {row['item']}  user {row['user']}"
                console.print(line, style="dim")


def _shown(value: object, zone: ZoneInfo) -> str:
    if isinstance(value, dt.datetime):
        return value.astimezone(zone).isoformat(" ", "milliseconds")
    if isinstance(value, list):
        return f"[{'..., ' * (len(value) > 8)}{', '.join(_shown(v, zone) for v in value[-8:])}]"
    if isinstance(value, float):
        return f"{value:.6g}"
    return "(none)" if value is None else str(value)
