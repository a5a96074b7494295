"""The Ray Train job. One group of workers trains any number of models, one after another.

The train loop keeps its own checkpoints in the workspace, so a restarted group goes on from them.
Progress and results come back through the workspace too: `ray.train.report` blocks the workers.
"""

import os
import threading
import time
import traceback
from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...features.errors import RanklineError, UsageError
from ...features.progress import Progress, silent
from ...models.records import Record
from ...models.storage import Folder
from ...models.training.reports import Report, Summary
from ..parts import scratch
from .recipe import Recipe
from .resources import reserve
from .rows import Rows

_POLL_SECONDS = 0.5
_SPINS = "500"
"""How long an OpenMP thread spins for the others. By default it spins so long that one busy
neighbour on the machine makes two threads many times slower than one."""


@dataclass(frozen=True)
class Fit:
    """One model to train. Its bundle goes to `folder / "bundle"`."""

    recipe: Recipe
    rows: Rows
    folder: Folder
    parent: Folder | None = None
    """The bundle to continue from."""


class _Outcome(Record):
    summary: Summary = Summary()
    error: str | None = None
    usage: bool = False


class _Position(Record):
    done: float
    note: str


Result = Summary | RanklineError


def fit_on_ray(fits: Sequence[Fit], workspace: Folder, progress: Progress = silent) -> list[Result]:
    """The first fit's settings size the group. A model that fails does not stop the others."""
    import ray.train
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    # One process less to start: the loop checkpoints by the clock, and reads no preemption notice.
    os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")
    config = fits[0].recipe.train
    allotment, restarts = reserve(config), _restarts(fits)
    trainer: Any = DataParallelTrainer
    # A lone CPU worker needs no process group, and then only that worker has to import PyTorch.
    if config.workers > 1 or allotment.gpu:
        from ray.train.torch import TorchConfig, TorchTrainer

        backend = TorchConfig(backend="nccl" if allotment.gpu else "gloo")
        trainer = partial(TorchTrainer, torch_config=backend)
    with scratch(workspace, "training") as board:
        filesystem, path = board.arrow()
        device = "cuda" if allotment.gpu else "cpu"
        job = trainer(
            lambda: _work_on_ray(fits, board, device),
            scaling_config=ray.train.ScalingConfig(
                num_workers=config.workers,
                use_gpu=allotment.gpu,
                resources_per_worker={"CPU": allotment.cpus},
            ),
            run_config=ray.train.RunConfig(
                name=f"rankline-{os.urandom(4).hex()}",
                storage_path=path,
                storage_filesystem=None if board.local else filesystem,
                worker_runtime_env={
                    "env_vars": {"GOMP_SPINCOUNT": os.environ.get("GOMP_SPINCOUNT", _SPINS)}
                },
                failure_config=ray.train.FailureConfig(max_failures=restarts),
            ),
        )
        progress(0, len(fits), "starting workers")
        try:
            _follow(job, board, len(fits), progress)
        except ray.train.TrainingFailedError as error:
            _add_failure(error, board, len(fits), restarts)
        return _results(board, len(fits))


def fit_here(fits: Sequence[Fit], workspace: Folder, progress: Progress = silent) -> list[Result]:
    """The same work in this process, on the CPU."""
    with scratch(workspace, "training") as board:
        _work(fits, board, "cpu", rank=0, workers=1)
        progress(len(fits), len(fits))
        return _results(board, len(fits))


def _restarts(fits: Sequence[Fit]) -> int:
    """On several workers, a model that fails takes one restart to reach the next model."""
    config = fits[0].recipe.train
    return config.max_failures + (len(fits) - 1 if config.workers > 1 else 0)


def _follow(job: Any, board: Folder, count: int, progress: Progress) -> None:
    """Off the main thread, Ray Train leaves Ctrl-C to the command."""
    ended: Future[object] = Future()

    def fit() -> None:
        try:
            ended.set_result(job.fit())
        except BaseException as error:
            ended.set_exception(error)

    threading.Thread(target=fit, daemon=True).start()
    while not wait([ended], _POLL_SECONDS).done:
        if position := _Position.load(board, "position.json"):
            progress(position.done, count, position.note)
    ended.result()


def _add_failure(error: Exception, board: Folder, count: int, allowed: int) -> None:
    causes = [*getattr(error, "worker_failures", {}).values(), error]
    said = str(causes[0]).strip().splitlines()
    message = (
        f"Training failed, and its workers had been replaced {allowed} times: {said[-1]}\n"
        "Check the nodes' free memory. Running again goes on from the last checkpoint."
    )
    for number in range(count):
        board.create(f"{number}.json", _Outcome(error=message).encode())


def _results(board: Folder, count: int) -> list[Result]:
    results: list[Result] = []
    for number in range(count):
        outcome = _Outcome.load(board, f"{number}.json") or _Outcome(error="Training was stopped.")
        kind = UsageError if outcome.usage else RanklineError
        results.append(outcome.summary if outcome.error is None else kind(outcome.error))
    return results


def _work_on_ray(fits: Sequence[Fit], board: Folder, device: str) -> None:
    import ray.train

    context = ray.train.get_context()
    _work(fits, board, device, context.get_world_rank(), context.get_world_size())


def _work(fits: Sequence[Fit], board: Folder, device: str, rank: int, workers: int) -> None:
    ended = set(board.files())
    for number, fit in enumerate(fits):
        if (name := f"{number}.json") in ended:
            continue
        announce = _Announcer(board, number, fit.recipe.model.name if len(fits) > 1 else "", rank)
        try:
            summary = _train(fit, device, announce)
        except Exception as error:
            # A lost peer or a storage fault may pass; anything else would only happen again.
            if isinstance(error, OSError) or _from_a_peer(error):
                raise
            board.create(name, _failed(error).encode())
            if workers > 1:
                raise  # The others may be waiting for this one, and only a restart frees them.
        else:
            if rank == 0:
                board.write(name, _Outcome(summary=summary).encode())


def _train(fit: Fit, device: str, announce: "_Announcer") -> Summary:
    from ...models.training.loop import train
    from ...models.training.plan import TrainingData

    recipe, parts = fit.recipe, fit.rows.parts
    data = TrainingData(
        parts,
        [part.candidates for part in parts],
        fit.rows.read,
        [part.unit.tokens * part.candidates // part.unit.candidates for part in parts],
    )
    return train(
        recipe.spec,
        recipe.model,
        recipe.loop_settings,
        data,
        fit.folder / "bundle",
        precision=recipe.precision,
        device=device,
        source=recipe.source,
        parent=fit.parent,
        checkpoints=fit.folder / "checkpoints",
        report=announce,
    )


def _from_a_peer(error: Exception) -> bool:
    frames = traceback.extract_tb(error.__traceback__)
    return any("torch/distributed/" in frame.filename for frame in frames)


def _failed(error: Exception) -> _Outcome:
    if isinstance(error, RanklineError):
        return _Outcome(error=str(error), usage=isinstance(error, UsageError))
    return _Outcome(
        error=f"Training failed.\n{''.join(traceback.format_exception(error, limit=-3))}"
    )


@dataclass
class _Announcer:
    board: Folder
    number: int
    title: str
    rank: int
    last: float = 0.0

    def __call__(self, report: Report) -> None:
        if self.rank == 0 and time.monotonic() - self.last >= _POLL_SECONDS:
            note = f"{self.title} {report.note()}".lstrip()
            position = _Position(done=self.number + report.step / report.steps, note=note)
            self.board.write("position.json", position.encode())
            self.last = time.monotonic()
