"""MaskNet: blocks that multiply their input by a mask worked out from the raw embeddings.

Shapes: C candidates, F fields, D width, W values.
"""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from .flat import Flat, Interaction
from .flat_options import FlatOptions
from .layers import MLP, Count, Linear, SplitMLP
from .rows import Rows, Shape


class MaskNetOptions(FlatOptions):
    structure: Literal["serial", "parallel"] = "serial"
    """`serial` chains a block for each layer of `hidden`. `parallel` runs `blocks` of the first
    layer's width side by side, under an MLP of the other layers."""
    blocks: Count = 3
    ratio: Annotated[float, Field(gt=0, le=16)] = 0.25
    """The hidden width of a mask, over its width."""


class MaskBlock(nn.Module):
    def __init__(self, shape: Shape, inputs: int, outputs: int, options: MaskNetOptions) -> None:
        super().__init__()
        hidden = max(1, int(options.ratio * inputs))
        self.mask = SplitMLP(*shape.sides, (hidden, inputs), linear_end=True)
        # The mask starts near 1 and not near 0, so that the block passes its input on.
        nn.init.ones_(self.mask.rest[-1].get_parameter("bias"))
        self.hidden = nn.Sequential(
            Linear(inputs, outputs, bias=False),
            nn.LayerNorm(outputs),
            nn.ReLU(),
            nn.Dropout(options.dropout),
        )

    def forward(self, x_CW: Tensor, rows: Rows) -> Tensor:
        out_CW: Tensor = self.hidden(self.mask(*rows.sides()) * x_CW)
        return out_CW


class MaskBlocks(Interaction):
    def __init__(self, shape: Shape, options: MaskNetOptions) -> None:
        super().__init__(shape, options)
        self.scale_FD = nn.Parameter(torch.ones(shape.fields, shape.width))
        self.shift_FD = nn.Parameter(torch.zeros(shape.fields, shape.width))
        inputs, hidden = sum(shape.sides), options.hidden
        sizes, self.mlp = list(zip((inputs, *hidden), hidden, strict=False)), None
        if options.structure == "parallel":
            sizes = sizes[:1] * options.blocks
            self.mlp = MLP(hidden[0] * options.blocks, hidden[1:] or hidden, options.dropout)
        self.blocks = nn.ModuleList(MaskBlock(shape, *size, options) for size in sizes)
        self.outputs = hidden[-1]

    def forward(self, rows: Rows) -> Tensor:
        x_CFD = rows.whole()
        # A large epsilon, or the random start of a rare id's embedding is blown up to full size.
        x_CFD = layer_norm(x_CFD, x_CFD.shape[2:], eps=0.1)
        scale_FD, shift_FD = self.scale_FD.to(x_CFD.dtype), self.shift_FD.to(x_CFD.dtype)
        x_CW: Tensor = torch.addcmul(shift_FD, x_CFD, scale_FD).flatten(1)
        if self.mlp is not None:
            x_CW = self.mlp(torch.cat([block(x_CW, rows) for block in self.blocks], 1))
        else:
            for block in self.blocks:
                x_CW = block(x_CW, rows)
        return x_CW


class MaskNet(Flat):
    Options = MaskNetOptions
    interaction_class = MaskBlocks
