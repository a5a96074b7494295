"""`rankline serve`."""

import os
import time
from contextlib import suppress
from typing import Annotated

import typer

from ...models.registry import Registry
from ..cluster import project_session
from ..project import load_project
from ..terminal import console, errors, progress_bar
from .options import DEFAULT_FILE, Overrides, ProjectFile


def serve(
    host: Annotated[str | None, typer.Option(help="Default: serve.host, 127.0.0.1.")] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65_535, help="Default: serve.port, 8000.")
    ] = None,
    stop: Annotated[bool, typer.Option("--stop", help="Stop a cluster's endpoint.")] = False,
    file: ProjectFile = DEFAULT_FILE,
    overrides: Overrides = None,
) -> None:
    """Serve the champion: until Ctrl-C, or detached on the cluster in RAY_ADDRESS."""
    from ...serving.nodes import check_host, check_port
    from ...serving.tokens import own_digest
    from ..endpoint import check_cluster, check_servable
    from ..endpoint_settings import settings_of

    project = load_project(file, overrides, check_model=False)
    host, port = host or project.serve.host, port or project.serve.port
    detached = bool(os.environ.get("RAY_ADDRESS"))
    if stop and not detached:
        raise typer.BadParameter(
            "it needs RAY_ADDRESS. Ctrl-C stops a local endpoint.", None, None, "--stop"
        )
    if not stop:
        check_host(host, own_digest())
        if not detached:
            check_port(host, port)
        check_servable(project, Registry(project.folder).routing().champion)
    with project_session(project):
        from ...serving import hosting

        if stop:
            hosting.remove()
            console.print("The endpoint is stopped.")
            return
        check_cluster(project)
        with progress_bar("serve"):
            url = hosting.start(settings_of(project), host, port, own_digest())
        console.print(f"Serving at {url}; {url}/docs describes it.")
        if detached:
            console.print("It runs on until `rankline serve --stop`.")
            return
        try:
            with suppress(KeyboardInterrupt):
                _watch(Registry(project.folder))
        finally:
            # Lets the replicas finish their requests and write their request logs.
            hosting.stop()


def _watch(registry: Registry) -> None:
    """Prints each change in who serves, until interrupted."""
    from ...serving import hosting

    shown = None
    while True:
        if (now := hosting.running()) and now != shown:
            roles = ", ".join(f"{role} {version}" for role, version in now.roles.items())
            console.print(f"{time.strftime('%X')} {roles} ({registry.routing().reason})")
            for problem in now.problems:
                errors.print(problem)
            shown = now
        time.sleep(5)
