"""The Ray Serve deployment: the HTTP app, with replicas and resources from the project file."""

import asyncio
import gc
from dataclasses import dataclass
from typing import Any

from ray import serve
from ray.experimental import internal_kv
from starlette.types import ASGIApp

from .config import Autoscaling
from .nodes import check_host, check_nodes
from .settings import Settings
from .tokens import own_digest

APP_NAME = "rankline"
_DIGEST_KEY = b"rankline/token-digest"


@dataclass(frozen=True)
class Description:
    """What a running replica says of itself."""

    settings: Settings
    digest: str | None
    roles: dict[str, str]
    """The version in each role."""
    problems: tuple[str, ...]
    """Why a version that the routing names is not in its role."""


def http_address() -> tuple[str, int] | None:
    """Where this cluster's Serve listens, if it is running."""
    client = serve.context._get_global_client(raise_if_no_controller_running=False)
    return None if client is None else (client.http_config.host, client.http_config.port)


def last_digest() -> str | None:
    """The token digest of the replica that started last on this cluster, alive or not."""
    return (internal_kv._internal_kv_get(_DIGEST_KEY) or b"").decode() or None


class Replica:
    """Ray sends it requests only after `__init__`, which ends with a warm champion."""

    def __init__(self, settings: Settings, digest: str | None) -> None:
        # Whoever only starts an endpoint need not load PyTorch.
        import torch

        from .endpoint import Endpoint

        self._digest = digest or own_digest()
        internal_kv._internal_kv_put(_DIGEST_KEY, (self._digest or "").encode())
        if address := http_address():
            check_host(address[0], self._digest)
        check_nodes(settings)
        torch.set_num_threads(max(1, int(settings.config.cpus or 1)))
        self._endpoint = Endpoint(settings)
        self._endpoint.fleet.refresh()
        if self._endpoint.fleet.roles is None:
            raise self._endpoint.fleet.problem
        self._endpoint.follow()
        # A request makes a few small objects for each item, none in a cycle. By default they set
        # off collections that walk all of PyTorch's objects, in the middle of a request.
        gc.freeze()
        gc.set_threshold(20_000)

    def __serve_build_asgi_app__(self) -> ASGIApp:
        from .app import App

        return App(self._endpoint, self._digest)

    async def describe(self) -> Description:
        fleet = self._endpoint.fleet
        named = fleet.roles.named() if fleet.roles else {}
        roles = {role: ranker.version for role, ranker in named.items()}
        return Description(self._endpoint.settings, self._digest, roles, fleet.problems)

    async def __del__(self) -> None:
        if endpoint := self.__dict__.pop("_endpoint", None):
            await asyncio.to_thread(endpoint.close)


def application(settings: Settings, digest: str | None) -> Any:
    config = settings.config
    scale: dict[str, Any] = {"num_replicas": config.replicas}
    if isinstance(config.replicas, Autoscaling):
        scale = {
            "autoscaling_config": {
                "min_replicas": config.replicas.min,
                "max_replicas": config.replicas.max,
                "target_ongoing_requests": config.replicas.target_requests,
            }
        }
    deployment = serve.deployment(
        name="ranker",
        ray_actor_options={
            "num_cpus": config.cpus or 0,
            "num_gpus": config.gpus,
            # PyTorch's threads would otherwise spin for long, and starve each other on a busy core.
            "runtime_env": {"env_vars": {"GOMP_SPINCOUNT": "500"}},
        },
        # The app turns requests away itself, in JSON; Ray's limits lie behind its three queues'.
        max_ongoing_requests=4 * config.max_pending,
        max_queued_requests=config.max_pending,
        # New replicas are warm before the old ones go, and the old stay if the new fail.
        max_surge_percent=100,
        max_constructor_retry_count=3,
        graceful_shutdown_wait_loop_s=0.2,
        logging_config={"enable_access_log": False},
        **scale,
    )
    return deployment(serve.ingress()(Replica)).bind(settings, digest)
