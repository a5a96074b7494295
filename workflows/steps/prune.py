"""Deletes old model versions, but none that takes traffic or is the rollback target."""

from ...models.registry import Registry
from ..step import StepContext, StepResult


def run(context: StepContext) -> StepResult:
    pruned = Registry(context.project.folder).prune(context.project.registry.keep)
    said = f"pruned version{'s' if len(pruned) > 1 else ''} {', '.join(pruned)}"
    return StepResult(said if pruned else "", skipped=not pruned)
