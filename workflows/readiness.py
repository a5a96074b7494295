"""Finds, before Ray starts, the mistakes that a built-in action would meet only much later."""

from collections.abc import Callable, Mapping

from ..features.errors import UsageError
from ..models.registry import Registry
from .cluster import ray_address
from .project import Project
from .workflow import Workflow

_SAMPLED_VALUES = 100_000


def check_ready(project: Project, workflow: Workflow, name: str) -> None:
    """Raises what that step would. One that may be skipped or tried again is left to itself."""
    step = workflow.steps[name]
    if step.condition is not True or step.retries:
        return
    earlier = [action for need in workflow.upstream(name) for action in workflow.steps[need].uses]
    for action in step.uses:
        # A user's function may fetch the logs or start the store, and training makes a model.
        provided = any(":" in each or (each, action) == ("train", "predict") for each in earlier)
        if action in _CHECKS and not provided:
            _CHECKS[action](project)
        earlier.append(action)


def check_sources(project: Project) -> None:
    """Only before the first ingest: afterwards, files that were read may have been archived."""
    from ..pipeline.ingest.ledger import Head
    from .preflight import sample_sources

    if not ray_address() and not Head.of(project.folder).versions:
        sample_sources(project, _SAMPLED_VALUES)


def _training(project: Project) -> None:
    from ..pipeline.training.gate import judged_tasks
    from .preflight import worker_findings

    judged_tasks(project.spec(), project.gate)
    for finding in () if ray_address() else worker_findings(project):
        raise UsageError(finding.text)


def _store(project: Project) -> None:
    from .endpoint import published

    published(project)


def _model(project: Project) -> None:
    if not (registry := Registry(project.folder)).versions():
        registry.chosen(None)


_CHECKS: Mapping[str, Callable[[Project], None]] = {
    "ingest": check_sources,
    "train": _training,
    "publish": _store,
    "predict": _model,
}
