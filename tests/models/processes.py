"""Runs a function on several plain `torch.distributed` processes."""

import multiprocessing
import os
import tempfile
from collections.abc import Callable
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["rankline.models.training.loop", "tensorboardX", "pytest"])


def run_workers(
    count: int,
    function: Callable[..., None],
    *arguments: Any,
    backend: str = "gloo",
    timeout: float | None = 300,
) -> list[int | None]:
    """Their exit codes. Once one has failed, or none has ended in time, the rest are killed."""
    with tempfile.TemporaryDirectory() as directory:
        job = (count, backend, Path(directory, "meeting").as_uri(), function, arguments)
        processes = [_CONTEXT.Process(target=_work, args=(rank, *job)) for rank in range(count)]
        for process in processes:
            process.start()
        while (alive := [each.sentinel for each in processes if each.exitcode is None]) and not any(
            each.exitcode for each in processes
        ):
            if not wait(alive, timeout):
                break
        for process in processes:
            process.kill()
            process.join()
    return [process.exitcode for process in processes]


def _work(
    rank: int, count: int, backend: str, meeting: str, function: Callable[..., None], arguments: Any
) -> None:
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    if backend == "nccl":
        torch.cuda.set_device(rank)
    dist.init_process_group(backend, init_method=meeting, rank=rank, world_size=count)
    function(*arguments)
    dist.destroy_process_group()
