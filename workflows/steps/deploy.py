"""The `deploy` step: moves the champion, and keeps a cluster's endpoint running."""

import os

from ...models.registry import Registry
from ..endpoint import check_cluster, check_servable, published
from ..endpoint_settings import settings_of
from ..project import Project
from ..step import StepContext, StepResult


def run(context: StepContext) -> StepResult:
    project = context.project
    check_cluster(project)
    moved, summary = _move_champion(context)
    outputs = {"champion": Registry(project.folder).routing().champion}
    if outputs["champion"] and project.serve.detached and os.environ.get("RAY_ADDRESS"):
        outputs["url"] = _keep_running(project)
        summary += f"; serving at {outputs['url']}"
    return StepResult(summary, skipped=not moved, outputs=outputs)


def _move_champion(context: StepContext) -> tuple[bool, str]:
    project, version = context.project, context.outputs.get("version")
    registry = Registry(project.folder)
    routing, publication = registry.routing(), published(project)
    if version is None:
        return False, "no version to deploy"
    if version == routing.champion:
        return False, f"version {version} is the champion already"
    # A gate that refuses leaves no outputs, and `when: always` runs this step regardless.
    verdict = registry.get(version).verdict
    if verdict and not verdict.passed and not context.outputs.get("passed"):
        return False, f"the gate refused version {version}"
    if publication and publication.is_after(context.date):
        return False, f"the store is at {publication.date}, so version {routing.champion} stays"
    if version in routing.served:
        return False, f"version {version} was replaced, so version {routing.champion} stays"
    if routing.canary:
        return False, (
            f"canary {routing.canary} is running, so version {routing.champion} stays; "
            f"`rankline promote {version}` deploys the new one"
        )
    check_servable(project, version)
    registry.promote(version, "deployed")
    return True, f"version {version} is the champion"


def _keep_running(project: Project) -> str:
    """An endpoint, well or not, keeps its address and, unless given another, its token."""
    from ...serving import hosting
    from ...serving.replica import http_address

    host, port = http_address() or (project.serve.host, project.serve.port)
    return hosting.start(settings_of(project), host, port, hosting.kept_digest())
