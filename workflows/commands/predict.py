"""`rankline predict`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ...features.errors import UsageError
from ...models.registry import Registry
from ..project import load_project
from ..terminal import console
from .options import (
    DEFAULT_FILE,
    Date,
    FirstDay,
    LastDay,
    Overrides,
    ParquetFile,
    ProjectFile,
    check_order,
)


def predict(
    output: ParquetFile,
    first: FirstDay = None,
    last: LastDay = None,
    version: Annotated[
        str | None, typer.Option(metavar="V", help="The model; by default the champion.")
    ] = None,
    requests: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Score these pairs, shown or not.")
    ] = None,
    date: Date = None,
    file: ProjectFile = DEFAULT_FILE,
    overrides: Overrides = None,
) -> None:
    """Write batch scores for logged impressions. Builds their samples and trains nothing."""
    project = load_project(file, overrides, check_model=False)
    check_order(first, last)
    if requests and (first or last or date):
        raise UsageError("The requests carry their own times. Leave out --from, --to and --date.")
    if requests and not requests.exists():
        raise UsageError(f"--requests: there is no file {requests}.")
    version = Registry(project.folder).chosen(version).version

    from ...pipeline.parts import check_writable
    from ..snapshots import ingested
    from ..steps import predict as step

    check_writable(output := output.absolute())
    with ingested(project, "predict", date) as context:
        if requests:
            from ..requests import score_requests

            rows: int | None = score_requests(project, requests.absolute(), output, version)
        else:
            options = {"output": output, "version": version, "from": first, "to": last}
            rows = step.run(replace(context, options=options)).rows
    console.print(f"Wrote {rows:,} rows scored by version {version} to {output}")
