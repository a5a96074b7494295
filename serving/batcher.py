"""Hands work from the event loop to one thread, which takes all that has gathered meanwhile.

Nothing waits for a batch to fill, and the loop stays free to turn away what does not fit.
"""

import asyncio
import logging
import queue
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

from ..features.errors import RanklineError

log = logging.getLogger("rankline.serving")

Job = TypeVar("Job")
Result = TypeVar("Result")

_LARGEST_BATCH = 32


class Overloaded(RanklineError):
    """More work is waiting than the replica should hold."""


class Batcher(Generic[Job, Result]):
    """`work` yields each job's place in the batch with its outcome, as soon as it has one."""

    def __init__(
        self,
        name: str,
        work: Callable[[Sequence[Job]], Iterable[tuple[int, Result | Exception]]],
        capacity: int,
    ) -> None:
        self._work, self._capacity, self._held = work, capacity, 0
        self._closing = False
        """The mark that ends the thread is no job."""
        self._queue: queue.SimpleQueue[tuple[Job, asyncio.Future[Result]] | None]
        self._queue = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    @property
    def idle(self) -> bool:
        """Whether no job is waiting for the thread."""
        return self._queue.qsize() <= self._closing

    async def submit(self, job: Job, weight: int = 1) -> Result:
        if self._held >= self._capacity:
            raise Overloaded("The server is overloaded. Try again shortly.")
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._held += weight
        self._queue.put((job, future))
        try:
            return await future
        finally:
            self._held -= weight

    def close(self) -> None:
        """Finishes the jobs in hand."""
        self._closing = True
        self._queue.put(None)
        self._thread.join()

    def _run(self) -> None:
        while True:
            taken = [self._queue.get()]
            while len(taken) < _LARGEST_BATCH and not self._queue.empty():
                taken.append(self._queue.get())
            # A job whose client has gone is not worth doing.
            batch = [each for each in taken if each and not each[1].cancelled()]
            waiting = {place: future for place, (_, future) in enumerate(batch)}
            try:
                for place, outcome in self._work([job for job, _ in batch]) if batch else ():
                    _hand_back(waiting.pop(place), outcome)
            except Exception as error:
                if not waiting:
                    log.exception("Work that follows an answer failed.")
                for future in waiting.values():
                    _hand_back(future, error)
            if None in taken:
                return


def _hand_back(future: asyncio.Future[Result], outcome: Result | Exception) -> None:
    def settle() -> None:
        if future.done():
            return
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)

    with suppress(RuntimeError):  # The loop has closed.
        future.get_loop().call_soon_threadsafe(settle)
