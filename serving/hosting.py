"""Starts, updates and stops the app on the Ray cluster that this process has joined."""

import os
import re
import tempfile
import time
from pathlib import Path

import httpx
import ray
from ray import serve

from ..features.errors import RanklineError, UsageError
from .environment import HAPROXY, serve_environment
from .nodes import check_host, check_nodes, check_port, check_resources, node_addresses
from .replica import APP_NAME, Description, application, http_address, last_digest
from .settings import Settings
from .tokens import own_digest

_EVERYWHERE = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_ANSWER_SECONDS = 60
_LONGEST_PARENT = 20
"""HAProxy takes socket paths of 97 characters, of which Ray uses 57 for the node's id."""


def running() -> Description | None:
    """The app that this cluster is serving, if it is well."""
    app = serve.status().applications.get(APP_NAME) if http_address() else None
    if app is None or app.status != "RUNNING":
        return None
    try:
        found: Description = serve.get_app_handle(APP_NAME).describe.remote().result(timeout_s=60)
    except (ray.exceptions.RayError, serve.exceptions.RayServeException, TimeoutError):
        return None
    return found


def kept_digest() -> str | None:
    """This process's token, or else that of the cluster's app, whatever state the app is in."""
    exists = http_address() and APP_NAME in serve.status().applications
    return own_digest() or (last_digest() if exists else None)


def start(settings: Settings, host: str, port: int, digest: str | None) -> str:
    """Gives the endpoint's URL once it answers. An app with the same settings is left running."""
    check_host(host, digest)
    check_nodes(settings)
    check_resources(settings)
    if (address := http_address()) not in (None, (host, port)):
        if others := set(serve.status().applications) - {APP_NAME}:
            raise UsageError(
                f"Ray Serve runs {', '.join(sorted(others))} on {address}, and has one address for "
                "all its apps. Give that host and port, or use another cluster."
            )
        if address and port != address[1]:
            check_port(host, port)
        stop()
    if http_address() is None:
        _start_serve(host, port)
    now = running()
    if now is None or (now.settings, now.digest) != (settings, digest):
        try:
            serve.run(application(settings, digest), name=APP_NAME, route_prefix="/")
        except RuntimeError as error:
            raise RanklineError(f"The endpoint did not start. {_cause(error)}") from error
    return _answering(host, port)


def remove() -> None:
    """Stops the app, and Serve too unless it has other apps."""
    if http_address() and set(serve.status().applications) - {APP_NAME}:
        serve.delete(APP_NAME)
    else:
        stop()


def stop() -> None:
    """Stops Serve and all its apps."""
    # The controller ends by killing itself, which Ray would print as a failure.
    ray._private.worker._worker_logs_enabled = False
    try:
        serve.shutdown()
    finally:
        ray._private.worker._worker_logs_enabled = True


def _start_serve(host: str, port: int) -> None:
    check_port(host, port)
    # HAProxy reaches a replica at its node's address, so replicas must listen there.
    addresses = node_addresses()
    reachable = host in _EVERYWHERE or addresses == [host]
    # Beside Ray's own sockets if there is room, so that it goes when a local Ray does.
    parent = ray._private.worker.global_worker.node.get_temp_dir_path()
    private = Path(tempfile.mkdtemp(dir=parent if len(parent) <= _LONGEST_PARENT else "/tmp"))
    variables = serve_environment(private, reachable and os.environ.get(HAPROXY) != "0")
    serve.start(
        http_options={"host": host, "port": port},
        controller_options={"runtime_env": {"env_vars": variables}},
    )


def _cause(error: RuntimeError) -> str:
    """Ray raises only that a deployment failed. Its status holds the replica's traceback."""
    app = serve.status().applications.get(APP_NAME)
    messages = [each.message for each in app.deployments.values()] if app else []
    text = "\n".join(filter(None, messages)) or str(error)
    # A message starts after the last line of the traceback that names an exception.
    return re.split(r"(?m)^[\w.]+(?:Error|Exception|Unavailable): ", text)[-1].strip()


def _answering(host: str, port: int) -> str:
    host = _EVERYWHERE.get(host, host)
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    deadline, last = time.monotonic() + _ANSWER_SECONDS, ""
    while time.monotonic() < deadline:
        try:
            if (answer := httpx.get(f"{url}/healthz", trust_env=False)).is_success:
                return url
            last = answer.text
        except httpx.TransportError as error:
            last = str(error)
        time.sleep(0.1)
    raise RanklineError(f"The endpoint started, but {url}/healthz does not answer: {last}")
