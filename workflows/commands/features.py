"""`rankline features`."""

from pathlib import Path
from typing import Annotated

import typer

from ...features.errors import UsageError
from ..cluster import project_session
from ..lock import exclusive
from ..project import load_project
from ..terminal import console, progress_bar
from .options import DEFAULT_FILE, Date, FirstDay, LastDay, Overrides, ProjectFile


def features(
    output: Annotated[Path, typer.Option("--output", "-o", help="The Parquet file to write.")],
    first: FirstDay = None,
    last: LastDay = None,
    date: Date = None,
    file: ProjectFile = DEFAULT_FILE,
    overrides: Overrides = None,
) -> None:
    """Build what is missing, then write one readable row for each impression."""
    project = load_project(file, overrides)
    spec = project.spec()
    if first and last and first > last:
        raise UsageError(f"--from {first} is after --to {last}. Swap them.")
    if (first or last) and not spec.timed:
        raise UsageError("--from and --to need sources.impressions.time. Leave them out.")

    from ...pipeline.parts import check_writable
    from ...pipeline.samples.build import build_samples
    from ...pipeline.samples.readable import write_readable
    from ...pipeline.tables import CleanTables
    from ..readiness import check_sources
    from ..step import StepContext
    from ..steps import ingest

    check_writable(output)
    check_sources(project)
    with exclusive(project.folder):
        with project_session(project), progress_bar("samples") as progress:
            ingested = ingest.run(StepContext(project, date, progress=progress))
            tables = CleanTables.open(project.folder, ingested.outputs["tables"], date)
            samples = build_samples(project.folder, spec, tables, progress)
        days = list(samples.days())
        if not samples.units(first, last):
            held = f"The logs run from {days[0]} to {days[-1]}." if days else "Check the sources."
            raise UsageError(f"There are no impressions on those days. {held}")
        with progress_bar("features") as progress:
            rows = write_readable(samples, tables, output, first, last, progress)
    console.print(f"Wrote {rows:,} rows to {output}")
