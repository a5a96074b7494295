"""The processes that train one model together. One worker is the same code with a group of one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Workers:
    """Every worker must make the same calls of `sum`, `gather` and `exchange`, in one order."""

    device: torch.device = _CPU
    rank: int = 0
    count: int = 1
    group: dist.ProcessGroup | None = None

    @staticmethod
    def current(device: torch.device) -> "Workers":
        """The default `torch.distributed` group, or this process alone."""
        if not dist.is_initialized():
            return Workers(device)
        return Workers(device, dist.get_rank(), dist.get_world_size())

    def on_host(self) -> "Workers":
        """A second group, for host tensors, that another thread may use at the same time."""
        group = dist.new_group(backend="gloo") if self.count > 1 else None
        return Workers(_CPU, self.rank, self.count, group)

    def close(self) -> None:
        if self.group is not None:
            dist.destroy_process_group(self.group)

    def upload(self, array: NDArray[Any] | Tensor) -> Tensor:
        """Starts a copy to the device on the current stream; on a CPU, copies nothing."""
        tensor = array if isinstance(array, Tensor) else torch.from_numpy(array)
        if self.device.type == "cpu":
            return tensor
        return tensor.pin_memory().to(self.device, non_blocking=True)

    def sum(self, tensor: Tensor) -> Tensor:
        """Adds up over the workers, in place."""
        if self.count > 1 and tensor.numel():
            dist.all_reduce(tensor, group=self.group)
        return tensor

    def gather(self, numbers: Sequence[int]) -> list[list[int]]:
        """Every worker's numbers, by rank. Nobody returns before all have called."""
        table = torch.zeros(self.count, len(numbers), dtype=torch.int64, device=self.device)
        table[self.rank] = torch.tensor(numbers, dtype=torch.int64)
        return self.sum(table).tolist()

    def exchange(self, rows: Tensor, sent: Sequence[int], received: Sequence[int]) -> Tensor:
        """All-to-all: worker n gets the n-th run of `rows`, which is `sent[n]` long."""
        arrived = rows.new_empty(sum(received), *rows.shape[1:])
        dist.all_to_all_single(arrived, rows, list(received), list(sent), group=self.group)
        return arrived
