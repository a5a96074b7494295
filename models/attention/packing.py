"""Takes rows [R, H, E] to padded blocks [G, H, length, E] and back. Padding is zero.

Shapes: R rows, H heads, E head width, G samples of a block.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ...features.arrays import Ints


@dataclass(frozen=True)
class Packing(ABC):
    heads: int
    shapes: list[tuple[int, int]]
    """The samples and the length of each block."""

    @abstractmethod
    def pack(self, x_RHE: Tensor) -> list[Tensor]: ...

    @abstractmethod
    def unpack(self, packed: Tensor) -> Tensor:
        """From the blocks laid end to end, as [rows, E]."""

    def empty(self, like_RHE: Tensor) -> Tensor:
        """Room for all the blocks, for a kernel to write into."""
        return like_RHE.new_empty(sum(self._sizes()), like_RHE.shape[-1])

    def split(self, packed: Tensor) -> list[Tensor]:
        return [
            part.view(count, self.heads, length, packed.shape[1])
            for part, (count, length) in zip(packed.split(self._sizes()), self.shapes, strict=True)
        ]

    def _sizes(self) -> list[int]:
        return [count * self.heads * length for count, length in self.shapes]


@dataclass(frozen=True)
class Sliced(Packing):
    """One sample, whose rows are `start ... end` of `rows`: a request needs no tables."""

    start: int
    end: int
    rows: int

    def pack(self, x_RHE: Tensor) -> list[Tensor]:
        padding = self.shapes[0][1] - (self.end - self.start)
        x_HRE = x_RHE[self.start : self.end].transpose(0, 1)
        return [(pad(x_HRE, (0, 0, 0, padding)) if padding else x_HRE).contiguous()[None]]

    def unpack(self, packed: Tensor) -> Tensor:
        count = self.end - self.start
        x_RHE = packed.view(self.heads, -1, packed.shape[1]).transpose(0, 1)[:count]
        if count < self.rows:
            x_RHE = pad(x_RHE, (0, 0, 0, 0, self.start, self.rows - self.end))
        return x_RHE.contiguous()


@dataclass(frozen=True)
class Move:
    """Reorders rows. Row i of the result is row `source[i]`, or zero if i is in `blank`."""

    source: Tensor
    blank: Tensor

    def __call__(self, x_RE: Tensor) -> Tensor:
        if not len(x_RE):
            return x_RE.new_zeros(len(self.source), x_RE.shape[1])
        return x_RE.index_select(0, self.source).index_fill_(0, self.blank, 0)

    @staticmethod
    def between(sources: Ints, targets: Ints, length: int, device: torch.device) -> "Move":
        source = np.full(length, -1)
        source[targets] = sources
        blank = np.flatnonzero(source < 0)
        source[blank] = 0
        return Move(torch.from_numpy(source).to(device), torch.from_numpy(blank).to(device))


class _Moved(torch.autograd.Function):
    """No row is used twice, so the gradient is the move back and not a scatter with sums."""

    @staticmethod
    def forward(ctx: Any, x_RE: Tensor, there: Move, back: Move) -> Tensor:
        ctx.back = back
        return there(x_RE)

    @staticmethod
    def backward(ctx: Any, grad_RE: Tensor) -> tuple[Tensor, None, None]:
        return ctx.back(grad_RE.contiguous()), None, None


_moved: Callable[[Tensor, Move, Move], Tensor] = _Moved.apply


@dataclass(frozen=True)
class Gathered(Packing):
    """Any number of samples, with their rows in any order."""

    there: Move
    back: Move

    def pack(self, x_RHE: Tensor) -> list[Tensor]:
        return self.split(_moved(x_RHE.flatten(0, 1), self.there, self.back))

    def unpack(self, packed: Tensor) -> Tensor:
        rows = _moved(packed, self.back, self.there)
        return rows.view(len(rows) // self.heads, self.heads, packed.shape[1])
