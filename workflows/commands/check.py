"""`rankline check`."""

from ...features.errors import UsageError
from ..endpoint_settings import check_serve
from ..project import load_project
from ..terminal import console
from .options import DEFAULT_FILE, Overrides, ProjectFile


def check(file: ProjectFile = DEFAULT_FILE, overrides: Overrides = None) -> None:
    """Check the project file against a sample of the sources, and print the plan."""
    from ..preflight import findings, plan_lines, sample_sources

    project = load_project(file, overrides)
    check_serve(project)
    samples = sample_sources(project)
    found = findings(project, samples)
    console.print("\n".join(plan_lines(project, samples)))
    for finding in found:
        if not finding.certain:
            console.print(f"\nNote: {finding.text}")
    if mistakes := [finding.text for finding in found if finding.certain]:
        raise UsageError("\n" + "\n\n".join(mistakes))
    console.print("\nNo mistakes found in the sample. Next: `rankline run`.")
