"""Checks that the training workers fit the cluster, beside whatever already runs on it."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...features.errors import UsageError
from ...features.section import milliseconds
from ...models.training.config import TrainConfig

Node = Mapping[str, float]

_CPU_CHOICES = (*range(16, 0, -1), 0.5)
"""Threads past 16 gain little; a worker with half a CPU still makes progress."""


@dataclass(frozen=True)
class Allotment:
    """What each worker takes."""

    cpus: float
    gpu: bool


def wants_gpu(config: TrainConfig) -> bool:
    import ray

    return ray.cluster_resources().get("GPU", 0) >= 1 if config.gpu is None else config.gpu


def allot(config: TrainConfig, gpu: bool, free: Sequence[Node]) -> Allotment | None:
    """The most CPUs that every worker can have on these nodes; None if they do not fit."""
    for cpus in (config.cpus_per_worker,) if config.cpus_per_worker else _CPU_CHOICES:
        room = (
            min(int(node.get("CPU", 0) / cpus + 1e-6), int(node.get("GPU", 0)) if gpu else 1 << 30)
            for node in free
        )
        if sum(room) >= config.workers:
            return Allotment(cpus, gpu)
    return None


def reserve(config: TrainConfig) -> Allotment:
    """Waits up to `train.wait` for room. Ray Train itself would wait for ever."""
    import ray
    from ray._private.state import available_resources_per_node, total_resources_per_node
    from ray.autoscaler.sdk import request_resources

    gpu, started, asked = wants_gpu(config), time.monotonic(), False
    least = {"CPU": config.cpus_per_worker or _CPU_CHOICES[-1], **({"GPU": 1} if gpu else {})}
    try:
        while True:
            waited = time.monotonic() - started
            free = allot(config, gpu, list(available_resources_per_node().values()))
            # The tasks of the step before take a moment to show as ended.
            best = allot(config, gpu, list(total_resources_per_node().values()))
            if free and (free == best or waited > 1):
                return free
            if not free and waited > max(milliseconds(config.wait) / 1000, 1):
                raise UsageError(
                    _shortage(config, least, ray.cluster_resources(), ray.available_resources())
                )
            if not free and not asked and waited > 1:
                request_resources(
                    bundles=[{**least, "CPU": -(-least["CPU"] // 1)}] * config.workers
                )
                asked = True
            time.sleep(0.1)
    finally:
        if asked:
            request_resources(bundles=[])


def _shortage(config: TrainConfig, least: Node, total: Node, free: Node) -> str:
    def listed(amounts: Node) -> str:
        return " and ".join(f"{amounts.get(name, 0):g} {name}" for name in least)

    busy = any(free.get(name, 0) < total.get(name, 0) for name in least)
    held = f", of which serving replicas or other jobs leave {listed(free)} free" if busy else ""
    return (
        f"train.workers is {config.workers}, and each worker needs {listed(least)} on one node. "
        f"The cluster has {listed(total)}{held}.\n"
        "Lower train.workers or train.cpus_per_worker"
        f"{', set train.gpu to false' if 'GPU' in least else ''}, or add nodes. "
        "On a cluster that scales by itself, raise train.wait."
    )
