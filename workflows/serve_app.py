"""The endpoint for `serve run` and for a KubeRay RayService.

serve run rankline.workflows.serve_app:build project=rankline.yaml
"""

from collections.abc import Mapping
from typing import Any

from ..serving.nodes import check_host
from ..serving.replica import application
from ..serving.tokens import own_digest
from .endpoint_settings import settings_of
from .project import load_project


def build(args: Mapping[str, Any]) -> Any:
    """`project` is the project file. Any other argument overrides a key of it, as `--set` does."""
    overrides = [f"{key}={value}" for key, value in args.items() if key != "project"]
    project = load_project(args.get("project", "rankline.yaml"), overrides, check_model=False)
    check_host(project.serve.host, own_digest())
    return application(settings_of(project), own_digest())
