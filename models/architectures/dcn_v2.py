"""DCN V2: cross layers on the fields laid side by side, under an MLP or beside one.

Shapes: C candidates, F fields, D width, W = F * D, R the rank.
"""

from typing import Annotated, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn.functional import linear

from .flat import Flat, Interaction
from .flat_options import FlatOptions, flat_sizes
from .layers import MLP, Count, SplitMLP, Width, normal
from .rows import Rows, Shape

_FULL_RANK_WIDTH = 1024
_AUTOMATIC_RANK = 256
_GAIN = 0.5


class DCNv2Options(FlatOptions):
    layers: Count = 3
    structure: Literal["parallel", "stacked"] = "parallel"
    rank: Literal["auto", "full"] | Width = "auto"
    """`auto` is full rank up to 1,024 inputs, and 256 above that."""
    orthogonality: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.0
    """The weight of a penalty that keeps each field pair's block orthogonal. In its paper (at 1e-5)
    it lessened embedding collapse and lowered validation AUC."""

    @model_validator(mode="after")
    def _penalty_needs_full_rank(self) -> Self:
        if self.orthogonality and isinstance(self.rank, int):
            raise ValueError("orthogonality needs whole blocks, so leave rank out")
        return self


class Cross(nn.Module):
    """`x0 * (W x + b) + x`"""

    def __init__(self, fields: int, width: int, rank: int | None, scaled_blocks: bool) -> None:
        super().__init__()
        self.blocks, inputs = (fields, width, fields, width), fields * width
        self.down_RW = normal(rank, inputs, inputs=inputs) if rank else None
        self.up_WR = normal(inputs, rank or inputs, inputs=rank or inputs, gain=_GAIN)
        self.bias_W = nn.Parameter(torch.zeros(inputs))
        self.scale_F1F1 = None
        if scaled_blocks:
            # The penalty holds each block at unit size, and this carries its real size.
            self.up_WR = normal(inputs, inputs, inputs=width)
            size = _GAIN / max(fields, 1) ** 0.5
            self.scale_F1F1 = nn.Parameter(torch.full((fields, 1, fields, 1), size))

    def matrix(self) -> Tensor:
        """[W, W] targets by sources."""
        if self.scale_F1F1 is not None:
            return (self.up_WR.view(self.blocks) * self.scale_F1F1).view_as(self.up_WR)
        return self.up_WR if self.down_RW is None else self.up_WR @ self.down_RW

    def orthogonality(self) -> Tensor:
        """The sum over blocks B of the squares of `I - B B^T`."""
        with torch.autocast(self.up_WR.device.type, enabled=False):
            blocks_FFDD = self.up_WR.view(self.blocks).transpose(1, 2)
            identity_DD = torch.eye(self.blocks[1], device=blocks_FFDD.device)
            return (identity_DD - blocks_FFDD @ blocks_FFDD.mT).square().sum()

    def forward(self, x0_CW: Tensor, x_CW: Tensor) -> Tensor:
        if self.down_RW is None:
            mixed_CW = linear(x_CW, self.matrix(), self.bias_W)
        else:
            mixed_CW = linear(linear(x_CW, self.down_RW), self.up_WR, self.bias_W)
        return torch.addcmul(x_CW, x0_CW, mixed_CW)


class CrossNetwork(Interaction):
    def __init__(self, shape: Shape, options: DCNv2Options) -> None:
        super().__init__(shape, options)
        inputs, self.orthogonality = sum(shape.sides), options.orthogonality
        rank = options.rank if isinstance(options.rank, int) else None
        if options.rank == "auto" and inputs > _FULL_RANK_WIDTH and not self.orthogonality:
            rank = _AUTOMATIC_RANK
        self.crosses = [
            Cross(shape.fields, shape.width, rank, self.orthogonality > 0)
            for _ in range(options.layers)
        ]
        self.layers = nn.ModuleList(self.crosses)
        self.parallel = options.structure == "parallel"
        self.mlp: nn.Module = (
            SplitMLP(*shape.sides, options.hidden, options.dropout)
            if self.parallel
            else MLP(inputs, options.hidden, options.dropout)
        )
        self.outputs = options.hidden[-1] + inputs * self.parallel

    def forward(self, rows: Rows) -> Tensor:
        x0_CW = x_CW = rows.whole().flatten(1)
        for cross in self.crosses:
            x_CW = cross(x0_CW, x_CW)
        return torch.cat([x_CW, self.mlp(*rows.sides())], 1) if self.parallel else self.mlp(x_CW)

    def penalty(self) -> Tensor | None:
        if not self.orthogonality:
            return None
        return self.orthogonality * torch.stack([c.orthogonality() for c in self.crosses]).sum()


class DCNv2(Flat):
    Options = DCNv2Options
    sizes = flat_sizes(tiny={"layers": 2}, large={"layers": 4})
    interaction_class = CrossNetwork
