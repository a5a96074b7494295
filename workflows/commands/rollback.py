"""`rankline rollback`."""

from ...models.registry import Registry
from ..project import load_project
from ..terminal import console
from .options import DEFAULT_FILE, Overrides, ProjectFile


def rollback(file: ProjectFile = DEFAULT_FILE, overrides: Overrides = None) -> None:
    """End the canary if there is one; otherwise return to the champion before this one."""
    registry = Registry(load_project(file, overrides, check_model=False).folder)
    if canary := registry.routing().canary:
        routing = registry.set_canary(None, reason=f"canary {canary} was rolled back")
        console.print(f"Canary {canary} has ended. Version {routing.champion} serves everybody.")
    else:
        console.print(f"Version {registry.rollback().champion} is the champion.")
