"""Refuses a workspace that a cluster would lose or that some of its nodes cannot see."""

import secrets
from pathlib import Path

from ..features.errors import UsageError
from ..models.storage import Folder

_REMEDY = (
    "Set workspace to an absolute path on storage that all nodes mount, or to s3://bucket/prefix."
)


def check_lasting(workspace: Folder) -> None:
    """`ray job submit --working-dir` runs in a copy of that folder, and deletes the copy."""
    if workspace.local and "working_dir_files" in workspace.local.parts:
        raise UsageError(
            f"The workspace {workspace} is inside the job's working directory, which Ray deletes "
            f"after the job.\n{_REMEDY}"
        )


def check_shared(workspace: Folder) -> None:
    """Writes a file into the workspace and looks for it from every other node that runs tasks."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    here = ray.get_runtime_context().get_node_id()
    nodes = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    if not workspace.local or not nodes:
        return
    name = f"probe-{secrets.token_hex(8)}"
    workspace.write(name, b"")
    try:
        look = ray.remote(num_cpus=0)(Path.exists)
        for node in nodes:
            placement = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
            node["sees"] = look.options(scheduling_strategy=placement).remote(
                workspace.local / name
            )
        blind = [node["NodeManagerAddress"] for node in nodes if not ray.get(node["sees"])]
    finally:
        workspace.delete(name)
    if blind:
        raise UsageError(f"{', '.join(blind)} cannot see the workspace {workspace}.\n{_REMEDY}")
