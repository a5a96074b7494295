"""Runs a function over a list of tasks with Ray Data."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from ..features.errors import RanklineError
from ..features.progress import Progress, silent

Task = TypeVar("Task")
Result = TypeVar("Result")


class TaskRunner(Protocol):
    """Returns the results in the order of the tasks."""

    def __call__(
        self, function: Callable[[Task], Result], tasks: Sequence[Task], progress: Progress = silent
    ) -> list[Result]: ...


def run_on_ray(
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    progress: Progress = silent,
    *,
    gpus: float = 0,
) -> list[Result]:
    """Maps a Ray Dataset of the tasks. Tasks and results are small; the data stays on workers.

    A `RanklineError` in a task stops the rest and is raised here as itself.
    """
    import ray

    if not tasks:
        return []
    # Every task would otherwise carry its own copy of the list.
    stored = ray.put((function, list(tasks)))

    def run(block: dict[str, Any]) -> dict[str, Any]:
        work, everything = ray.get(stored)
        packed = np.empty(len(block["id"]), object)
        for row, index in enumerate(block["id"]):
            try:
                outcome = work(everything[index])
            except RanklineError as error:
                outcome = error
            packed[row] = ray.cloudpickle.dumps(outcome)
        return {"id": block["id"], "outcome": packed}

    run.__name__ = run.__qualname__ = getattr(function, "func", function).__name__
    # A block costs Ray some milliseconds, so very many tasks share blocks.
    count = min(len(tasks), 16 * max(int(ray.cluster_resources().get("CPU", 1)), 1))
    blocks = ray.data.range(len(tasks), override_num_blocks=count)
    # Ray's wrapper would lose the cause, such as a full disk, on its way to the driver.
    blocks.context.raise_original_map_exception = True
    results: dict[int, Result] = {}
    outcomes = blocks.map_batches(run, batch_size=None, num_gpus=gpus or None)
    for block in outcomes.iter_batches(batch_size=None):
        for index, packed in zip(block["id"], block["outcome"], strict=True):
            outcome = ray.cloudpickle.loads(packed)
            if isinstance(outcome, RanklineError):
                raise outcome
            results[int(index)] = outcome
        progress(len(results), len(tasks))
    return [results[index] for index in range(len(tasks))]


def run_here(
    function: Callable[[Task], Result], tasks: Sequence[Task], progress: Progress = silent
) -> list[Result]:
    """Runs the tasks one after another in this process."""
    results = []
    for task in tasks:
        results.append(function(task))
        progress(len(results), len(tasks))
    return results
