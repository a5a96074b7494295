"""`rankline init`."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from ...features.errors import UsageError
from ...models.storage import Folder
from ...pipeline.config import Source
from ..draft_file import as_yaml
from ..project import Project
from ..terminal import console
from ..yaml_file import YamlFile
from .options import DEFAULT_FILE, Overrides, ProjectFile


def _column(what: str) -> Any:
    return typer.Option(metavar="COLUMN", help=f"The impressions' {what}.")


def init(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Files, folders or globs.")],
    file: ProjectFile = DEFAULT_FILE,
    user: Annotated[str | None, _column("user id")] = None,
    item: Annotated[str | None, _column("item id")] = None,
    time: Annotated[str | None, _column("time")] = None,
    request: Annotated[str | None, _column("request id")] = None,
    label: Annotated[str | None, _column("main outcome, or an action in the events")] = None,
    context: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Impression columns known before showing, or `all`."),
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="Where a day starts.")
    ] = None,
    holdout: Annotated[
        str | None, typer.Option(metavar="3d", help="The last days, kept for evaluation.")
    ] = None,
    time_format: Annotated[
        str | None, typer.Option(metavar="PATTERN", help="How times are written, as %d/%m/%Y.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
    overrides: Overrides = None,
) -> None:
    """Draft a commented project file from your own logs."""
    from ...pipeline.preflight.draft import draft_project
    from ...pipeline.preflight.profiles import profile_tables

    if file.exists() and not force:
        raise UsageError(f"{file} exists. Add --force to replace it, or name another with -f.")
    directory = file.absolute().parent
    flags = {"timezone": timezone, "train.holdout": holdout}
    assignments = [f"{key}={value}" for key, value in flags.items() if value] + (overrides or [])
    absolute = [
        each if "://" in each else os.path.normpath(Path(each).expanduser().absolute())
        for each in paths
    ]
    form = _form(assignments, time_format)
    tables, faults = profile_tables(absolute, form, Folder(str(directory / "workspace")))
    roles = {"user": user, "item": item, "time": time, "request": request}
    names = [name.strip() for each in context or () for name in each.split(",") if name.strip()]
    draft = draft_project(tables, {key: name for key, name in roles.items() if name}, label, names)

    draft.content = {"name": directory.name or "rankline", "timezone": "UTC", **draft.content}
    draft.notes["timezone",] = "guessed: where a day starts, and the zone of times without one"
    for source in draft.content["sources"].values():
        source["path"] = source["path"].removeprefix(f"{directory}/")
    overridden = _read(as_yaml(draft), assignments)
    draft.content = overridden.content
    for key in overridden.overridden:
        draft.notes.pop(tuple(map(str, key)), None)
    text = as_yaml(draft)
    _read(text, assignments).parse(Project).spec()
    directory.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")

    console.print(text)
    for fault in faults:
        console.print(f"Skipped: {fault}")
    console.print(f"Wrote {file}. Read it, then run `rankline check` and `rankline run`.")


def _form(assignments: list[str], time_format: str | None) -> Source:
    """How to read the files: what `--set` says of the impressions, such as their encoding."""
    file = _read("sources: {impressions: {}}", assignments)
    given = {"time_format": time_format, **file.content["sources"]["impressions"], "path": "*"}
    form = {key: given[key] for key in Source.model_fields if key in given}
    return file.parse(Source, form, ("sources", "impressions"))


def _read(text: str, assignments: list[str]) -> YamlFile:
    """As a run would read it, before there is a file to overwrite."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "draft.yaml")
        path.write_text(text, encoding="utf-8")
        return replace(YamlFile.read(path, assignments), path=Path("the draft"))
