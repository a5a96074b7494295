"""`rankline features`."""

from ...features.errors import UsageError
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


def features(
    output: ParquetFile,
    first: FirstDay = None,
    last: LastDay = None,
    date: Date = None,
    file: ProjectFile = DEFAULT_FILE,
    overrides: Overrides = None,
) -> None:
    """Build what is missing, then write one readable row for each impression."""
    project = load_project(file, overrides)
    spec = project.spec()
    check_order(first, last)
    if (first or last) and not spec.timed:
        raise UsageError("--from and --to need sources.impressions.time. Leave them out.")

    from ...pipeline.parts import check_writable
    from ...pipeline.samples.build import build_samples
    from ...pipeline.samples.readable import write_readable
    from ...pipeline.tables import CleanTables
    from ..snapshots import ingested

    check_writable(output)
    with ingested(project, "features", date) as context:
        tables = CleanTables.open(project.folder, context.outputs["tables"], date)
        samples = build_samples(project.folder, spec, tables, context.progress)
        days = list(samples.days())
        if not samples.units(first, last):
            held = f"The logs run from {days[0]} to {days[-1]}." if days else "Check the sources."
            raise UsageError(f"There are no impressions on those days. {held}")
        rows = write_readable(samples, tables, output, first, last, context.progress)
    console.print(f"Wrote {rows:,} rows to {output}")
