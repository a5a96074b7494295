"""MTGR's three CUDA streams: copy, dispatch and compute. On a CPU each method does nothing.

Copying later batches overlaps everything. The sparse update of one step and the look-up of the
next run in that order on the dispatch stream, so no embedding is stale, and they overlap the dense
update on the compute stream.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

_STEPS_IN_FLIGHT = 2


class Streams:
    def __init__(self, device: torch.device) -> None:
        self._cuda = device.type == "cuda"
        self._in_flight: deque[tuple[list[torch.cuda.Event], object]] = deque()
        if self._cuda:
            self._compute = torch.cuda.current_stream(device)
            self._copy = torch.cuda.Stream(device)
            self._dispatch = torch.cuda.Stream(device)
            self._dispatch.wait_stream(self._compute)

    def copying(self) -> AbstractContextManager[object]:
        if not self._cuda:
            return nullcontext()
        # A new thread starts on the first GPU, where every worker would then hold a context.
        torch.cuda.set_device(self._copy.device)
        return torch.cuda.stream(self._copy)

    def copied(self) -> torch.cuda.Event | None:
        """Marks the end of the copies started so far."""
        return self._copy.record_event() if self._cuda else None

    @contextmanager
    def looking_up(self, copied: torch.cuda.Event | None) -> Iterator[None]:
        """Starts after the batch's copies; the compute stream then waits for it."""
        if copied is None:
            yield
            return
        self._dispatch.wait_event(copied)
        with torch.cuda.stream(self._dispatch):
            yield
        self._compute.wait_stream(self._dispatch)

    def updating(self) -> AbstractContextManager[object]:
        """Starts after the backward pass."""
        if not self._cuda:
            return nullcontext()
        self._dispatch.wait_stream(self._compute)
        return torch.cuda.stream(self._dispatch)

    def retire(self, tensors: object) -> None:
        """Holds a step's tensors until it has run, since their memory belongs to other streams."""
        if self._cuda:
            events = [self._compute.record_event(), self._dispatch.record_event()]
            self._in_flight.append((events, tensors))
            self._wait(_STEPS_IN_FLIGHT)

    def drain(self) -> None:
        self._wait(0)

    def _wait(self, left: int) -> None:
        while len(self._in_flight) > left:
            for event in self._in_flight[0][0]:
                event.synchronize()
            self._in_flight.popleft()
