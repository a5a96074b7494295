"""Whether a cluster and its network can hold the endpoint."""

import ipaddress
import os
import socket

from ..features.errors import UsageError
from .settings import Settings


def node_addresses() -> list[str]:
    import ray

    return [node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]]


def check_nodes(settings: Settings) -> None:
    if settings.store_folder is not None and (count := len(node_addresses())) > 1:
        raise UsageError(
            f"The cluster has {count} nodes, and the embedded store serves only one. "
            "Set serve.store to a Redis or Valkey server, such as redis://host:6379/0."
        )


def check_resources(settings: Settings) -> None:
    """Ray would wait for ever for replicas that do not fit."""
    import ray

    config, total = settings.config, ray.cluster_resources()
    # A cluster that someone else started may grow, unless the store keeps it to one node.
    if os.environ.get("RAY_ADDRESS") and settings.store_folder is None:
        return
    for key, resource, each in (("cpus", "CPU", config.cpus or 0), ("gpus", "GPU", config.gpus)):
        if (wanted := each * config.least_replicas) > (held := total.get(resource, 0)):
            raise UsageError(
                f"The endpoint needs {wanted:g} {resource}s, and the cluster has {held:g}. "
                f"Lower serve.replicas or serve.{key}."
            )


def check_host(host: str, digest: str | None) -> None:
    try:
        loopback = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        loopback = False
    if not loopback and digest is None:
        raise UsageError(
            f"Other machines can reach {host}, so the endpoint needs a token. "
            "Set RANKLINE_TOKEN, or serve on 127.0.0.1."
        )


def check_port(host: str, port: int) -> None:
    """Serve would share a port with another Serve, and each would get half the requests."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((host, port))
    except OSError as error:
        raise UsageError(
            f"Cannot listen on {host} port {port}: {error.strerror}. "
            "Choose another with --port or --host, or with serve.port and serve.host."
        ) from None
