"""Writes the HTML report into the workspace."""

from ..report.page import NAME, render
from ..step import StepContext, StepResult


def run(context: StepContext) -> StepResult:
    project = context.project
    project.folder.write(NAME, render(project.folder, project.name).encode())
    place = str(project.folder / NAME)
    return StepResult(place, outputs={"report": place})
