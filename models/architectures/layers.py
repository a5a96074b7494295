"""Small layers that several architectures use.

Shapes: S samples, C candidates, W inputs, O outputs, L tasks, N and M rows, D width.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import linear, silu

Width = Annotated[int, Field(ge=1, le=16_384)]
Count = Annotated[int, Field(ge=1, le=256)]
Layers = Annotated[tuple[Width, ...], Field(min_length=1, max_length=32)]
Dropout = Annotated[float, Field(ge=0, lt=1)]


def normal(*shape: int, inputs: int, gain: float = 1.0) -> nn.Parameter:
    """A weight under which a sum over `inputs` values of unit size has the size `gain`."""
    return nn.Parameter(torch.randn(*shape) * gain / max(inputs, 1) ** 0.5)


class SplitLinear(nn.Module):
    """A linear layer on a candidate's values beside its user's.

    The user's share of the product is worked out once a sample. Either side may be empty.
    """

    def __init__(self, user: int, candidate: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        self.user_OW = normal(outputs, user, inputs=user + candidate)
        self.candidate_OW = normal(outputs, candidate, inputs=user + candidate)
        self.bias_O = nn.Parameter(torch.zeros(outputs)) if bias else None

    def forward(self, user_SW: Tensor, candidate_CW: Tensor, sample_C: Tensor) -> Tensor:
        if not user_SW.shape[1]:
            return linear(candidate_CW, self.candidate_OW, self.bias_O)
        shared_SO = linear(user_SW, self.user_OW, self.bias_O)
        return linear(candidate_CW, self.candidate_OW) + shared_SO.index_select(0, sample_C)


class Linear(nn.Linear):
    """Starts with no bias, which would drown the small values of fresh embeddings."""

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=max(self.in_features, 1) ** -0.5)
        if self.bias is not None:
            nn.init.zeros_(self.bias)


class MLP(nn.Module):
    """Linear layers with ReLU after each; or with `linear_end`, after each but the last."""

    def __init__(
        self, inputs: int, widths: Sequence[int], dropout: float = 0.0, linear_end: bool = False
    ) -> None:
        super().__init__()
        self.first = Linear(inputs, widths[0])
        self.rest = after_first(widths, dropout, linear_end)

    def forward(self, x_CW: Tensor) -> Tensor:
        out: Tensor = self.rest(self.first(x_CW))
        return out


class SplitMLP(nn.Module):
    """An `MLP` whose first layer is a `SplitLinear`."""

    def __init__(
        self,
        user: int,
        candidate: int,
        widths: Sequence[int],
        dropout: float = 0.0,
        linear_end: bool = False,
    ) -> None:
        super().__init__()
        self.first = SplitLinear(user, candidate, widths[0])
        self.rest = after_first(widths, dropout, linear_end)

    def forward(self, user_SW: Tensor, candidate_CW: Tensor, sample_C: Tensor) -> Tensor:
        out: Tensor = self.rest(self.first(user_SW, candidate_CW, sample_C))
        return out


def after_first(widths: Sequence[int], dropout: float, linear_end: bool = False) -> nn.Sequential:
    """All of an MLP that follows its first linear layer."""
    layers = nn.Sequential()
    for inputs, outputs in pairwise(widths):
        layers.extend([nn.ReLU(inplace=True), nn.Dropout(dropout), Linear(inputs, outputs)])
    if not linear_end:
        layers.extend([nn.ReLU(inplace=True), nn.Dropout(dropout)])
    return layers


class LinearCompress(nn.Module):
    """Mixes N embeddings into M."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight_MN = normal(outputs, inputs, inputs=inputs)

    def forward(self, x_CND: Tensor) -> Tensor:
        return linear(x_CND.mT, self.weight_MN).mT


def at_most(fields: int, limit: int) -> tuple[nn.Module, int]:
    """A layer that mixes the fields down to `limit` if there are more, and how many it leaves."""
    return (LinearCompress(fields, limit), limit) if fields > limit else (nn.Identity(), fields)


class Heads(nn.Module):
    """One logit a task, in fp32 at any precision, through a tower of its own if `tower` is set.

    Logits start near 0, because training adds each task's base rate to them.
    """

    def __init__(self, inputs: int, tasks: int, tower: int | None = None) -> None:
        super().__init__()
        self.tower_LWO = normal(tasks, inputs, tower, inputs=inputs) if tower else None
        self.tower_L1O = nn.Parameter(torch.zeros(tasks, 1, tower)) if tower else None
        self.weight_LO = normal(tasks, tower or inputs, inputs=tower or inputs, gain=0.1)
        self.bias_L = nn.Parameter(torch.zeros(tasks))

    def forward(self, x: Tensor) -> Tensor:
        """[C, L] from one vector for all tasks, [C, W], or from one for each, [L, C, W]."""
        with torch.autocast(x.device.type, enabled=False):
            x = x.to(self.weight_LO.dtype)
            if self.tower_LWO is not None and self.tower_L1O is not None:
                x = x.expand(len(self.bias_L), -1, -1)
                x = silu(torch.bmm(x, self.tower_LWO) + self.tower_L1O)
            if x.dim() == 2:
                return linear(x, self.weight_LO, self.bias_L)
            return (x * self.weight_LO[:, None]).sum(-1).T + self.bias_L
